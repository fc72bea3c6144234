"""A sum of terms over a parameter space: the thing that gets minimised."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.batch.provenance import Observed
from gofjax.engine.base.records import Array, PyTree, record, replace, static
from gofjax.engine.compilation import compiled
from gofjax.engine.snapshots.program import may_not_return
from gofjax.inputs.layout import Layout
from gofjax.model.model import Bound, C, Model, Point, offers
from gofjax.model.observations import Observations
from gofjax.model.parameters import Space


@dataclasses.dataclass(frozen=True)
class Renaming:
    """Each pair is a name of a term's own and the sum's name for it.

    With `takes`, the term is given only the parameters that have those names of its own.
    """

    pairs: tuple[tuple[str, str], ...] = ()
    takes: tuple[str, ...] = ()

    def outer(self, name: str) -> str:
        return dict(self.pairs).get(name, name)

    def inner(self, name: str) -> str:
        """A parameter that shadows a renamed one gets a name that the term does not use."""
        own = {outer: inner for inner, outer in self.pairs}
        return own.get(name, f"other_{name}" if name in dict(self.pairs) else name)

    def view(self, params: PyTree) -> PyTree:
        if self.pairs:
            return {self.inner(k): v for k, v in params.items()}
        return params

    def within(self, space: Space) -> Space:
        if self.pairs or self.takes:
            return replace(space, layout=_seen(self, space.layout))
        return space


@functools.lru_cache(maxsize=1024)
def _seen(names: Renaming, layout: Layout) -> Layout:
    if names.pairs:
        layout = layout.renamed(names.inner)
    if names.takes:
        return layout.only(names.takes)
    return layout


class AsVector(Renaming):
    """The term is given all the parameters as one vector."""

    def within(self, space: Space) -> Space:
        return replace(space, layout=Layout.of(np.empty(space.layout.size)))


@record
class Term:
    model: Model
    observed: Observations
    names: Renaming = static(default=Renaming())


@record
class FixedCurvature:
    """A matrix for quick solves to step by, so that they compute only gradients.

    `variance` and `rounding` are what one standard error and rounding error add to twice the cost.
    """

    matrix: Array
    variance: Array
    rounding: Array
    # Whether it is the cost's own curvature everywhere, so that one step reaches the optimum.
    exact: bool = static(default=False)
    # Whether it is known to stay near the cost's own over a search, and needs no correcting.
    steady: bool = static(default=True)


@record
class Problem(Observed):
    """The cost as a function of the free vector `theta`. A lone likelihood is a sum of one term."""

    terms: tuple[Term, ...]
    space: Space
    fixed_curvature: FixedCurvature | None = None

    @staticmethod
    def of(model: Model, observed: Observations, space: Space) -> "Problem":
        return Problem((Term(model, observed),), space)

    def at(self, theta: Array | None = None) -> list[Point[Model]]:
        """Every term at `theta`, or at the start."""
        if theta is None:
            theta = self.space.start
        return [
            Point(t.model, t.observed, t.model.viewing(t.names.within(self.space)), theta)
            for t in self.terms
        ]

    def offering(self, capability: type[C], theta: Array | None = None) -> list[Point[C]]:
        """The terms that have a capability."""
        return [own for at in self.at(theta) if (own := at.offering(capability))]

    def offers(self, capability: type[Model], auxiliary: bool = True) -> bool:
        """Whether every term has it; or with `auxiliary` false, every one that takes data."""
        models = [t.model for t in self.terms if auxiliary or not t.model.auxiliary]
        return bool(models) and all(offers(model, capability) for model in models)

    def each(
        self, capability: type[C], theta: Array | None = None, auxiliary: bool = True
    ) -> list[Point[C]]:
        """Those same terms, or a refusal if one does not have the capability."""
        points = [at for at in self.at(theta) if auxiliary or not at.model.auxiliary]
        return [at.requiring(capability) for at in points]

    def sole(self, capability: type[C], theta: Array | None = None) -> Point[C]:
        """The one term that takes data, or a refusal."""
        points = self.each(capability, theta, auxiliary=False)
        if len(points) != 1:
            raise ValueError(f"This is for one data set, and not a sum of {len(points)}.")
        return points[0]

    def sole_offers(self, capability: type[Model]) -> bool:
        return len(self.data_terms) == 1 and self.offers(capability, auxiliary=False)

    @property
    def data_terms(self) -> list[Term]:
        return [term for term in self.terms if not term.model.auxiliary]

    @property
    def alone(self) -> bool:
        """Whether it is one likelihood under its own names."""
        return len(self.terms) == 1 and not self.terms[0].names.pairs

    @property
    def data(self) -> PyTree:
        """What a user's statistic is given: the values, or for a sum those of each term."""
        values = tuple(term.observed.values for term in self.terms)
        return values[0] if self.alone else values

    @property
    def units(self) -> int:
        return sum(term.model.units(term.observed.values) for term in self.terms)

    @property
    def rows(self) -> Array | int:
        """The number of observations."""
        return sum(at.rows for at in self.at())

    @property
    def weighted(self) -> bool:
        return any(term.observed.weighted for term in self.terms)

    @compiled  # so that it is traced once, wherever a solver calls it
    def cost(self, theta: Array) -> Array:
        theta, restore_nan = self.safe_point(theta)
        return restore_nan(total(at.cost(theta) for at in self.at(theta)))

    def safe_point(self, theta: Array) -> tuple[Array, Callable[[Array], Array]]:
        """A point that the model can be given in place of `theta`, and what to make of its cost.

        A failed step is NaN, and is known by its NaN cost. But a user's loop may not survive it.
        """
        if not may_not_return(self):
            return theta, lambda cost: cost
        finite = jnp.isfinite(theta).all()
        safe = jnp.where(finite, theta, lax.stop_gradient(self.space.start))
        return safe, lambda cost: jnp.where(finite, cost, jnp.nan)

    def log_likelihood(self, theta: Array) -> Array:
        return total(at.log_likelihood for at in self.at(theta))

    def within(self, space: Space) -> "Problem":
        return replace(self, space=space)

    def given(self, observed: Iterable[Observations]) -> "Problem":
        """The same models with other data."""
        pairs = zip(self.terms, observed, strict=True)
        return replace(self, terms=tuple(replace(term, observed=new) for term, new in pairs))

    def with_data_of(self, other: "Problem") -> "Problem":
        """The same models with another problem's data. A prior on either side has none."""
        supply = (t.observed for t in other.terms if t.model.units(t.observed.values))
        return self.given(next(supply, p.observed) if p.units else p.observed for p in self.at())

    def changed(
        self, capability: type[C], change: Callable[[Point[C]], Bound], theta: Array | None = None
    ) -> "Problem":
        """The problem with `change` made to each term that has the capability."""
        terms = (
            Term(*change(own), term.names) if (own := at.offering(capability)) else term
            for term, at in zip(self.terms, self.at(theta), strict=True)
        )
        return Problem(tuple(terms), self.space)

    def observations(self) -> list[Array]:
        """The data and their weights as bare arrays, by which data sets are told apart."""
        values = [(term.observed.values, term.observed.variances) for term in self.terms]
        return jax.tree.leaves((values, [term.observed.factor for term in self.terms]))


Summand = TypeVar("Summand")


def total(parts: Iterable[Summand]) -> Summand:
    """A sum that does not start from 0."""
    return functools.reduce(operator.add, parts)
