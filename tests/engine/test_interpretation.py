"""When work is done by NumPy, and when it is compiled."""

import collections
import runpy

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose, assert_array_equal

import gofjax as gj
from bench import scripts, steps
from bench.cold import WORKLOADS
from gofjax.engine.backends.numpy import interpreter
from gofjax.engine.base import program_cache
from gofjax.engine.compilation import compiled, for_each
from gofjax.engine.snapshots.singularities import power_for_slopes


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch):
    monkeypatch.delenv("GOFJAX_ENGINE", raising=False)  # these are about the choice that it makes
    monkeypatch.setattr(program_cache, "_programs", collections.OrderedDict())
    jax.clear_caches()


def programs(compilations):
    return [name for name in compilations if name != "jit(<lambda>)"]  # a probe of XLA's options


@pytest.mark.parametrize("name", WORKLOADS)
def test_an_everyday_script_compiles_nothing(name, compilations):
    runpy.run_module(f"{scripts.__name__}.{name}")
    assert compilations == []


@pytest.mark.filterwarnings("ignore:.*replicates failed")
@pytest.mark.parametrize("name", steps.STEPS)
def test_a_first_step_compiles_nothing(name, compilations, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    steps.STEPS[name]()()
    assert compilations == []


def test_a_long_run_is_compiled_at_once_and_begins_as_a_short_one_does(compilations):
    fit = steps.peak_fit()
    short = gj.bootstrap(fit, 3000, key=3)
    assert not compilations
    long = gj.bootstrap(fit, 600_000, key=3)
    assert compilations == ["jit(kernel)"]
    assert_allclose(long.values[:3000], short.values, rtol=1e-11)


def test_a_fit_is_compiled_once_it_has_been_repeated_enough(compilations):
    first = steps.peak_fit()
    for calls in range(1, 1000):  # noqa: B007
        again = steps.peak_fit()
        if compilations:
            break
        assert_array_equal(again.theta, first.theta)
    assert 50 < calls < 500 and programs(compilations) == ["jit(gofjax_estimate)"]
    assert_allclose(again.cov, first.cov, rtol=1e-10)


@pytest.mark.parametrize("count", [3, 3_000_000])
def test_a_loop_that_proves_long_is_compiled(count, compilations, on_a_cpu):
    total = compiled(lambda n: lax.fori_loop(0, n, lambda i, total: total + i, 0))
    assert total(count) == count * (count - 1) // 2
    assert len(programs(compilations)) == (count > 3)


def test_a_run_that_outgrew_numpy_does_not_try_it_again(monkeypatch, on_a_cpu):
    def slow(x):
        return lax.while_loop(lambda s: s < 1e6, lambda s: s + 1, x.mean())

    first = gj.bootstrap_statistic(slow, np.arange(5.0), 4).values
    monkeypatch.setattr(interpreter.NumpyProgram, "__call__", lambda *_: pytest.fail("tried"))
    assert_array_equal(gj.bootstrap_statistic(slow, np.arange(5.0), 4).values, first)


def test_a_value_that_xla_would_never_store_is_not_made(compilations):
    x = np.arange(4000.0)
    assert compiled(lambda x: jnp.sum(x[:, None] > x))(x) == 4000 * 3999 // 2
    assert len(programs(compilations)) == 1


def test_a_model_that_numpy_cannot_run_is_compiled(compilations):
    def blurred(x, a):
        return jnp.fft.irfft(jnp.fft.rfft(a * x))

    x = np.arange(8.0)
    assert_allclose(gj.curve_fit(blurred, x, 3 * x, [1], sigma=1).theta, 3)
    assert programs(compilations) == ["jit(gofjax_estimate)"]


def test_a_fault_in_the_interpreter_does_not_reach_the_user(monkeypatch, caplog):
    monkeypatch.setattr(interpreter, "GIVES_WAY_ON", (Exception,))
    monkeypatch.setattr(interpreter.NumpyProgram, "__call__", lambda *_: 1 / 0)
    assert compiled(lambda x: 2 * x)(3.0) == 6
    assert "NumPy failed to run it" in caplog.text and "ZeroDivisionError" in caplog.text


def test_a_result_shares_no_memory_with_an_argument_or_a_constant():
    same, x = compiled(lambda x: (x, jnp.arange(3.0))), np.ones(3)
    for result in same(x):
        result[:] = 9
    assert_array_equal(same(x), [[1, 1, 1], [0, 1, 2]])


def test_calls_side_by_side_give_what_each_would(both_ways):
    @compiled
    def halvings(shared, x):
        return shared, lax.while_loop(lambda s: s[1] > 1, lambda s: (s[0] + 1, s[1] / 2), (0, x))[0]

    results = for_each(halvings, [(7, x) for x in (8.0, 1.0, 1000.0)])
    assert results == [(7, 3), (7, 0), (7, 10)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*replicates failed")
@pytest.mark.parametrize("case", [steps.two_exponentials, steps.bounded_peak])
def test_hard_replicates_are_the_same_either_way(case, monkeypatch):
    def replicates():
        run = case()
        result = run.func(*run.args[:1], **run.keywords | {"n_resamples": 600, "key": 0})
        return result.values if hasattr(result, "values") else result.null_distribution

    interpreted = replicates()
    monkeypatch.setenv("GOFJAX_ENGINE", "xla")
    assert_allclose(interpreted, replicates(), rtol=1e-6)


def test_powers_in_many_lanes_are_numpy_s_own(monkeypatch):
    monkeypatch.setenv("GOFJAX_ENGINE", "numpy")
    exponents = np.array([-np.inf, -2.5, 0, 0.3, 2, 40, np.inf, np.nan])
    for least in (1e-3, 0.0, -2.0):
        bases = np.append([least, 1], np.geomspace(0.01, 100, 200))
        found = for_each(compiled(lax.pow), [(bases, own) for own in exponents])
        with np.errstate(all="ignore"):
            assert_allclose(found, bases ** exponents[:, None], rtol=1e-13)


def test_a_power_s_slopes_are_those_of_lax():
    def derivatives(power, point):
        def value(both):
            return power(*both)

        return jax.jit(lambda both: (jax.grad(value)(both), jax.hessian(value)(both)))(point)

    for point in np.array([[0.7, 1.3], [5, -2.5], [0, 3.5]]):
        pairs = zip(derivatives(power_for_slopes, point), derivatives(lax.pow, point), strict=True)
        for ours, theirs in pairs:
            assert_allclose(ours, theirs, rtol=1e-13)
