"""Which back ends run the work, and in what order."""

from gofjax.engine.backends.interface import Backend
from gofjax.engine.backends.numpy.backend import NumpyBackend
from gofjax.engine.backends.numpy.program import elements_in
from gofjax.engine.backends.staging import Staged
from gofjax.engine.backends.xla.backend import XlaBackend
from gofjax.engine.base.settings import chosen_engine
from gofjax.engine.graph.traits import Unsupported

_XLA = XlaBackend()
_IN_ORDER: dict[str, tuple[Backend, ...]] = {
    "auto": (NumpyBackend(rival=_XLA), _XLA),
    # With no rival, NumPy declines only what it cannot do.
    "numpy": (NumpyBackend(rival=None), _XLA),
    "xla": (_XLA,),
}


def backends() -> tuple[Backend, ...]:
    """Those that `GOFJAX_ENGINE` allows, from the quickest to start to the quickest to run."""
    return _IN_ORDER[chosen_engine()]


def counted_work(staged: Staged) -> int | None:
    """The numbers that it computes, with each loop taken once, whichever back end runs it.

    It is None for a program with an operation whose work is not known.
    """
    try:
        return elements_in(staged.trace.jaxpr, staged.lengths)
    except Unsupported:
        return None
