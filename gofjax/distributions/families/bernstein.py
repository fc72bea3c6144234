"""A polynomial density between two ends, which cannot go negative."""

import itertools
import math
from collections.abc import Sequence

import jax.numpy as jnp

from gofjax.distributions.base.family import Family, Limits, Params, Settle
from gofjax.engine.base.records import Array, Number, record, static
from gofjax.engine.graph.vector_math import log
from gofjax.numerics.elementary import both_tails
from gofjax.numerics.special import Tails


@record
class Bernstein(Family):
    """A mixture of the `degree` + 1 Bernstein polynomials, from left to right.

    Each takes its share of what those before it left, so every parameter is free from 0 to 1.
    """

    degree: int = static()
    low: float = static()
    high: float = static()

    @property
    def name(self) -> str:
        return f"Bernstein polynomial of degree {self.degree}"

    @property
    def limits(self) -> Limits:
        return dict.fromkeys(self.usual, (0.0, 1.0))

    @property
    def usual(self) -> dict[str, float]:
        """Those of a flat density."""
        return {f"share_{k}": 1 / (self.degree + 2 - k) for k in range(1, self.degree + 1)}

    def support(self, p: Params) -> tuple[Number, Number]:
        return self.low, self.high

    def density(self, x: Array, p: Params) -> Array:
        return log(self._sum(self._weights(p), x) * ((self.degree + 1) / (self.high - self.low)))

    def tails(self, x: Array, p: Params) -> Tails:
        weights = self._weights(p)
        lower = self._sum([0.0, *itertools.accumulate(weights)], x)
        upper = self._sum([0.0, *itertools.accumulate(weights[::-1])][::-1], x)
        return both_tails(log(jnp.where(lower < upper, lower, upper)), lower < upper)

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        return {name: settle(name, value) for name, value in self.usual.items()}

    def _weights(self, p: Params) -> list[Number]:
        left: Number = 1.0
        weights = []
        for name in self.limits:
            weights.append(left * p[name])
            left = left * (1 - p[name])
        return [*weights, left]

    def _sum(self, coefficients: Sequence[Number], x: Array) -> Array:
        width = self.high - self.low
        n = len(coefficients) - 1
        t = (x - self.low) / width
        rest = (self.high - x) / width
        terms = (c * (math.comb(n, k) * t**k * rest ** (n - k)) for k, c in enumerate(coefficients))
        return sum(terms, jnp.zeros_like(t))
