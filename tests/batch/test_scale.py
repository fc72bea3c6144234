"""Devices, executors and memory. Nothing here may change a replicate."""

import functools
import multiprocessing
import os
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gofjax as gj
from gofjax.batch import executors, runner
from gofjax.batch.executors import on_executor
from gofjax.engine import compilation
from gofjax.engine.backends.xla import pools
from gofjax.engine.backends.xla.batch import XlaBatch
from gofjax.engine.base import machine, program_cache
from gofjax.engine.base.devices import Device
from gofjax.inference.calibration import simulation as calibration
from gofjax.inputs import memory
from tests.reference import CONC, RATE, ROOT

SCRIPT = """
import jax, numpy as np, gofjax as gj
from tests.reference import CONC, RATE, enzyme
fit = gj.curve_fit(enzyme, CONC, RATE, [200, 0.1], sigma=10)
"""


def run_script(script, **environment):
    command = [sys.executable, "-c", SCRIPT + script]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def fit():
    return gj.curve_fit(lambda x, Vm, K: Vm * x / (K + x), CONC, RATE, [200, 0.1], sigma=10)


def draws(fit, count=5000, **options):
    return gj.bootstrap(fit, count, kind="parametric", **options).values


def test_four_devices_give_the_same_replicates(fit, tmp_path):
    script = f"""
import os
os.environ["GOFJAX_ENGINE"] = "xla"
draws = gj.bootstrap(fit, 5001, kind="parametric")
np.save({str(tmp_path / "draws.npy")!r}, draws.values)
from gofjax.batch.runner import Runner
kernels = Runner(draws.source.job, draws.source.key, 5001, None).last_resort
text = kernels.kernel(False, 1).compiled().as_text()
assert "num_partitions=4" in text and "all-reduce" not in text and "all-gather" not in text
"""
    run_script(script, JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu")
    assert_allclose(np.load(tmp_path / "draws.npy"), draws(fit, 5001), rtol=1e-10)


def test_a_float32_chunk_for_a_gpu_never_calls_the_host():
    small = gj.curve_fit(lambda x, a, k: a * jnp.exp(k * x), CONC, RATE, np.float32([100, 1]))
    source = gj.bootstrap(small, 100, kind="parametric").source
    program = runner.Runner(source.job, source.key, 100, None).last_resort.kernel(False, 1)
    text = program.traced("gpu").lower(lowering_platforms=("cuda",)).as_text()
    assert "while" in text and not any(word in text for word in ("custom_call", "send", "outfeed"))


def test_chunks_are_sized_from_the_device():
    cpu = Device("cpu", 2**32)
    assert pools.lane_count(100, 10**7, cpu) == 64
    assert pools.lane_count(100, 10**7, Device("gpu", 80e9)) == 2**18
    assert pools.lane_count(100, 10**7, Device("gpu", 2e9)) == 2**14
    assert pools.lane_count(100, 3000, Device("gpu", 80e9)) == 4096
    assert pools.lane_count(200_000, 1000, cpu) == 1
    assert pools.lane_count(200_000, 1000, cpu, shared=200_000 * 20) == 16


@pytest.mark.parametrize("error", [jax.errors.JaxRuntimeError, ValueError])
def test_chunks_are_halved_when_memory_runs_out(fit, monkeypatch, always_compiled, error):
    expected, plain, tried = draws(fit, 500), XlaBatch._call, set()

    def cramped(self, program, indices):
        tried.add(program.shape.lanes)
        if program.shape.lanes > 10:
            raise error("RESOURCE_EXHAUSTED: Out of memory")
        return plain(self, program, indices)

    monkeypatch.setattr(XlaBatch, "_call", cramped)
    assert_allclose(draws(fit, 500, batch=40), expected, rtol=1e-10)
    assert tried == {40, 20, 10}


def test_a_careful_pass_that_runs_out_of_memory_leaves_the_quick_pass_wide(
    fit, monkeypatch, always_compiled, on_a_cpu
):
    plain, tried = XlaBatch._call, {False: set(), True: set()}

    def cramped(self, program, indices):
        tried[program.careful].add(program.shape.lanes)
        if program.careful and program.shape.lanes > 4:
            raise ValueError("RESOURCE_EXHAUSTED: Out of memory")
        (values, ok), shares = plain(self, program, indices)
        return (values, ok & (program.careful | (np.arange(len(ok)) % 50 > 0))), shares

    monkeypatch.setattr(XlaBatch, "_call", cramped)
    assert np.isfinite(draws(fit, 2000, batch=40)).all()
    assert tried == {False: {40}, True: {16, 8, 4}}


@pytest.mark.parametrize(
    "files",
    [
        {"proc/self/cgroup": "0::/jobs/7", "jobs/cpu.max": "150000 100000",
         "jobs/7/cpu.max": "max 100000", "jobs/7/memory.max": "2000000000", "memory.max": "max"},
        {"proc/self/cgroup": "4:memory:/docker/a\n3:cpu,cpuacct:/docker/a",
         "cpu,cpuacct/cpu.cfs_quota_us": "150000", "cpu,cpuacct/cpu.cfs_period_us": "100000",
         "memory/memory.limit_in_bytes": "2000000000"},
    ],
)  # fmt: skip
def test_a_containers_limits_count(files, tmp_path, monkeypatch):
    for name, text in files.items():
        path = tmp_path / ("" if name.startswith("proc") else "sys/fs/cgroup") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert machine.cgroup_limits(tmp_path / "elsewhere") == (np.inf, np.inf)
    monkeypatch.setattr(
        machine, "cgroup_limits", functools.partial(machine.cgroup_limits, tmp_path)
    )
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("GOFJAX_THREADS", raising=False)
    assert machine.thread_count() == 2
    with pytest.raises(ValueError, match=r"2\.0 GB"):
        memory.require_room(1.1e9, "It", "")


def test_float32_products_keep_their_bits_on_a_gpu():
    X = np.random.default_rng(0).normal(size=(40, 10)).astype("float32")

    def analysis(y, covariance):
        fit = gj.curve_fit(lambda X, w: X @ w, X, y, {"w": X[0]}, sigma=covariance)
        draws = gj.bootstrap(fit, 10, kind="parametric")
        derived = gj.propagate(fit, lambda p: X @ p["w"])
        return fit.theta.sum() + fit.cov.sum(), (draws.values, derived.cov)

    def text(traced):
        return traced.lower(lowering_platforms=("cuda",)).as_text()

    nested = jax.jit(jax.grad(analysis, has_aux=True)).trace(X[:, 0], np.eye(40, dtype="float32"))
    source = gj.bootstrap(gj.linear_fit(X, X[:, 0] ** 2), 10, kind="wild").source
    programs = runner.Runner(source.job, source.key, 10, None).last_resort.kernel
    with ThreadPoolExecutor(1) as other_thread:
        kernels = other_thread.map(lambda c: programs(c, 10).traced("gpu"), (False, True))
        for traced in (nested, *kernels):
            products = [line for line in text(traced).splitlines() if "dot_general" in line]
            assert products and all("HIGHEST" in line for line in products)


def test_workers_that_join_late_get_work_and_the_wait_is_announced(fit, monkeypatch):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    monkeypatch.setattr(executors, "SECONDS_WITHOUT_WORKERS", 0.5)
    with (
        LocalCluster(n_workers=0, threads_per_worker=8, **options) as cluster,
        Client(cluster) as client,
    ):
        seen = []

        def scale_up(message):
            seen.append((message, len(cluster.scheduler.tasks)))
            cluster.scale(2)

        monkeypatch.setattr(executors, "warn", scale_up)
        found = draws(fit, 100_000, executor=client)
    ((message, queued),) = seen
    assert "no workers" in message and queued > 3 * 16
    assert_allclose(found, draws(fit, 100_000), rtol=1e-10)


def test_a_process_pool_serves_every_analysis(fit):
    @gj.record
    class Local(gj.Likelihood):
        x: jax.Array

        def log_prob(self, params, data):
            return -((data - params * self.x) ** 2) / 2

    own = gj.fit(Local(CONC), RATE, 1.0)
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        assert_allclose(draws(fit, executor=pool), draws(fit), rtol=1e-10)
        for analysis in (
            lambda **o: gj.bootstrap(own, 100, **o).values,
            lambda **o: gj.scan(fit, {"K": [0.05, 0.07]}, **o).delta_chi2,
            lambda **o: gj.chisquare([3, 1, 5], [3, 3, 3], **o).null_distribution,
            lambda **o: gj.bootstrap_statistic("median", RATE, 300, **o).values,
        ):
            assert_allclose(analysis(executor=pool), analysis(), rtol=1e-10)


def test_a_forked_worker_refuses_at_once(monkeypatch):
    monkeypatch.setattr(executors, "_IMPORTED_IN", -1)
    with pytest.raises(RuntimeError, match="spawn"):
        executors.work("token", (0, 1), True, None)


def test_a_cluster_survives_losing_a_worker(fit, monkeypatch):
    from distributed import Client, LocalCluster

    options = {
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "silence_logs": 50,
    }
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        victims = list(client.run(os.getpid).values())[:1]

        def kill_after_a_span(*arguments):
            for finished in on_executor(*arguments):
                yield finished
                while victims:
                    os.kill(victims.pop(), signal.SIGKILL)

        with monkeypatch.context() as patch:
            patch.setattr("gofjax.batch.executors.on_executor", kill_after_a_span)
            found = draws(fit, 400_000, executor=client)
        held = client.run(
            lambda: len(getattr(sys.modules.get("gofjax.batch.executors"), "_jobs", ()))
        )
    assert not victims and max(held.values()) == 1
    assert_allclose(found, draws(fit, 400_000), rtol=1e-10)


def test_calls_from_many_threads_do_not_interfere(fit):
    def job(scale):
        own = gj.curve_fit(
            lambda x, Vm, K: Vm * x / (K + x), CONC, RATE * scale, [200, 0.1], sigma=10 * scale
        )
        return draws(own, 2000, key=0) / [scale, 1]

    with ThreadPoolExecutor(6) as pool:
        for found in pool.map(job, range(1, 13)):
            assert_allclose(found, draws(fit, 2000, key=0), rtol=1e-8)


def test_a_long_simulation_keeps_counts_and_not_draws(monkeypatch, on_a_cpu):
    def test(count):
        return gj.chisquare([9], [3], sampling="poisson", n_resamples=count)

    test(10)
    machine.keep_freed_memory()
    monkeypatch.setenv("GOFJAX_THREADS", "2")  # each has its own span in hand
    monkeypatch.setattr(calibration, "DRAWS_KEPT", 1000)
    tracemalloc.start()
    long = test(5_000_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6 and len(long.null_distribution) == 1000
    assert abs(long.pvalue - 0.003803) < 4 * long.pvalue_stderr


def test_old_programs_are_dropped(monkeypatch):
    monkeypatch.setattr(program_cache, "PROGRAMS_KEPT", 3)
    monkeypatch.setattr(program_cache, "_programs", type(program_cache._programs)())
    double = compilation.compiled(lambda x: 2 * x)
    for size in range(1, 8):
        assert double(np.ones(size)).sum() == 2 * size
    assert len(program_cache._programs) == 3


@pytest.mark.slow
def test_the_persistent_cache_serves_a_second_process(tmp_path):
    script = """
import os
os.environ["GOFJAX_ENGINE"] = "xla"
misses = []
jax.monitoring.register_event_listener(lambda event, **_: misses.append("cache_misses" in event))
counts = gj.fit_counts(lambda m: m, [3, 1, 5], [1], bounds={"m": (0, None)})
gj.lr_test(counts, {"m": 2}, n_resamples=100)
gj.bootstrap(fit, 100, kind="parametric").conf_int(method="bca")
print(sum(misses))
"""
    cache = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    assert int(run_script(script, **cache)) > 3
    assert int(run_script(script, **cache)) == 0
