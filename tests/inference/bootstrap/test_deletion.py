"""The jackknife by formula gives what leaving each one out does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gofjax as gj
from gofjax.batch.plan import Plan
from gofjax.inference.bootstrap.statistic import Statistic

rng = np.random.default_rng(0)
X = np.column_stack([np.ones(30), rng.normal(size=(30, 2)) * [1, 1e6]])
Y, SIGMA = X @ [1, 2, 3e-6] + rng.normal(size=30), rng.uniform(0.5, 2, 30)


def without(groups, x=X, sigma=SIGMA):
    kept = (groups != label for label in np.unique(groups))
    return [np.linalg.lstsq(x[k] / sigma[k, None], Y[k] / sigma[k])[0] for k in kept]


@pytest.mark.parametrize("clusters", [None, np.sort(rng.geometric(0.25, 30))])
def test_a_weighted_linear_fit_by_rows_and_by_uneven_clusters(clusters):
    fit = gj.linear_fit(X, Y, weights=SIGMA**-2)
    wanted = np.array(without(np.arange(30) if clusters is None else clusters))
    assert_allclose(gj.jackknife(fit, clusters=clusters).values, wanted, rtol=1e-8)


def test_a_row_that_alone_decides_a_coefficient_cannot_be_left_out():
    x = np.column_stack([X, np.arange(30) == 4])
    with pytest.warns(gj.GofjaxWarning, match="1 of 30 replicates failed"):
        found = gj.jackknife(gj.linear_fit(x, Y, weights=SIGMA**-2))
    assert np.isnan(found.values[4]).all()
    assert_allclose(np.delete(found.values, 4, 0), np.delete(without(np.arange(30), x), 4, 0), 1e-8)


def test_many_rows_give_the_sandwich_error():
    x = rng.normal(size=(200_000, 2))
    y = x.sum(1) + x[:, 0] * rng.normal(size=len(x))
    assert_allclose(
        gj.jackknife(gj.linear_fit(x, y)).flat_stderr, np.sqrt([3 / 2e5, 1 / 2e5]), 0.02
    )


@pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning")
@pytest.mark.parametrize("name", ["mean", "sum", "median", "min", "max"])
@pytest.mark.parametrize("count", [2, 9, 10])
def test_statistics_by_name(name, count):
    values = np.append(rng.integers(0, 5, count - 1) + 0.1, 1e18)
    wanted = [getattr(np, name)(np.delete(values, i)) for i in range(count)]
    job, _ = Statistic.of(name, values, True, None, None, None)
    found, _ = job.left_out(0, np.arange(count)[:, None], Plan.of(0, {}))
    assert_allclose(found[:, 0], wanted, rtol=1e-14)
