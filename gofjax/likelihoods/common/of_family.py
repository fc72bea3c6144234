"""What every likelihood of a family shares: its parameters, bounds, starts and limits."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from gofjax.distributions.base.family import AT_INFINITY, Family, Limits, Params, Settle
from gofjax.engine.base.records import Array, Number, PyTree, replace
from gofjax.engine.base.shell import holds
from gofjax.inputs.arrays import join
from gofjax.likelihoods.base.likelihood import Specification
from gofjax.model.capabilities.reporting import Reporting
from gofjax.model.capabilities.shortcuts import Restated, Shortcuts
from gofjax.model.capabilities.support import Support
from gofjax.model.model import Point
from gofjax.model.observations import Observations
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem
from gofjax.numerics import weighted


class OfFamily(Specification):
    """Data that are some view of a sample from `family`."""

    family: Family

    @property
    def limits(self) -> Limits:
        return self.family.limits

    @property
    def parameters(self) -> dict[str, bool]:
        return dict.fromkeys(self.family.limits, True)

    def arrange(self, p0: PyTree, fixed: PyTree) -> dict[str, Any]:
        family = self.family
        names = list(self.family.limits)
        held = dict(fixed) if isinstance(fixed, Mapping) else {}
        for name in family.known:
            value = held.get(name)
            if value is None or holds(value % 1 != 0):
                raise ValueError(
                    f"The {family.name} family cannot fit {name}, a whole number. Give it, as in "
                    f'fixed={{"{name}": 12}}.'
                )
        if p0 is None:  # any valid values will do, since `guess` replaces them
            return dict.fromkeys(names, 0.5)
        if not hasattr(p0, "keys"):
            order = names if len(p0) == len(names) else [n for n in names if n not in held]
            p0 = dict(zip(order, p0, strict=True)) if len(p0) == len(order) else {}
        given = family.usual | {k: v for k, v in held.items() if k in names} | dict(p0)
        if set(given) != set(names):
            raise ValueError(
                f"p0 must give the {family.name} family's parameters {join(names)}; got {p0!r}."
            )
        return {name: given[name] for name in names}


class FamilyModel(Shortcuts, Support, Reporting):
    family: Family

    def points(self, observed: Observations) -> tuple[Array, Array | None]:
        """Values, and how much each counts, that stand for the sample."""
        return observed.values, observed.factor

    def own(self, params: Params) -> Params:
        """The family's parameters, out of those of a sum."""
        return {name: params[name] for name in self.family.limits}

    def guess(self, at: Point) -> Array:
        x, factor = self.points(at.observed)
        # Negative weights could take a starting formula out of its domain.
        return self._estimate(at.space, x, None if factor is None else jnp.maximum(factor, 0))

    def restate(self, at: Point) -> Restated | None:
        space = at.space
        easier = self.family.easier()
        names = space.layout.names
        if easier is None or names != tuple(self.family.limits):
            return None
        if space.narrowed and not easier.reciprocal:
            return None
        if any(names.index(name) in space.held for name in easier.changes):
            return None
        limits = easier.family.limits.values()
        lower = np.array([-np.inf if low is None else low for low, _ in limits], space.dtype)
        upper = np.array([np.inf if high is None else high for _, high in limits], space.dtype)

        def through(change: Callable[[Params], Params]) -> Callable[[Array], Array]:
            return lambda theta: flat(space, change(space.unpack(theta)))

        moved = replace(space, lower=lower, upper=upper)
        back = through(easier.back)
        if space.narrowed:  # as it is in a profile, which must be able to leave infinity
            moved, back = _with_reciprocals(space, np.isin(names, easier.changes))
        problem = Problem.of(replace(self, family=easier.family), at.observed, moved)
        return Restated(problem, through(easier.there), back)

    @property
    def edge_parameters(self) -> tuple[str, ...]:
        return tuple(name for name in self.family.edges if name)

    def irregular(self, at: Point) -> Array:
        is_edge = np.array([name in self.family.edges for name in at.space.names], bool)
        return (is_edge | (at.theta == AT_INFINITY)) & at.space.on_bound(at.theta)

    def at_infinity(self, at: Point) -> Array:
        """A Lomax's scale goes there with its shape."""
        easier = self.family.easier()
        together = np.isin(at.space.names, easier.changes if easier else ())
        return together & (together & (at.theta == np.asarray(AT_INFINITY, at.theta.dtype))).any()

    def remarks(self, at: Point) -> list[str]:
        family = self.family
        own = self.own(at.params)
        infinite = [k for k, v in own.items() if v == np.asarray(AT_INFINITY, v.dtype)]
        return [
            f"The estimate of {name} is infinite (shown as {AT_INFINITY:g}): the best fit is the "
            f"family's limit, the {family.limit or 'limiting form'}."
            for name in infinite
        ]

    def _estimate(self, space: Space, x: Array, factor: Array | None) -> Array:
        return flat(space, self.family.estimate(x, weighted.shares(x, factor), settler(space)))


def settler(space: Space) -> Settle:
    """Keeps an estimate to the held values and the bounds of `space`."""

    def settle(name: str, value: Number) -> Array:
        i = space.layout.names.index(name)
        if i in space.held:
            return space.values[i]
        value = jnp.asarray(value, space.dtype)
        low = space.lower[i]
        high = space.upper[i]
        return jnp.where(value <= low, low, jnp.where(value >= high, high, value))

    return settle


def flat(space: Space, params: Params) -> Array:
    """`theta` for a dict of scalars."""
    return jnp.array([params[name] for name in space.names], space.dtype)


def _with_reciprocals(space: Space, changed: np.ndarray) -> tuple[Space, Callable[[Array], Array]]:
    """The space of the reciprocals of some positive entries, and the way back from it."""
    lower = jnp.where(changed, jnp.reciprocal(space.upper), space.lower)
    upper = jnp.where(changed, jnp.reciprocal(space.lower), space.upper)
    moved = replace(space, lower=lower, upper=upper)

    def back(theta: Array) -> Array:
        # A bound comes back exactly, where two reciprocals would leave it off by a rounding.
        low, high = moved.box
        own = jnp.where(theta <= low, space.box[1], jnp.reciprocal(theta))
        own = jnp.where(theta >= high, space.box[0], own)
        return jnp.where(space.restrict(changed), own, theta)

    return moved, back
