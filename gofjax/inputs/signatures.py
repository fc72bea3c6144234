"""Matching starting values to the named arguments of a user's function."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.records import PyTree
from gofjax.inputs.arrays import as_array, join
from gofjax.inputs.layout import labels_of

_Kind = inspect.Parameter


@dataclasses.dataclass(frozen=True)
class Spread:
    """Calls `function(*data, a=..., b=...)` as `spread(params, *data)`."""

    function: Callable[..., Any]
    # Which entries of a dict of parameters it takes; None spreads a sequence by position.
    names: tuple[str, ...] | None
    positional: int = 0

    def __call__(self, params: PyTree, *data: PyTree) -> Any:
        if self.names is None:
            return self.function(*data, *params)
        by_position = [params[name] for name in self.names[: self.positional]]
        by_name = {name: params[name] for name in self.names[self.positional :]}
        return self.function(*data, *by_position, **by_name)


@dataclasses.dataclass(frozen=True)
class Converted:
    """A function whose result is made one array, or its sum. Unlike a lambda, it can be pickled."""

    function: Callable[..., Any]
    dtype: Any
    summed: bool = False

    def __call__(self, *args: PyTree) -> Any:
        result = jnp.asarray(self.function(*args), self.dtype)
        return jnp.sum(result) if self.summed else result


class Arguments:
    """The parameters of a function, after its first `skip` arguments, which are data."""

    def __init__(self, function: Callable[..., Any], skip: int, label: str) -> None:
        if not callable(function):
            raise TypeError(f"{label} must be a function; got {type(function).__name__}.")
        listed = list(inspect.signature(function).parameters.values())
        named = [p for p in listed if p.kind not in (_Kind.VAR_POSITIONAL, _Kind.VAR_KEYWORD)]
        self.function = function
        self.label = label
        self.named = {p.name: p for p in named[skip:]}
        self.takes_any_name = any(p.kind is _Kind.VAR_KEYWORD for p in listed)
        self.takes_any_number = any(p.kind is _Kind.VAR_POSITIONAL for p in listed)

    @property
    def required(self) -> dict[str, bool] | None:
        """Each parameter, and whether it has no default; None if any name will do."""
        if self.takes_any_name:
            return None
        return {n: p.default is p.empty for n, p in self.named.items()}

    def arrange(self, p0: PyTree, fixed: PyTree) -> PyTree:
        """`p0` as a dict in the order of the signature, completed from `fixed`."""
        if isinstance(fixed, Mapping):
            held = {k: v for k, v in fixed.items() if v is not None}
        else:
            held = {}
        if p0 is None:
            raise ValueError(f"Give p0, a starting value for each of {join(self.named)}.")
        if not hasattr(p0, "keys"):
            values = list(p0) if isinstance(p0, list | tuple) or np.ndim(p0) else [p0]
            if self.takes_any_number:
                return p0 if hasattr(p0, "shape") else values
            p0 = dict(zip(self._names_for(len(values), held), values, strict=True))
        given = dict(p0)
        unknown = [name for name in given if name not in self.named]
        if unknown and not self.takes_any_name:
            raise ValueError(
                f"p0 names {join(map(repr, unknown))}, but the parameters of {self.label} are "
                f"{join(self.named)}."
            )
        given |= {k: v for k, v in held.items() if k in self.named and k not in given}
        missing = [n for n, p in self.named.items() if n not in given and p.default is p.empty]
        if missing:
            raise ValueError(f"p0 has no starting value for {join(missing)}. Add it or use fixed=.")
        order = [*(name for name in self.named if name in given), *unknown]
        return {name: _as_value(name, given[name]) for name in order}

    def spread(self, params: PyTree) -> Spread:
        """A function of `params`, which may hold more than this one takes."""
        if not isinstance(params, dict):
            return Spread(self.function, None)
        names = [name for name in self.named if name in params]
        positional = sum(self.named[name].kind is _Kind.POSITIONAL_ONLY for name in names)
        others = [name for name in params if name not in self.named and self.takes_any_name]
        return Spread(self.function, (*names, *others), positional)

    def _names_for(self, count: int, held: Mapping[str, Any]) -> list[str]:
        names = list(self.named)
        required = [n for n, p in self.named.items() if p.default is p.empty]
        free = [name for name in names if name not in held]
        if len(required) <= count <= len(names):
            return names[:count]
        if len([name for name in required if name not in held]) <= count <= len(free):
            return free[:count]
        remedy = (
            f" For one vector of them, pass p0={{{names[0]!r}: [...]}}." if len(names) == 1 else ""
        )
        raise ValueError(
            f"p0 has {count} values, but {self.label} has {len(names)} parameters "
            f"({join(names)}).{remedy}"
        )


def _as_value(name: str, value: Any) -> Any:
    if value is None:
        raise ValueError(f"p0[{name!r}] is None. Give a starting value.")
    numbers = isinstance(value, list | tuple) and all(np.ndim(item) == 0 for item in value)
    nested = isinstance(value, list) and all(isinstance(item, list) for item in value)
    if numbers or nested or (hasattr(value, "to_numpy") and not labels_of(value)):
        return as_array(f"p0[{name!r}]", value)
    return value
