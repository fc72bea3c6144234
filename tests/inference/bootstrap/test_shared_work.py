"""Replicates that share the fit's curvature, or its clusters' sums, are still exact refits."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gofjax as gj
from gofjax.inference.bootstrap.refits import Refits

ROWS = 1500
rng = np.random.default_rng(0)
COLUMNS = rng.normal(size=(ROWS, 10))
TABLE = pd.DataFrame(COLUMNS, columns=list("abcdefghij"))
CLUSTERS = rng.permutation(np.minimum(rng.geometric(0.03, ROWS), 60))
ETA = COLUMNS[:, :3] @ [0.4, -0.3, 0.2] + 0.3 * np.sin(CLUSTERS)
Y = ETA + rng.normal(size=ROWS) * (1 + np.abs(COLUMNS[:, 0]))
HITS = 1.0 * (rng.random(ROWS) < 1 / (1 + np.exp(-ETA)))
TIMES = rng.gamma(3, np.exp(ETA) / 3)
WHOLE = rng.integers(0, 4, ROWS)
FEW = "y ~ a + b + c"
MANY = "y ~ " + " + ".join(TABLE.columns)
X = COLUMNS[:, 0]


def line(x, level, slope, bend):
    return level + slope * x + bend * jnp.cos(x)


FITS = {
    "few": lambda: gj.ols(FEW, TABLE.assign(y=Y)),
    "many": lambda: gj.ols(MANY, TABLE.assign(y=Y)),
    "weights, missing": lambda: gj.ols(
        FEW, TABLE.assign(y=np.where(X > 2, np.nan, Y)), weights=WHOLE * 0.7, nan_policy="omit"
    ),
    "tiny units": lambda: gj.ols(MANY, TABLE.assign(y=1e-9 * Y, a=1e3 + X)),
    "curve": lambda: gj.curve_fit(line, X, Y, [0, 1, 0]),
    "bound": lambda: gj.curve_fit(line, X, Y, [0, 1, 1], bounds={"bend": (0, None)}),
    "sum": lambda: gj.fit(
        gj.curve(line, X[:700], sigma=2) + gj.curve(line, X[700:], sigma=1),
        [Y[:700], Y[700:]],
        {"level": 0, "slope": 1, "bend": 0},
    ),
    "logistic": lambda: gj.glm(MANY, TABLE.assign(y=HITS), "binomial"),
    "frequencies": lambda: gj.glm(FEW, TABLE.assign(y=HITS), "binomial", frequencies=WHOLE),
    "gamma": lambda: gj.glm(FEW, TABLE.assign(y=TIMES), "gamma", link="log"),
    "weibull": lambda: gj.glm(FEW, TABLE.assign(y=TIMES), "weibull"),
}
# Each case, and what its replicates should share.
CASES = [
    ("few", {}, "sums"),
    ("few", {"block": 5}, "sums"),
    ("few", {"kind": "residuals"}, "exact"),
    ("many", {}, "steady"),
    ("many", {"kind": "wild"}, "exact"),
    ("weights, missing", {"clusters": CLUSTERS}, "sums"),
    ("weights, missing", {"clusters": CLUSTERS, "kind": "wild"}, "sums"),
    ("tiny units", {"clusters": CLUSTERS}, "sums"),
    ("curve", {"kind": "parametric"}, "exact"),
    ("bound", {"kind": "wild"}, "exact"),
    ("bound", {"clusters": CLUSTERS, "strata": CLUSTERS % 2}, "sums"),
    ("sum", {"clusters": CLUSTERS}, "sums"),
    ("logistic", {}, "steady"),
    ("frequencies", {"clusters": CLUSTERS}, "sums"),
    ("gamma", {"kind": "parametric"}, "steady"),
    ("weibull", {"clusters": CLUSTERS}, "sums"),
]
IN_EVERY_RUN = {0, 4, 5, 12}


def shared_by(job):
    if job.sums is not None:
        return "sums"
    fixed = job.refit.problem.fixed_curvature
    return fixed and ("exact" if fixed.exact else "steady")


@pytest.mark.parametrize(
    ("name", "options", "shared"),
    [
        pytest.param(
            *case, marks=() if i in IN_EVERY_RUN else pytest.mark.slow, id=f"{i} {case[0]}"
        )
        for i, case in enumerate(CASES)
    ],
)
def test_sharing_changes_no_replicate_and_no_error(name, options, shared, monkeypatch):
    fit = FITS[name]()
    draws = gj.bootstrap(fit, 60, key=0, **options)
    assert shared_by(draws.source.job) == shared
    each = draws.source.behaviour(draws.values, {}).each
    monkeypatch.setattr(Refits, "sharing_work", lambda self: self)
    plain = gj.bootstrap(FITS[name](), 60, key=0, **options)
    assert shared_by(plain.source.job) is None and draws.success.all()
    is_exact = name not in ("many", "logistic", "frequencies", "gamma", "weibull", "bound")
    gaps = np.abs(draws.values - plain.values) / np.std(plain.values, 0)
    assert gaps.max() < (1e-7 if is_exact or shared == "exact" else 2e-3)
    if each is not None:
        own = plain.source.behaviour(plain.values, {}).each
        # With many parameters, errors take the fit's curvature, from which a resample's differs.
        by_the_fits = shared == "steady" and fit.space.size > 8
        assert_allclose(each, own, rtol=0.2 if by_the_fits else 1e-3)
        assert_allclose(each.mean(0), own.mean(0), rtol=0.03)


def test_a_cluster_replicate_is_least_squares_on_the_clusters_drawn(both_ways):
    draws = gj.bootstrap(FITS["many"](), 3, clusters=CLUSTERS, key=5)
    design = draws.source.job.scheme.design
    key = jax.random.fold_in(jax.random.key(5), 2)
    rows = np.concatenate([np.flatnonzero(design.clusters == c) for c in design.draw(key)])
    matrix = np.column_stack([np.ones(ROWS), COLUMNS])
    assert_allclose(draws.values[2], np.linalg.lstsq(matrix[rows], Y[rows])[0], rtol=1e-9)


def test_a_resample_without_the_one_treated_cluster_fails():
    fit = gj.ols(FEW + " + treated", TABLE.assign(y=Y, treated=1.0 * (CLUSTERS == 3)))
    with pytest.warns(gj.GofjaxWarning, match="replicates failed"):
        draws = gj.bootstrap(fit, 100, clusters=CLUSTERS, key=0)
    design = draws.source.job.scheme.design
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(0), np.arange(100))
    drawn = jax.vmap(design.counts)(keys)[:, design.clusters[np.argmax(CLUSTERS == 3)]]
    assert shared_by(draws.source.job) == "sums"
    assert np.array_equal(draws.success, drawn > 0)


@pytest.mark.parametrize("options", [{"kind": "wild"}, {"clusters": CLUSTERS}])
def test_an_ill_conditioned_design_keeps_its_digits(options):
    powers = np.linspace(0, 1, ROWS)[:, None] ** np.arange(10)
    basis, triangle = np.linalg.qr(powers)
    plain, easy = (gj.bootstrap(gj.linear_fit(m, Y), 8, key=0, **options) for m in (powers, basis))
    assert_allclose(plain.values @ triangle.T, easy.values, atol=1e-5)


@pytest.mark.parametrize("rows", [40, 41])
def test_medians_by_name_of_several_columns_are_those_of_each_resample(rows):
    data = np.round(COLUMNS[:rows, :3], 1)
    named = gj.bootstrap_statistic("median", data, 50, key=0)
    own = gj.bootstrap_statistic(lambda x: jnp.median(x, 0), data, 50, key=0)
    assert named.source.job.ordered is not None
    assert_allclose(named.values, own.values)
    assert_allclose(named.conf_int(method="bca"), own.conf_int(method="bca"))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning")
@pytest.mark.parametrize("rows", [300, 1003])
def test_a_dense_covariance_in_a_scan_and_a_bootstrap(rows, monkeypatch):
    x = np.linspace(0, 4, rows)
    covariance = 0.01 * (np.eye(rows) + np.exp(-np.abs(x - x[:, None])))
    root = np.linalg.cholesky(covariance)
    y = 3 * np.exp(-0.7 * x) + 1 + root @ Y[:rows] / 2

    def fitted():
        model = lambda x, a, k, c: a * jnp.exp(-k * x) + c  # noqa: E731
        return gj.curve_fit(model, x, y, [2, 1, 0], sigma=covariance)

    def least_squares(rate):
        columns = np.linalg.solve(root, np.column_stack([np.exp(-rate * x), 1 + 0 * x, y]))
        return np.linalg.lstsq(columns[:, :2], columns[:, 2])[1][0]

    fit = fitted()
    rates = np.linspace(0.2, 3, 5)
    wanted = np.array(list(map(least_squares, rates))) - fit.chi2
    assert_allclose(gj.scan(fit, {"k": rates}).delta_chi2, wanted, rtol=1e-9)
    draws = gj.bootstrap(fit, 40, key=0)
    assert not draws.source.job.refit.problem.fixed_curvature.steady
    monkeypatch.setattr(Refits, "sharing_work", lambda self: self)
    plain = gj.bootstrap(fitted(), 40, key=0)
    assert np.max(np.abs(draws.values - plain.values) / fit.flat_stderr) < 2e-3
    assert_allclose(draws.intervals(0.8).ends, plain.intervals(0.8).ends, rtol=1e-3)


def test_a_fit_keeps_shared_work_only_for_the_same_resampling():
    fit = FITS["few"]()
    first, again, other = (
        gj.bootstrap(fit, 5, clusters=labels, key=0)
        for labels in (CLUSTERS, CLUSTERS, CLUSTERS // 2)
    )
    assert again.source.job.sums is first.source.job.sums
    fresh = gj.bootstrap(FITS["few"](), 5, clusters=CLUSTERS // 2, key=0)
    assert_allclose(other.values, fresh.values, rtol=1e-12)
    assert "_shared" not in vars(pickle.loads(pickle.dumps(fit)))


@pytest.mark.slow
def test_shared_work_under_jit_and_in_an_executor():
    def replicates(y, **run):
        fit = gj.linear_fit(COLUMNS, y)
        return gj.bootstrap(fit, 20, clusters=CLUSTERS, key=0, **run).values

    usual = replicates(Y)
    assert_allclose(jax.jit(replicates)(Y), usual, rtol=1e-9)
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        assert_allclose(replicates(Y, executor=pool), usual, rtol=1e-9)
    # A derivative reaches the data through the sums.
    slope = jax.grad(lambda size: replicates(size * Y)[0, 0])(1.0)
    assert_allclose(slope, usual[0, 0], rtol=1e-8)
