"""Fit models to data, test whether they fit, and say how sure we can be.

Importing this turns on JAX's 64-bit mode, unless `JAX_ENABLE_X64` is set in the environment.
"""

import inspect
from typing import Any

import lazy_loader

from gofjax.engine.base.collector import collector_paused
from gofjax.engine.base.startup import set_up_jax

set_up_jax()

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


@collector_paused()
def __getattr__(name: str) -> Any:
    public = _load(name)
    if inspect.isfunction(public):
        from gofjax.engine.base.promotion import with_standard_promotion  # which imports JAX
        from gofjax.engine.progress import with_progress

        public = with_progress(with_standard_promotion(public))
        public.__module__ = __name__  # where pickle will find it
    globals()[name] = public
    return public
