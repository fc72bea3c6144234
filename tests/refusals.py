"""What the tables of refusals share: quick fits to misuse, and the test that runs a table."""

import functools

import numpy as np
import pytest

import gofjax as gj

X = np.linspace(0, 1, 12)
Y = 1 + 2 * X + np.random.default_rng(0).normal(0, 0.1, 12)
AB, LOC, TABLE = {"a": 0.0, "b": 1.0}, {"loc": 1.0, "scale": 1.0}, {"x": X, "y": Y}


def line(x, a, b):
    return a + b * x


def curve(y=Y, p0=AB, **options):
    return gj.curve_fit(line, X, y, p0, **options)


measured = functools.cache(lambda: curve(sigma=0.1))
normal = functools.cache(lambda: gj.fit_distribution("normal", Y))
linear = functools.cache(lambda: gj.ols("y ~ x", TABLE))
counted = functools.cache(lambda: gj.fit_counts(lambda n: n, [3, 0, 4, 2], [1.0]))
censored = functools.cache(lambda: gj.fit_distribution("exponential", Y, lower=Y - (X > 0.5)))
aliased = functools.cache(lambda: quietly(gj.linear_fit, np.column_stack([X, X, X**0]), Y))


def quietly(call, *args, **options):
    with pytest.warns(gj.GofjaxWarning):
        return call(*args, **options)


def each_is_refused(table):
    """A test that each call in `table` raises with the words that it is listed under."""

    @pytest.mark.parametrize("words", table)
    def test(words):
        with pytest.raises((ValueError, TypeError)) as refusal:
            table[words]()
        assert words in str(refusal.value)

    return test
