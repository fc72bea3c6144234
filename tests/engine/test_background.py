"""Calls that recur go on with NumPy while they are compiled."""

import subprocess
import sys
import threading

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gofjax as gj
from gofjax.engine import background
from gofjax.engine.backends.xla import backend, kernel
from gofjax.engine.compilation import compiled

pytestmark = pytest.mark.in_the_background


@pytest.fixture(autouse=True)
def engine_left_to_choose(monkeypatch):
    monkeypatch.delenv("GOFJAX_ENGINE", raising=False)
    yield
    background.wait_for_background()


def test_no_call_waits_for_a_kernel_and_each_gives_the_same_replicates(monkeypatch, compilations):
    allowed = threading.Event()
    threads = []
    traced = kernel.Kernel.traced

    def when_allowed(self):
        threads.append(threading.current_thread())
        assert background.is_background()
        allowed.wait()
        return traced(self)

    monkeypatch.setattr(kernel.Kernel, "traced", when_allowed)
    fit = gj.fit_distribution("exponential", np.linspace(0.1, 3, 37))

    def draws():
        return gj.bootstrap(fit, 60_000, kind="parametric", key=0).values

    first = draws()
    try:
        while not threads:
            assert_allclose(draws(), first, rtol=1e-12)
        assert_allclose(draws(), first, rtol=1e-12)
    finally:
        allowed.set()
    background.wait_for_background()
    done = list(compilations)
    assert any("kernel" in name for name in done)
    monkeypatch.setattr("gofjax.engine.backends.numpy.batch._by_row", None)  # so NumPy would fail
    assert_allclose(draws(), first, rtol=1e-12)
    assert compilations == done and len(threads) == 1


def test_a_single_call_is_compiled_once(monkeypatch, compilations):
    monkeypatch.setattr(backend, "_SECONDS_PER_PROGRAM", 1e-5)
    monkeypatch.setattr(backend, "_SECONDS_PER_EQUATION", 1e-5)

    @compiled
    def recurring(x):
        return jnp.exp(x).sum()

    for value in range(60):
        assert_allclose(recurring(np.full(3, value / 10)), 3 * np.exp(value / 10))
        background.wait_for_background()
    assert sum("recurring" in name for name in compilations) == 1


def test_a_failure_there_is_left_for_the_call_that_needs_it():
    preparation = background.in_background(lambda: 1 / 0)
    preparation.join()
    assert preparation.is_over


def test_a_program_that_ends_abandons_what_has_not_reached_xla():
    script = (
        "import time\n"
        "from gofjax.engine import background\n"
        "def endless():\n"
        "    while True:\n"
        "        background.give_way()\n"
        "        time.sleep(0.01)\n"
        "background.in_background(endless)\n"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
