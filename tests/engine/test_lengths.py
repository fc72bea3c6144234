"""One trace serves data of any length, and gives what a trace for that length would."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gofjax as gj
from gofjax.engine.backends import staging
from gofjax.engine.base.jax_internals import cached_traces
from gofjax.engine.base.trace_cache import TraceBudget
from gofjax.engine.snapshots import program as tracing

LENGTHS = (50, 51, 100, 73)
GRID = np.linspace(-1, 4, 12)


@pytest.fixture
def traces(monkeypatch):
    monkeypatch.setattr("gofjax.engine.base.program_cache._programs", collections.OrderedDict())
    made, plain = [], staging._trace

    def counting(function, leaves):
        made.append(function.__name__)
        return plain(function, leaves)

    monkeypatch.setattr(staging, "_trace", counting)
    return made


def softplus(xp, x):
    return xp.logaddexp(x, 0.0)


def recursion(xp, x):
    if xp is np:
        return np.array([np.sum(x[: i + 1] * 0.5 ** np.arange(i, -1, -1)) for i in range(len(x))])
    return lax.scan(lambda past, now: (past / 2 + now,) * 2, 0.0, x)[1]


# Each is a column made from x, and whether all lengths share a trace.
COLUMNS = {
    "plain": (lambda xp, x: xp.sin(x), True),
    "len": (lambda xp, x: xp.sin(x) * len(x), True),
    "mean": (lambda xp, x: (x - x.mean()) ** 2 / x.var(ddof=1), True),
    "running sum": (lambda xp, x: xp.cumsum(x**2), True),
    "differences": (lambda xp, x: xp.append(xp.diff(x**3), 0.0), True),
    "closed over": (lambda xp, x: x * np.cos(np.arange(len(x))), True),
    "derivative rule": (softplus, True),
    "scan": (recursion, True),
    "ends": (lambda xp, x: xp.concatenate([x[:1], xp.sin(x[1:-1]), x[-1:]]) / x[-1], True),
    "template": (lambda xp, x: xp.sin(xp.interp(x, GRID, 2 * GRID)), True),
    "smoothing": (lambda xp, x: xp.convolve(xp.sin(3 * x), np.ones(5) / 5, "same"), True),
    "a hundred": (lambda xp, x: xp.sin(100 * x), False),
    "root of len": (lambda xp, x: xp.sin(x) / len(x) ** 0.5, False),
    "branch on len": (lambda xp, x: xp.sin(x) if len(x) == 73 else xp.cos(x), False),
    "second half": (lambda xp, x: xp.roll(x, len(x) // 2) ** 2, False),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_curve_is_right_at_every_length(name, traces):
    column, shared = COLUMNS[name]

    def model(xp):
        return lambda x, a, b: a * column(xp, x * b) + b

    for n in LENGTHS:
        x, truth = np.linspace(0.1, 3, n), (2.0, 1.0)
        y = model(np)(x, *truth) + 0.01 * default_rng(n).normal(size=n)
        fit = gj.curve_fit(model(jnp), x, y, truth)
        theta, cov = optimize.curve_fit(
            model(np), x, y, truth, method="trf", jac="3-point", ftol=1e-15, xtol=1e-15
        )
        assert_allclose((fit.theta - theta) / fit.flat_stderr, 0, atol=1e-3)
        assert_allclose(fit.cov, cov, rtol=1e-4, atol=1e-6 * np.diag(cov).min())
        assert (fit.n, fit.df) == (n, n - 2)
    assert len(traces) == 1 if shared else len(traces) > 1


def test_a_density_with_derivative_rules_is_traced_once(traces):
    def log_prob(p, data):
        eta = p[0] + p[1] * data["x"]
        return jax.scipy.stats.bernoulli.logpmf(data["y"], jnp.exp(-jax.nn.softplus(-eta)))

    for n in LENGTHS:
        x = default_rng(n).normal(size=n)
        y = (default_rng(0).logistic(size=n) < x).astype(float)
        fit = gj.mle(log_prob, {"x": x, "y": y}, np.zeros(2))
        X = np.column_stack([np.ones(n), x])
        chance = stats.logistic.cdf(X @ fit.theta)
        assert_allclose(X.T @ (y - chance), 0, atol=1e-9)
        assert_allclose(np.linalg.inv(fit.cov), X.T * chance * (1 - chance) @ X, rtol=1e-9)
    assert traces == ["gofjax_estimate"]


def counts(n):
    x = np.linspace(0, 3, n)
    seen = default_rng(n).poisson(30 * np.exp(-x))
    return gj.fit_counts(lambda a, k: a * jnp.exp(-k * x), seen, [20, 1])


def missing(n):
    x = np.linspace(0, 3, n + 5)
    y = np.append(np.exp(-x[:n]) + 0.1 * default_rng(n).normal(size=n), [np.nan] * 5)
    return gj.curve_fit(lambda x, k: jnp.exp(-k * x), x, y, [1], sigma=0.1, nan_policy="omit")


def histogram(n):
    edges = np.linspace(-3, 3, n + 1)
    return gj.fit_histogram(
        "normal", np.histogram(default_rng(n).normal(size=900), edges)[0], edges
    )


FITS = {
    "gamma": lambda n: gj.fit_distribution("gamma", default_rng(n).gamma(2, size=n)),
    "cauchy": lambda n: gj.fit_distribution("cauchy", default_rng(n).standard_cauchy(n)),
    "mixture": lambda n: gj.fit_distribution(
        gj.mixture("normal", "normal"), default_rng(n).normal(6 * (np.arange(n) % 2))
    ),
    "counts": counts,
    "missing": missing,
    "histogram": histogram,
}


@pytest.mark.parametrize("name", FITS)
def test_analyses_are_traced_once_and_agree_with_their_own_traces(name, traces, monkeypatch):
    def analysis(n):
        fit = FITS[name](n)
        test = gj.gof(fit, method="simulate", n_resamples=40, key=1)
        draws = gj.bootstrap(fit, 20, key=2)
        return np.hstack([fit.theta, fit.flat_stderr, test.null_distribution, draws.values.ravel()])

    named = [analysis(n) for n in LENGTHS[:3]]
    traces.clear()
    named.append(analysis(LENGTHS[3]))
    assert set(traces) <= {"gofjax__with_stand_ins"}  # a few operations, where rows are missing
    monkeypatch.setattr(staging, "with_named_lengths", lambda args: (args, ()))
    monkeypatch.setattr("gofjax.engine.base.program_cache._programs", collections.OrderedDict())
    assert_allclose(named[-1], analysis(LENGTHS[3]), rtol=1e-11)


@given(st.integers(3, 70), st.integers(1, 12))
def test_a_length_may_coincide_with_the_number_of_parameters(spare, size):
    rng = default_rng(spare)
    X, y = rng.normal(size=(size + spare - 2, size)), rng.normal(size=size + spare - 2)
    assert_allclose(gj.linear_fit(X, y).theta, np.linalg.lstsq(X, y)[0], rtol=1e-8, atol=1e-12)


def test_memory_levels_off_over_many_lengths(monkeypatch):
    monkeypatch.setattr(tracing, "_SNAPSHOTS", TraceBudget(50))
    sizes = []
    for n in range(1100, 1200):
        x = np.linspace(0, 1, n)
        gj.curve_fit(lambda x, a: a * jnp.exp(-x), x, x, [1.0], sigma=1)
        sizes.append(cached_traces())
    assert 0 < max(sizes[50:]) <= 60
