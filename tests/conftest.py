import gc
import os
import sys
from importlib.metadata import version

import pytest
from hypothesis import HealthCheck, settings

# Much of the suite's time is compilation, so batched kernels get the quick settings too.
flags = "--xla_backend_optimization_level=1"
if version("jaxlib").startswith("0.10."):
    flags += " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
os.environ.setdefault("XLA_FLAGS", flags)

# Idle BLAS threads spin, so two workers with several each can slow each other a hundredfold.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
gc.set_threshold(100_000, 50, 100)  # tracing makes many objects, and few cycles

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_figures_left_open():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(autouse=True, scope="session")
def faults_of_the_interpreter_are_not_hidden():
    from gofjax.engine.backends.numpy import interpreter

    interpreter.GIVES_WAY_ON = ()


@pytest.fixture(autouse=True)
def compiling_is_not_left_to_chance(request, monkeypatch):
    """A compilation is waited for, so that each call has the same engine on every run."""
    from gofjax.engine import background

    if "in_the_background" not in request.keywords:
        start = background.in_background

        def and_wait(prepare):
            preparation = start(prepare)
            preparation.join()
            return preparation

        monkeypatch.setattr(background, "in_background", and_wait)


@pytest.fixture
def always_compiled(monkeypatch):
    monkeypatch.setenv("GOFJAX_ENGINE", "xla")


@pytest.fixture(params=["numpy", "xla"])
def both_ways(request, monkeypatch):
    monkeypatch.setenv("GOFJAX_ENGINE", request.param)


@pytest.fixture
def on_a_cpu():
    """For what holds only there, even if JAX has a GPU."""
    import jax

    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture
def compilations():
    """The names of the programs that XLA compiles."""
    import jax

    seen = []

    def listen(event, duration, fun_name=None, **_):
        seen.extend([fun_name] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
