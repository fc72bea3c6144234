"""A likelihood once it is bound to data: a few members, and the capabilities that it mixes in."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import ClassVar, Generic, TypeAlias, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.batch.provenance import Stated
from gofjax.engine.base.records import Array, Number, PyTree
from gofjax.model.observations import Observations, weigh
from gofjax.model.parameters import Space

# What a model becomes, with its data, for some purpose such as simulation.
Bound: TypeAlias = tuple["Model", Observations]


class Model(Stated):
    """An immutable pytree. Each class in `capabilities/` is something more that it may know."""

    # For a capability: what to tell a user whose model does not have it.
    absent: ClassVar[str] = ""
    # Whether it is a constraint or a prior, and has none of the user's rows.
    auxiliary: ClassVar[bool] = False

    @abc.abstractmethod
    def log_prob(self, params: PyTree, values: PyTree) -> Array:
        """The log-probability of each unit of the data, with all constants."""

    def costs(self, params: PyTree, values: PyTree) -> Array:
        """Minus `log_prob`, give or take what does not depend on the parameters."""
        return -self.log_prob(params, values)

    def offset(self, params: PyTree) -> Number:
        """The part of the cost that belongs to no unit."""
        return 0.0

    def units(self, values: PyTree) -> int:
        """The number of terms in `log_prob`."""
        return jax.tree.leaves(values)[0].shape[0]

    def viewing(self, space: Space) -> Space:
        """The same space, with a layout that builds the parameters as it takes them fastest."""
        return space

    def stated(self) -> PyTree:
        """All that it holds."""
        return jax.tree.leaves(self, is_leaf=lambda node: node is not self)

    @property
    def title(self) -> str:
        return "Maximum likelihood fit"

    @property
    def lacks(self) -> Mapping[type["Model"], str]:
        """Capabilities that this one cannot offer, even if its class has them, each with why."""
        return {}


M = TypeVar("M", bound=Model, covariant=True)


@dataclasses.dataclass(frozen=True)
class Point(Generic[M]):
    """One term of a problem at `theta`. Its `space` has the parameters under the model's names."""

    model: M
    observed: Observations
    space: Space
    theta: Array

    @property
    def params(self) -> PyTree:
        return self.space.unpack(self.theta)

    @property
    def values(self) -> PyTree:
        return self.observed.values

    @property
    def units(self) -> int:
        return self.model.units(self.values)

    @property
    def rows(self) -> Array | int:
        """The number of observations."""
        if (count := self.observed.count) is None:
            return self.units
        return count.sum(-1)

    def cost(self, theta: Array | list[Array]) -> Array:
        params = self.space.unpack(theta)
        costs = self.model.costs(params, self.values)
        return jnp.sum(weigh(costs, self.observed.factor)) + self.model.offset(params)

    @property
    def log_likelihood(self) -> Array:
        terms = self.model.log_prob(self.params, self.values)
        return jnp.sum(weigh(terms, self.observed.factor)) - self.model.offset(self.params)

    def offering(self, capability: type["C"]) -> "Point[C] | None":
        """Itself, if its model has the capability."""
        if offers(self.model, capability):
            return cast("Point[C]", self)
        return None

    def requiring(self, capability: type["C"]) -> "Point[C]":
        """Itself, or a refusal if its model does not have the capability."""
        if (own := self.offering(capability)) is None:
            raise ValueError(self.model.lacks.get(capability, capability.absent))
        return own


C = TypeVar("C", bound=Model)


def offers(model: Model, capability: type[Model]) -> bool:
    return isinstance(model, capability) and capability not in model.lacks


def float_dtype(params: PyTree) -> np.dtype:
    """The precision of a computation, which its parameters decide."""
    return jnp.result_type(*(leaf for leaf in jax.tree.leaves(params) if hasattr(leaf, "dtype")))
