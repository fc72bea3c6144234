"""Setting JAX up once it is imported. Importing it here would make `gofjax --help` wait for it."""

import copy
import functools
import importlib.abc
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

from gofjax.engine.base.collector import collector_paused


def set_up_jax() -> None:
    """Turn on 64-bit mode: now if JAX is loaded, and otherwise as soon as anyone imports it."""
    if "jax" in sys.modules:
        _configure(sys.modules["jax"])
    else:
        sys.meta_path.insert(0, _OnImport())


def _configure(module: Any) -> None:
    if "JAX_ENABLE_X64" not in os.environ:
        module.config.update("jax_enable_x64", True)


class _OnImport(importlib.abc.MetaPathFinder):
    """A post-import hook. It finds JAX as the other finders would, and wraps its loader."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != "jax":
            return None
        others = [finder for finder in sys.meta_path if not isinstance(finder, _OnImport)]
        spec: Any = next(filter(None, (own.find_spec(name, path, target) for own in others)), None)
        if spec is not None:
            spec.loader = copy.copy(spec.loader)  # which other packages may share
            spec.loader.exec_module = functools.partial(self._load, spec.loader.exec_module)
        return spec

    def _load(self, execute: Callable[[Any], None], module: Any) -> None:
        with collector_paused():
            execute(module)
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        _configure(module)
