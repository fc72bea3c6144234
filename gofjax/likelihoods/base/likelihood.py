"""The likelihood interface: what a user says of how data arise."""

import abc
from typing import Any, ClassVar

import jax.numpy as jnp

from gofjax.distributions.base.family import Limits
from gofjax.engine.base.records import Array, PyTree
from gofjax.inputs.signatures import Arguments
from gofjax.model.capabilities.drawing import Drawing, redrawn
from gofjax.model.cells import Cells
from gofjax.model.parameters import Space, make_space
from gofjax.model.problem import Problem


class Likelihood(abc.ABC):
    """How data arise. An immutable pytree: decorate a subclass with `gj.record`.

    Only `log_prob` is required. An analysis that needs `sample` or `cells` is refused without it.
    Likelihoods add with `+`, and share parameters by name.
    """

    @abc.abstractmethod
    def log_prob(self, params: PyTree, data: PyTree) -> Array:
        """The log-probability of each independent row of the data, with all constants."""

    def sample(self, key: Array, params: PyTree) -> PyTree:
        """A new data set, shaped like the data."""
        raise ValueError(Drawing.absent)

    def cells(self, params: PyTree, data: PyTree) -> Cells | None:
        """Observed against expected, as a `gj.Cells`."""
        return None

    @property
    def limits(self) -> Limits:
        """The bounds that the model itself sets, as in `{"rate": (0, None)}`."""
        return {}

    @property
    def title(self) -> str:
        """What the printout calls a fit."""
        return "Maximum likelihood fit"

    def renamed(self, **names: str) -> "Likelihood":
        """The likelihood with other names for its parameters, as in `renamed(loc="mass")`."""
        from gofjax.likelihoods.base.addition import Sum  # which is itself a Likelihood

        return Sum.of(self).with_names(names)

    def __add__(self, other: "Likelihood") -> "Likelihood":
        from gofjax.likelihoods.base.addition import Sum

        if isinstance(other, Likelihood):
            return Sum.of(self, other)
        return NotImplemented

    def __radd__(self, other: int) -> "Likelihood":
        return self if other == 0 else NotImplemented  # so that `sum` works


class Specification(Likelihood):
    """A built-in likelihood as the user gave it. `bind` makes the model that does the work."""

    # Whether it takes no data, as a constraint or a prior does.
    auxiliary: ClassVar[bool] = False

    @abc.abstractmethod
    def bind(self, space: Space, data: Any) -> Problem:
        """Check and convert the data, and take a snapshot of any user's function."""

    @property
    def parameters(self) -> dict[str, bool] | None:
        """The names that it takes, each with whether it must have it; None for any pytree."""
        return None

    def arrange(self, p0: PyTree, fixed: PyTree) -> PyTree:
        """The starting parameters, in the shape that the model takes."""
        if isinstance(p0, dict) and isinstance(fixed, dict):
            return p0 | {k: v for k, v in fixed.items() if k not in p0 and not {"[", "."} & set(k)}
        return p0

    def axis_names(self, data: Any) -> tuple[str | None, str | None]:
        """For a picture, where the columns that it was given have names."""
        return None, None

    def typical_data(self, params: PyTree) -> PyTree:
        """What an experiment expects to see, for planning before there are data."""
        return None

    def log_prob(self, params: PyTree, data: PyTree) -> Array:
        space = make_space(self.arrange(params, None))
        points = self.bind(space, data).at(space.start)
        return jnp.concatenate([at.model.log_prob(at.params, at.values) for at in points])

    def sample(self, key: Array, params: PyTree) -> PyTree:
        space = make_space(self.arrange(params, None))
        problem = self.bind(space, self.typical_data(space.unpack(space.start)))
        return redrawn(problem, key, space.start).data


class OfFunction(Specification):
    """Its parameters are the named arguments of a user's function."""

    @property
    @abc.abstractmethod
    def arguments(self) -> Arguments: ...

    @property
    def parameters(self) -> dict[str, bool] | None:
        return self.arguments.required

    def arrange(self, p0: PyTree, fixed: PyTree) -> PyTree:
        return self.arguments.arrange(p0, fixed)
