"""What an analysis reports on: the parameters, or a user's function of them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.tree_util import keystr

from gofjax.engine.base.records import Array, PyTree, record, static
from gofjax.engine.snapshots.program import Program, trace
from gofjax.fitting.errors.covariance import Errors
from gofjax.inputs.arrays import join
from gofjax.inputs.layout import Layout
from gofjax.model.parameters import Space
from gofjax.results.result import Result


@record
class Quantity:
    """A flat vector as a function of `theta`. With no `function`, it is all the parameters."""

    function: Program | None
    space: Space
    layout: Layout = static()

    @staticmethod
    def of(function: Callable[[PyTree], PyTree] | None, space: Space, name: str) -> "Quantity":
        if function is None:
            return Quantity(None, space, space.layout)
        params = space.unpack(space.start)
        try:
            program, layout = trace_flat(function, space.dtype, params, name=name)
        except KeyError as error:
            known = join(f"p{keystr(path)}" for path, _ in jax.tree.leaves_with_path(params))
            error.add_note(f"The parameters that {name} can read are {known}.")
            raise
        return Quantity(program, space, layout)

    def __call__(self, theta: Array) -> Array:
        if self.function is None:
            return self.space.fill(theta)
        return self.function(self.space.unpack(theta))

    def of_params(self, params: PyTree) -> Array:
        if self.function is None:
            return self.space.layout.flatten(params, self.space.dtype)
        return self.function(params)

    def gradients(self, theta: Array) -> Array:
        """A row for each entry."""
        return (jax.jacfwd if self.layout.size >= len(theta) else jax.jacrev)(self)(theta)

    def covariance_factors(self, theta: Array, errors: Errors) -> tuple[Array, Array, Array]:
        """Two matrices whose product is the unscaled covariance; and 1, inf or NaN by entry."""
        slopes = self.gradients(theta)
        unavailable = jnp.any((slopes != 0) & errors.unavailable, 1)
        state = jnp.where(unavailable, jnp.nan, jnp.where(errors.determines(slopes), 1, jnp.inf))
        return slopes @ errors.inverse, slopes, state.astype(theta.dtype)


def trace_flat(
    function: Callable[..., PyTree], dtype: object, *args: PyTree, name: str, parameters: int = 1
) -> tuple[Program, Layout]:
    """A snapshot of `function` that returns one flat vector, and the layout of its real result."""
    flattened = _Flattened(function, dtype, name)
    program = trace(flattened, *args, name=name, parameters=parameters)
    return program, flattened.layout


class _Flattened:
    layout: Layout

    def __init__(self, function: Callable[..., PyTree], dtype: object, name: str) -> None:
        self.function = function
        self.dtype = dtype
        self.name = name

    def __call__(self, *args: PyTree) -> Array:
        result = self.function(*args)
        self.layout = Layout.of(result, "value")
        if not self.layout.size or any(
            jnp.iscomplexobj(leaf) for leaf in self.layout.arrays(result)
        ):
            raise TypeError(f"{self.name} must return real numbers; got {result!r}.")
        return self.layout.flatten(result, self.dtype)


class Quantities(Result):
    """Estimates of some quantities, with errors."""

    centre: Array
    layout: Layout
    flat_stderr: Any

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def value(self) -> PyTree:
        """The estimate from the original data."""
        return self.layout.unflatten(self.centre)

    @property
    def stderr(self) -> PyTree:
        return self.layout.unflatten(self.flat_stderr)
