"""How small a change in the cost can be seen, and how small a one matters."""

from typing import NamedTuple

import jax.numpy as jnp

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array
from gofjax.model.capabilities.scale import dispersion_of, estimates_scale
from gofjax.model.expansion import Expansion
from gofjax.model.problem import Problem
from gofjax.numerics import tolerances

# Where the variance is known, rounding may excuse no more than this much of a χ².
_MOST_ROUNDING = 1e-2
# A sum of many terms gathers up to so many times the rounding error of one.
ROUNDINGS = 100
# Towards an optimum at infinity the decrement falls by 1/e a step; towards a real one, faster.
_CONTRACTION = 0.25


class Resolution(NamedTuple):
    """What counts as a small decrement: one standard error squared, and rounding error."""

    variance: Array
    rounding: Array

    @staticmethod
    def at(problem: Problem, theta: Array, local: Expansion, magnitude: Array) -> "Resolution":
        size = magnitude + jnp.sum(theta**2 * jnp.abs(local.curvature.diagonal()))
        rounding = epsilon(theta) ** 2 * size
        if not estimates_scale(problem):
            rounding = jnp.minimum(rounding, _MOST_ROUNDING)
        return Resolution(dispersion_of(problem, local.value, len(theta)), rounding)

    def is_reached(self, decrement: Array, tolerance: float | None) -> Array:
        """Whether the optimum is within so many standard errors, or as near as can be told."""
        tolerance = max(tolerance or 0.0, epsilon(self.variance) ** tolerances.LAST_DIGITS)
        return decrement <= tolerance**2 * self.variance + self.rounding

    def contracts(self, decrement: Array, before: Array) -> Array:
        """Whether the decrement has fallen as it does near an optimum that is finite."""
        return decrement <= _CONTRACTION * before + ROUNDINGS * self.rounding

    @property
    def close_enough(self) -> Array:
        """The largest decrement at which a point still counts as the optimum."""
        return epsilon(self.variance) ** 0.5 * self.variance + ROUNDINGS * self.rounding
