"""What a solver is asked for, and what it returns."""

import dataclasses

import jax.numpy as jnp

from gofjax.engine.base.records import Array, record
from gofjax.model.expansion import Expansion
from gofjax.model.parameters import Space
from gofjax.results.status import Status

# In standard errors: near enough for a replicate, and for a fit whose cost is itself reported.
REPLICATE_TOLERANCE = 1e-2
PROFILE_TOLERANCE = 1e-4
# About what the last step of a quick solve leaves of its distance.
_LAST_STEP = 1e-3


@dataclasses.dataclass(frozen=True)
class Effort:
    """How hard to try.

    A quick solve is for a start near the answer, and gives up on anything unusual. A careful one
    uses a stabler factorisation, verifies its answer and makes up to `attempts` attempts.
    `tolerance` is in standard errors; None means as far as rounding allows.
    """

    careful: bool
    tolerance: float | None
    iterations: int
    attempts: int = 1
    # After so many iterations, a search with nothing of note left to gain is given up.
    crawl: int | None = None
    # The first damping of a quick solve.
    damping: float = 0.0
    # Whether the lanes of a batch may all start from one point.
    common_start: bool = True
    # Whether a quick solve corrects its curvature, which pays if it must go far or end close.
    secant_updates: bool = False
    # Whether a careful one gives up on a valley with no bottom, before its cost is exact.
    spots_runaways: bool = False
    # Whether a careful one takes its stable factorisations only where Cholesky's is not accurate.
    tries_cholesky: bool = False
    # Whether a careful one that sticks on a kink goes on along it. It may be traced.
    follows_kinks: Array | bool = True
    # Whether the cost is known to be quadratic, so that a quick solve need not check its step.
    quadratic: bool = False

    @staticmethod
    def for_replicate(careful: bool, tolerance: float = REPLICATE_TOLERANCE) -> "Effort":
        """A quick solve takes one more step after meeting its tolerance, so it ends far closer."""
        if careful:
            return Effort(
                careful=True, tolerance=tolerance * _LAST_STEP, iterations=200, attempts=2
            )
        return Effort(careful=False, tolerance=tolerance, iterations=20)


# A move that costs less than this χ² is no move to speak of.
_FAINT = 1e-3

THOROUGH = Effort(careful=True, tolerance=None, iterations=1000, attempts=7, spots_runaways=True)
# For a fit within a caller's program, which may well be one of a batch.
WITHIN_A_PROGRAM = dataclasses.replace(THOROUGH, tries_cholesky=True)
# For one of many fits, which all wait for the slowest. A runaway is not followed to its end.
ONE_OF_MANY = dataclasses.replace(THOROUGH, attempts=6, crawl=100)


@record
class Solution:
    """Where a solver ended. `expansion` is the one at `theta`, if it has it."""

    theta: Array
    cost: Array
    status: Array
    iterations: Array
    rank: Array
    expansion: Expansion | None = None

    @property
    def success(self) -> Array:
        return self.status == Status.CONVERGED

    @property
    def stationary(self) -> Array:
        """Whether `cost` is the least, even if some parameter has no effect on it or no end."""
        return (
            self.success | (self.status == Status.FLAT) | (self.status == Status.NO_FINITE_OPTIMUM)
        )

    def is_answer(self, space: Space) -> Array:
        """Whether it is `stationary`, or a careful search ended where part of the model vanished.

        The usual verdict fails there, as where a mixture's components meet or one collapses.
        """
        if self.expansion is None:
            return self.stationary
        lower, upper = space.box
        gaps = jnp.stack([self.theta, jnp.minimum(self.theta - lower, upper - self.theta)])
        faint = jnp.abs(jnp.diag(self.expansion.curvature)) * gaps**2 < _FAINT
        # A pinned parameter is on its bounds, but nothing has vanished.
        idle, bound = jnp.any(faint & (lower < upper), 1)
        merged = self.status == Status.SADDLE
        collapsed = self.status == Status.STALLED
        return self.stationary | merged & idle | collapsed & bound
