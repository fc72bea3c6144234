"""Every replicated analysis on models wide enough for LAPACK, where a deadlock would time out.

The model is linear with known errors, so theory gives each answer.
"""

import functools
import re
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj
from gofjax.engine.base.jax_internals import LAPACK_DEADLOCKS
from gofjax.engine.compilation import compiled
from gofjax.engine.graph import lapack
from tests.reference import ROOT

DRAWS = 200


class Wide:
    def __init__(self, size):
        rng = np.random.default_rng(size)
        self.X = rng.normal(size=(2 * size + 20, size))
        self.y = rng.normal(size=len(self.X))
        self.likelihood = gj.curve(lambda X, mu, w: mu * X[:, 0] + X[:, 1:] @ w, self.X, 1.0)
        self.p0 = {"mu": 0.0, "w": np.zeros(size - 1)}
        self.fit = self.fit_to(self.y)
        self.solver = np.linalg.pinv(self.X)
        self.mu, self.error = self.solver[0] @ self.y, np.linalg.norm(self.solver[0])

    def fit_to(self, y, **options):
        return gj.fit(self.likelihood, y, self.p0, **options)

    def at(self, sigmas):
        return self.mu + np.asarray(sigmas) * self.error


def bootstrap(m):
    draws = gj.bootstrap(m.fit, DRAWS, kind="parametric")
    assert_allclose(draws.stderr["mu"], m.error, rtol=0.2)
    for method in ("bca", "studentized"):
        assert_allclose(draws.conf_int(0.6827, method)["mu"], m.at([-1, 1]), atol=0.5 * m.error)


def cases(m):
    assert 0.7 < gj.bootstrap(m.fit, DRAWS).stderr["mu"] / m.error < 4


def jackknife(m):
    leverage = np.diag(m.X @ m.solver)
    shifts = m.solver[0] * (m.y - m.X @ m.solver @ m.y) / (1 - leverage)
    assert_allclose(gj.jackknife(m.fit).samples["mu"], m.mu - shifts, atol=1e-6)


def fit_many(m):
    ys = np.random.default_rng(1).normal(size=(32, len(m.y)))
    assert_allclose(gj.fit_many(m.fit_to, ys).theta, ys @ m.solver.T, atol=1e-5)


def vmap(m):
    ys = np.random.default_rng(1).normal(size=(16, len(m.y)))
    assert_allclose(jax.vmap(m.fit_to)(ys).theta, ys @ m.solver.T, atol=1e-9)


def profiles(m):
    assert_allclose(gj.conf_int(m.fit, 0.9545, method="profile")["mu"], m.at([-2, 2]), rtol=1e-3)


def scan(m):
    sigmas = np.linspace(-2, 2, 64)
    assert_allclose(gj.scan(m.fit, {"mu": m.at(sigmas)}).delta_chi2, sigmas**2, atol=1e-4)


def posterior(m):
    draws = gj.posterior(m.fit, DRAWS, log_prior=lambda p: -(p["mu"] ** 2) / 200)
    assert_allclose(draws.stderr["mu"], m.error, rtol=0.2)


def nuts(m):
    with warnings.catch_warnings(action="ignore"):  # such short chains need not have mixed
        draws = gj.posterior(m.fit, 2 * DRAWS, method="nuts", chains=2, warmup=100)
    assert_allclose(draws.stderr["mu"], m.error, rtol=0.3)


def error_curve(m):
    null, other = (
        gj.assume(m.likelihood, m.p0 | {"mu": mu}) for mu in (0, 1 / np.linalg.norm(m.X[:, 0]))
    )
    assert_allclose(gj.neyman_pearson(null, other, 0.5, n_resamples=2000).power, 0.8413, atol=0.04)


def gof(m):
    found = gj.gof(m.fit, method="simulate", n_resamples=DRAWS)
    assert_allclose(found.null_distribution.mean(), m.fit.df, rtol=0.1)


def toys(test):
    def check(m):
        found = test(m.fit, {"mu": m.at(1)}, method="simulate", n_resamples=DRAWS)
        assert_allclose(found.pvalue, 0.3173, atol=0.12)

    check.__name__ = test.__name__
    return check


def limits(m):
    found = gj.feldman_cousins(m.fit, "mu", 0.6827, method="simulate", n_resamples=100)
    assert_allclose([found.low, found.high], m.at([-1, 1]), atol=0.4 * m.error)


def upper_limit(m):
    p0 = m.p0 | {"mu": m.mu}
    fit = gj.fit(m.likelihood, m.y, p0, bounds={"mu": (m.at(-1e-3), None)})
    found = gj.upper_limit(fit, "mu", 0.6827, method="simulate", n_resamples=100)
    assert_allclose(found.high, m.at(1), atol=0.5 * m.error)


def find_start(m):
    names = dict.fromkeys(f"w{i:03}" for i in range(m.X.shape[1]))
    found = gj.find_start(
        lambda X, **w: X @ jnp.stack([w[k] for k in names]), m.X, m.y, names, n_starts=16
    )
    assert_allclose(list(found.values()), m.solver @ m.y, atol=0.05 * m.error)


def power(m):
    def likelihood(_):
        return gj.curve(lambda X, mu, **w: X @ jnp.stack([mu, *w.values()]), m.X, 1.0)

    truth = {"mu": 1.96 * m.error} | {f"w{i}": 0.0 for i in range(1, m.X.shape[1])}
    found = gj.power(likelihood, {"mu": 0}, truth, sizes=1, method="table", n_resamples=DRAWS)
    assert_allclose(found["power"], 0.5, atol=0.13)


def study(m):
    assert_allclose(gj.study(m.likelihood, m.p0, n_resamples=DRAWS)["efficiency"].mean(), 1, 0.15)


def bayes_factor(m):
    prior = dict.fromkeys(m.p0, gj.families.normal(loc=0, scale=1))

    def evidence(X):
        return stats.multivariate_normal(cov=np.eye(len(X)) + X @ X.T).logpdf(m.y)

    found = gj.bayes_factor(m.fit, {"mu": 0}, prior, n_resamples=4000)
    assert_allclose(found.log_factor, evidence(m.X) - evidence(m.X[:, 1:]), atol=0.3)


ANALYSES = [
    *(
        bootstrap,
        cases,
        jackknife,
        fit_many,
        vmap,
        profiles,
        scan,
        posterior,
        nuts,
        error_curve,
        gof,
    ),
    *(
        toys(gj.lr_test),
        toys(gj.score_test),
        toys(gj.wald_test),
        limits,
        upper_limit,
        find_start,
        power,
        study,
        bayes_factor,
    ),
]
QUICK = {(50, "bootstrap"), (50, "vmap"), (50, "lr_test"), (10, "jackknife"), (200, "gof")}
wide = functools.cache(Wide)


@pytest.mark.parametrize(
    ("size", "analysis"),
    [
        pytest.param(size, one, marks=[] if (size, one.__name__) in QUICK else pytest.mark.slow)
        for size in (10, 50, 200)
        for one in ANALYSES
    ],
)
def test_an_analysis_of_a_wide_model_ends_and_is_right(size, analysis):
    analysis(wide(size))


def test_a_model_with_factorisations_of_its_own_runs_from_several_threads():
    gaps = np.abs(np.arange(48.0) - np.arange(48)[:, None])

    def smoothed(x, a, length):
        return a * jnp.linalg.solve(jnp.eye(48) + jnp.exp(-gaps / length), x)

    x = np.cos(np.arange(48.0) ** 1.5)
    fit = gj.curve_fit(smoothed, x, smoothed(x, 2, 3), [2, 3], sigma=0.01)
    with ThreadPoolExecutor(3) as pool:
        for draws in pool.map(lambda k: gj.bootstrap(fit, 999, kind="parametric", key=k), range(3)):
            assert_allclose(draws.flat_stderr, fit.flat_stderr, rtol=0.1)


@pytest.mark.skipif(not LAPACK_DEADLOCKS, reason="this JAX needs no rewrite")
def test_only_our_own_batches_on_a_cpu_become_loops():
    def shapes(function, platform="cpu"):
        traced = jax.jit(jax.vmap(function)).trace(np.zeros((64, 40, 40)))
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        return set(re.findall(r"(?:potrf|stablehlo.cholesky).*tensor<(\w+xf64)>", text))

    ours = compiled(lambda matrix: jnp.linalg.cholesky(matrix))
    assert shapes(ours) == {"40x40xf64"}
    assert shapes(jnp.linalg.cholesky) == shapes(ours, "cuda") == {"64x40x40xf64"}


@pytest.mark.skipif(not LAPACK_DEADLOCKS, reason="this JAX needs no rewrite")
def test_so_do_those_under_a_vmap_with_no_jit(monkeypatch):
    looped, plain = [], lapack._looped
    monkeypatch.setattr(lapack, "_looped", lambda own: looped.append(own) or plain(own))
    ours = compiled(lambda matrix: jnp.linalg.cholesky(4 * matrix))
    assert_allclose(jax.vmap(ours)(np.tile(np.eye(40), (8, 1, 1)))[3], 2 * np.eye(40))
    assert [own.primitive.name for own in looped] == ["cholesky"]


@pytest.mark.slow
def test_an_interrupt_ends_a_long_run():
    script = """
import gofjax as gj
from tests.batch.test_wide_models import Wide
fit = Wide(200).fit
gj.bootstrap(fit, 20, kind="wild")
print(flush=True)
gj.bootstrap(fit, 500_000, kind="wild")
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, **pipes) as child:
        try:
            child.stdout.readline()
            time.sleep(1)
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=30)[1]
        finally:
            child.kill()
