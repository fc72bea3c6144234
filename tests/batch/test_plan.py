"""Run options reach every replicated step."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_equal

import gofjax as gj

VALUES = np.random.default_rng(0).exponential(size=30)


class Counting(ThreadPoolExecutor):
    tasks = 0

    def submit(self, function, *args):
        self.tasks += bool(args)
        return super().submit(function, *args)


@pytest.fixture(scope="module")
def fit():
    return gj.fit_distribution("exponential", VALUES)


STEPS = {
    "profile": lambda fit, **run: gj.conf_int(fit, method="profile", **run),
    "region": lambda fit, **run: gj.region(fit, ["rate"], points=2, **run).boundary,
    "bca": lambda fit, **run: gj.bootstrap(fit, 99).conf_int(method="bca", **run),
    "studentized": lambda fit, **run: gj.bootstrap(fit, 99).conf_int(method="studentized", **run),
    "statistic": lambda fit, **run: gj.bootstrap(VALUES, 99, statistic=lambda x: x.mean()).conf_int(
        method="bca", **run
    ),
    "families": lambda fit, **run: gj.compare_families(["exponential"], VALUES, **run)["ad_pvalue"],
    "routes": lambda fit, **run: gj.compare_intervals(
        fit, methods=["profile", "bca", "gaussian"], n_resamples=99, **run
    )["low"],
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_a_step_runs_on_the_executor_and_resumes_from_its_checkpoint(fit, step, tmp_path):
    expected = step(fit)
    for runs in (True, False):
        with Counting(1) as executor:
            assert_equal(step(fit, executor=executor, checkpoint=tmp_path / "run"), expected)
        assert bool(executor.tasks) == runs


def test_bca_runs_where_its_draws_did_for_as_long_as_that_is_open(fit):
    with Counting(1) as executor:
        first, second = (gj.bootstrap(fit, 99, executor=executor) for _ in range(2))
        before, ends = executor.tasks, first.conf_int(method="bca")
        assert executor.tasks > before
    assert_equal(second.conf_int(method="bca"), ends)
    assert_equal(pickle.loads(pickle.dumps(second)).values, first.values)


def test_compared_families_refuse_another_runs_checkpoint(tmp_path):
    gj.compare_families(["exponential"], VALUES, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="another"):
        gj.compare_families(["exponential"], 2 * VALUES, checkpoint=tmp_path)
