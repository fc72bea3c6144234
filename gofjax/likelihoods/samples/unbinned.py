"""What models of independent values from one family share, whether or not they are censored."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.distributions.base.family import Family
from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, PyTree, length, record, replace
from gofjax.engine.compilation import evaluated
from gofjax.inputs.arrays import describe_rows
from gofjax.likelihoods.common.of_family import FamilyModel
from gofjax.model.capabilities.cases import Cases, equal_roots
from gofjax.model.capabilities.curvature import Curvature, by_blocks
from gofjax.model.capabilities.display import Empirical
from gofjax.model.expansion import Expansion
from gofjax.model.model import Bound, Point
from gofjax.model.observations import Observations
from gofjax.model.parameters import Space

# A table of frequencies is written out in full to simulate it, up to this many values.
_MOST_EXPANDED = 50_000_000


@record
class Unbinned(FamilyModel, Curvature, Cases, Empirical):
    family: Family
    size: int = length()
    # For weighted events, Σw² / Σw. Weights are kept in this unit, in which their sum is as
    # precise as a count, so that the cost has its due say in a sum.
    event_unit: Array | None = None

    separable = exchangeable = True

    @abc.abstractmethod
    def extremes(self, observed: Observations) -> tuple[Array, Array]:
        """The support must start by the first of these, and end no sooner than the second."""

    def units(self, values: PyTree) -> int:
        return self.size

    @property
    def discrete(self) -> bool:
        return self.family.discrete

    def minibatch(self, at: Point, picks: Array, like: Any) -> Bound:
        if not self.separable:
            return self, at.observed
        rows = (picks * self.size).astype(int)
        values = jax.tree.map(lambda x: xp.take(x, rows), at.values)
        shared = at.observed.share(values, rows, self.size, at.space.dtype)
        return replace(self, size=len(rows)), shared

    def confine(self, at: Point) -> Space:
        space = at.space
        if not any(name in space.names for name in self.family.edges):
            return space
        least, most = self.extremes(at.observed)
        low, high = (np.array([n == e for n in space.layout.names]) for e in self.family.edges)
        upper = jnp.where(low & (least < space.upper), least, space.upper)
        lower = jnp.where(high & (most > space.lower), most, space.lower)
        return replace(space, lower=lower, upper=upper, bounded=True)

    def expand(self, at: Point, stable: bool) -> Expansion:
        smooth = replace(self, family=self.family.smoothed())
        return by_blocks(replace(at, model=smooth), smooth)

    @property
    def costly_curvature(self) -> bool:
        return not (self.kinked or any(self.family.edges))

    def information_roots(self, at: Point) -> Array:
        return equal_roots(at, at.units if (factor := at.observed.factor) is None else factor.sum())

    @property
    def kinked(self) -> bool:
        """At a kink there is no second derivative to observe."""
        return self.family.smoothed() is not self.family

    @property
    def convention(self) -> str:
        if self.event_unit is not None:
            return "sandwich, from the squares of the event weights"
        if not self.kinked:
            kind = "observed"
        else:
            kind = "expected" if self.ranked else "empirical"
        return f"{kind} information"

    def fault(self, at: Point) -> str | None:
        x, _ = evaluated(lambda: self.points(at.observed))
        if np.all(x == x[0]):
            return "every value is the same, so the likelihood is unbounded"
        if (poles := evaluated(lambda: self.log_prob(at.params, at.values)) == np.inf).any():
            return f"the density is infinite in {describe_rows(poles)}: the likelihood is unbounded"
        return None


def written_out(values: PyTree, counts: Array) -> PyTree:
    """One row for each observation."""
    if (total := int(np.round(counts).sum())) > _MOST_EXPANDED:
        raise ValueError(
            f"The weights sum to {total:,}, and at most {_MOST_EXPANDED:,} values can be "
            "simulated one by one. Fit the counts with gj.fit_histogram."
        )
    return jax.tree.map(lambda x: np.repeat(x, np.round(counts).astype(int)), values)
