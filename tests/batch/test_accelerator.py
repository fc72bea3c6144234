"""What goes to an accelerator, and what stays there. The CPU is described as an H100."""

import collections
import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gofjax as gj
from bench import spots
from bench.large import common
from gofjax.batch.runner import Runner
from gofjax.engine.backends.device_rows import DeviceRows
from gofjax.engine.base import devices, program_cache
from gofjax.engine.base.records import replace
from gofjax.engine.graph.rewriting import equations_in
from gofjax.inference.intervals import scan
from gofjax.model.capabilities.curvature import expand
from tests.batch.test_scale import run_script

H100 = devices.Device("gpu", 60 * 10**9)
SLOW = pytest.mark.slow


@contextlib.contextmanager
def described(device=H100, large=None):
    """With `large`, arrays of so many bytes stay on it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "described", lambda _: device)
        patch.setattr(program_cache, "_programs", collections.OrderedDict())
        patch.delenv("GOFJAX_ENGINE", raising=False)
        if large:
            patch.setattr(devices, "LEAST_RESIDENT_BYTES", large)
            patch.setattr(devices, "WORTH_KEEPING_BYTES", large)
        yield


def test_a_short_script_never_starts_a_device():
    script = "print(gj.bootstrap(fit, 500), gj.scan(fit, {'K': [0.06]}))\n"
    script += "print(jax._src.xla_bridge._backends)"
    assert run_script(script, GOFJAX_ENGINE="").endswith("{}\n")


def test_products_with_a_dense_covariance_go_to_an_accelerator(monkeypatch):
    fit = common.supernovae()[0]
    chosen = []

    def choose(job, count, plan, *_, **__):
        chosen.append(Runner(job, np.zeros(2, np.uint32), count, None).compiles)
        raise StopIteration

    monkeypatch.setattr(scan, "replicate", choose)
    for side in (10, 256):
        with described(), pytest.raises(StopIteration):
            gj.scan(fit, {"om": np.linspace(0.1, 0.5, side), "w": np.linspace(-2, 0, side)})
    assert chosen == [False, True]


def test_a_long_sort_stays_with_numpy_only_on_a_cpu():
    def spread(x):
        return jnp.argsort(x)[0] * 1.0

    job = gj.bootstrap_statistic(spread, np.arange(10_000.0), 2).source.job
    for device in (devices.Device("cpu", 2**32), H100):
        with described(device):
            assert Runner(job, np.zeros(2, np.uint32), 10_000, None).compiles == (device is H100)


@pytest.mark.parametrize(("memory", "passes"), [(60 * 10**9, []), (20 * 10**6, [3])])
def test_a_large_fit_takes_as_many_rows_at_once_as_the_device_holds(memory, passes):
    x = common.events(50_000)
    usual = gj.mle(common.log_density, x, common.START)
    with described(devices.Device("gpu", memory)):
        traced = jax.make_jaxpr(lambda p: expand(p, usual.theta, stable=True))(usual.problem)
        local = expand(usual.problem, usual.theta, stable=True)
    loops = [e for e in equations_in({"jaxpr": traced}) if e.primitive.name == "scan"]
    assert [loop.params["length"] for loop in loops] == passes
    assert_allclose(np.linalg.inv(local.curvature), usual.cov, rtol=1e-9)


@SLOW
def test_results_on_the_device_are_those_on_the_host(tmp_path, monkeypatch):
    """Some of these fits fail at first, so their rows are written twice."""
    images = spots.frames(300).astype(float)
    retried, write = [], DeviceRows.write
    monkeypatch.setattr(DeviceRows, "write", lambda *given: retried.append(write(*given)))

    def one(counts):
        return gj.fit_counts(spots.spot(jnp), counts, spots.START, bounds=spots.BOUNDS)

    with described(large=2000):
        fits = gj.fit_many(one, given := jnp.asarray(images))
        given.delete()
        assert all(map(devices.is_resident, (fits.theta, fits.flat_stderr, fits.problem.data)))
        seen = (str(fits), fits[7].to_dict(), fits.to_frame())
        gj.save(fits, tmp_path / "fits")
        assert type(fits[7].theta) is np.ndarray
    usual = gj.fit_many(one, images)
    assert retried
    assert seen[0] == str(usual) and list(seen[2]) == list(usual.to_frame())
    assert np.array_equal(fits.status, usual.status)
    assert_allclose(fits.summary.cost, usual.summary.cost, rtol=1e-7)
    assert_allclose(gj.load(tmp_path / "fits").theta[:20], usual.theta[:20], rtol=1e-6)
    assert_allclose(seen[1]["loglik"], usual[7].loglik)


@contextlib.contextmanager
def arrays_fetched():
    """The arrays that leave a device. On a CPU those calls copy nothing."""
    arrays = {}

    def counting(plain):
        def call(tree, *more, **options):
            leaves = tree if isinstance(tree, list | tuple) else [tree]
            arrays.update((id(own), own) for own in jax.tree.leaves(leaves) if is_on_device(own))
            return plain(tree, *more, **options)

        return call

    def is_on_device(value):
        return isinstance(value, jax.Array) and not isinstance(value, jax.core.Tracer)

    with pytest.MonkeyPatch.context() as patch:
        for module, name in ((np, "array"), (np, "asarray"), (jax, "device_get")):
            patch.setattr(module, name, counting(getattr(module, name)))
        yield arrays.values()


def a_scan():
    fit, _ = common.peak_fit()
    grid = {"a": np.linspace(9, 11, 200), "mu": np.linspace(0, 0.4, 151)}
    # Each point's Δχ² and its status, of which there are 45 bytes with its parameters.
    return lambda _: gj.scan(fit, grid).delta_chi2, 12.5 * 200 * 151


def a_large_fit():
    x = common.events(200_000)
    return lambda put: gj.mle(common.log_density, put(x), common.START).theta, 5000


def many_fits():
    def one(y):
        return gj.curve_fit(common.peak, common.X100, y, [9, 0, 1, 1], sigma=0.5)

    ys = common.peaks(16_000)
    # Whether each succeeded, of 1,200 bytes with its data and its errors.
    return lambda put: gj.fit_many(one, put(ys)).flat_stderr[:9], 3 * len(ys)


def an_interval():
    draws = gj.bootstrap(common.peak_fit()[0], 60_000, kind="parametric", key=0)
    # The replicates and their errors take 4 MB.
    return lambda _: replace(draws).intervals(0.95).ends, 5000


@pytest.mark.parametrize(
    "case", [a_scan, a_large_fit, *(pytest.param(c, marks=SLOW) for c in (many_fits, an_interval))]
)
def test_only_what_is_read_comes_back(case, monkeypatch):
    call, allowed = case()
    usual = call(np.asarray)
    with described(devices.Device("gpu", 2**30), large=10_000):
        monkeypatch.setenv("GOFJAX_ENGINE", "xla")
        with arrays_fetched() as arrays:
            found = call(jax.device_put)
    assert 0 < sum(array.nbytes for array in arrays) < allowed
    assert_allclose(found, usual, rtol=1e-8, atol=1e-9)


@SLOW
def test_several_devices_keep_the_same_results():
    script = """
import pytest
from tests.batch.test_accelerator import a_scan, described, devices
call, _ = a_scan()
usual = call(None)
with described(devices.Device("gpu", 2**26), large=10_000), pytest.MonkeyPatch.context() as patch:
    patch.setenv("GOFJAX_ENGINE", "xla")
    np.testing.assert_allclose(call(None), usual, rtol=1e-8, atol=1e-9)
"""
    run_script(script, JAX_NUM_CPU_DEVICES="3", JAX_PLATFORMS="cpu")
