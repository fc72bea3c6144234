"""Which back ends run the work, and in what order."""

from gofjax.engine.backends.interface import Backend
from gofjax.engine.backends.numpy.backend import NumpyBackend
from gofjax.engine.backends.xla.backend import XlaBackend
from gofjax.engine.base.settings import chosen_engine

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
