"""A null that is pinned between bounds is the fit that holding its values gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose

import gofjax as gj
from gofjax.inference.profile.null import holding

X = np.linspace(0, 5, 30)
START = {"s": 5.0, "mu": 2.0, "b": 10.0}
BOUNDS = {"s": (0, None), "b": (9.5, None)}


def peak(x, s, mu, b):
    return s * jnp.exp(-((x - mu) ** 2)) + b


def curve(**options):
    return gj.curve_fit(peak, X, default_rng(0).normal(peak(X, 8, 2, 10)), START, **options)


def counts(**options):
    seen = default_rng(0).poisson(peak(X, 8, 2, 10))
    return gj.fit_counts(lambda s, mu, b: peak(X, s, mu, b), seen, START, **options)


@pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning")
@pytest.mark.parametrize("make", [curve, counts])
@pytest.mark.parametrize(
    ("values", "pinned"),
    [({"s": 7}, True), ({"s": 11}, True), ({"mu": 2.1, "b": 10}, True), ({"s": 0}, False)],
)
def test_it_has_the_same_figures(make, values, pinned):
    found, expected = holding(make(bounds=BOUNDS), values).fit, make(bounds=BOUNDS, fixed=values)
    assert (found.eager_errors is None) == pinned
    assert (found.status, found.names) == (expected.status, expected.names)
    figures = (jax.tree.leaves((fit.summary, fit.flat_stderr)) for fit in (found, expected))
    for ours, theirs in zip(*figures, strict=True):
        assert_allclose(ours, theirs, rtol=1e-8)
