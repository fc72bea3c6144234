"""Which engine the user has asked for, and the log of each change from NumPy to XLA."""

import logging
import os

import jax

from gofjax.engine.base.arrays import widest_float

_ENGINES = ("auto", "numpy", "xla")
_log = logging.getLogger("gofjax.engine")


def chosen_engine() -> str:
    """The value of `GOFJAX_ENGINE`, which is "auto" unless it is set."""
    given = os.environ.get("GOFJAX_ENGINE", "")
    engine = given.strip().lower() or "auto"
    if engine not in _ENGINES:
        raise ValueError(f'GOFJAX_ENGINE must be "numpy" or "xla", or unset; got {given!r}.')
    return engine


def settings() -> tuple[object, ...]:
    """All that a program depends on besides its function and arguments, for the key of a cache."""
    partitionable = getattr(jax.config, "jax_threefry_partitionable", True)
    device = getattr(jax.config, "jax_default_device", None)
    return widest_float(), chosen_engine(), partitionable, device


def note_compiling(program: str, reason: str) -> None:
    _log.info("%s is left to XLA, since %s.", program, reason)


def note_fault(program: str) -> None:
    """Log the exception in hand. The answer is still right, but comes later than it should."""
    _log.warning("%s is left to XLA, since NumPy failed to run it.", program, exc_info=True)


def note_plain_batch(reason: str) -> None:
    _log.info("A kernel is batched by plain vmap, since it has %s.", reason)
