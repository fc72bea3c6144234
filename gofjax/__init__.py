"""Fit models to data, test whether they fit, and say how sure we can be.

Importing this turns on JAX's 64-bit mode, unless `JAX_ENABLE_X64` is set in the environment.
"""

import os

import lazy_loader

from gofjax.host.collector import collector_paused

with collector_paused():
    import jax

if "JAX_ENABLE_X64" not in os.environ:
    jax.config.update("jax_enable_x64", True)

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = collector_paused()(_load)
