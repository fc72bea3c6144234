"""The Kolmogorov-Smirnov, Cramér-von Mises and Anderson-Darling distances.

Each measures the sample's distribution function against the model's, as a path from (0, 0) to
(1, 1). Where both have a step, the path is the straight line across it. Each stretch counts by the
share of the sample that censoring leaves in view, so a tail that is barely seen adds no noise.
"""

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.records import Array, record, static
from gofjax.inference.calibration.far_tails import ExponentialTail, Tail
from gofjax.inference.testing.goodness.discrepancies import Discrepancy
from gofjax.model.capabilities.cdf import Staircase, Tails, is_plain, staircases
from gofjax.model.problem import Problem

EDF_TESTS = {"ks": "Kolmogorov-Smirnov", "cvm": "Cramér-von Mises", "ad": "Anderson-Darling"}
_NODES, _WEIGHTS = (part / 2 for part in np.polynomial.legendre.leggauss(3))


@record
class EdfDistance(Discrepancy):
    name: str = static()
    # Whether the data are whole numbers, so that replicates may tie with them.
    ties: bool = static(default=False)

    @property
    def tolerance(self) -> float:
        return super().tolerance if self.ties else 1e-2

    @property
    def tail(self) -> Tail:
        return ExponentialTail()

    def __call__(self, problem: Problem, theta: Array) -> Array:
        own = staircases(problem, theta)
        each = jnp.stack([(_plain if is_plain(s) else _along_path)(self.name, s) for s in own])
        if self.name != "ks" or len(own) == 1:
            return jnp.sum(each)
        return jnp.max(each * jnp.sqrt(jnp.stack([stairs.size for stairs in own])))


def _plain(name: str, stairs: Staircase) -> Array:
    n = stairs.size
    middle = stairs.shares - 0.5 / n
    lower, upper = stairs.tails
    if name == "ks":
        return jnp.max(jnp.abs(jnp.exp(lower) - middle)) + 0.5 / n
    if name == "cvm":
        return jnp.sum((jnp.exp(lower) - middle) ** 2) + 1 / (12 * n)
    lower, upper = _inside(stairs.tails, n)
    return -jnp.sum(1 + 2 * (middle * lower + (1 - middle) * upper))


def _inside(tails: Tails, n: Array | float) -> Tails:
    """A value on the edge of the support would make a sum infinite, so its tail probability is
    taken as 1 / 2n, in the data and in every replicate alike.
    """
    lower, upper = (jnp.where(tail == -jnp.inf, -jnp.log(2 * n), tail) for tail in tails)
    return lower, upper


def _along_path(name: str, stairs: Staircase) -> Array:
    tops = _inside(stairs.tails, stairs.size) if stairs.before is None else stairs.tails
    feet = tops if stairs.before is None else stairs.before
    # The level stretches run from 0, and from the top of each step, to the next foot or to 1.
    level = jnp.append(jnp.asarray(stairs.first, tops[0].dtype), stairs.shares)
    watched = jnp.ones_like(level) if stairs.watched is None else stairs.watched
    start = jnp.append(-jnp.inf, tops[0]), jnp.append(0, tops[1])
    end = jnp.append(feet[0], 0), jnp.append(feet[1], -jnp.inf)
    low = jnp.exp(start[0])
    high = jnp.exp(end[0])
    if name == "ks":
        gaps = jnp.maximum(jnp.abs(level - low), jnp.abs(level - high))
        return jnp.max(gaps * jnp.sqrt(watched))
    if name == "cvm":
        flat = ((high - level) ** 3 - (low - level) ** 3) / 3
    else:
        rises = (end[0] - start[0], start[1] - end[1])
        below, above = (jnp.where(jnp.isfinite(rise), rise, 0) for rise in rises)
        flat = level**2 * below + (1 - level) ** 2 * above - (high - low)
    total = watched @ flat
    if stairs.before is not None:
        total += watched[:-1] @ _across_steps(name, feet, tops, level)
    return stairs.size * total


def _across_steps(name: str, feet: Tails, tops: Tails, level: Array) -> Array:
    """By Gauss's rule, which is exact for Cramér and von Mises's."""
    along = (0.5 + _NODES)[:, None].astype(level.dtype)
    weights = _WEIGHTS.astype(level.dtype)
    (low, rest), (high, less) = ([jnp.exp(tail) for tail in ends] for ends in (feet, tops))
    width = jnp.where(high < 0.5, high - low, rest - less)
    below = low + along * width
    above = rest - along * width
    squares = (level[:-1] + along * jnp.diff(level) - below) ** 2
    spread = 1 if name == "cvm" else jnp.where(below * above > 0, below * above, 1)
    return width * (weights @ (squares / spread))
