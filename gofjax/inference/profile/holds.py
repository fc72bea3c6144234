"""The one held fit: the best fit among those that satisfy a hypothesis.

A `Hold` imposes the hypothesis in one of three ways, which differ only in what they cost:

- `Eliminated` takes parameters out of the search, which suits one hypothesis and many data sets.
- `Pinned` closes their bounds, so that one program serves any choice of them.
- `Penalised` is the quadratic penalty method, for any function of the parameters.
"""

import abc
from typing import ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, PyTree, record, replace, static
from gofjax.fitting.core.estimators import Estimator, MaximumLikelihood
from gofjax.fitting.estimators.alternatives import Mismatch
from gofjax.inference.profile.quantity import Quantity
from gofjax.model import expansion
from gofjax.model.capabilities.curvature import is_factored
from gofjax.model.expansion import Expansion
from gofjax.model.model import Point
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem
from gofjax.solvers.solution import Effort

_MAXIMUM_LIKELIHOOD = MaximumLikelihood()
# Where a bound keeps a quantity from moving, its rise would be extrapolated without limit. So the
# way left counts as at most this many times the way gone.
_MOST_EXTRAPOLATION = 4


class HeldFit(NamedTuple):
    """Where a held fit ended, as a point of the whole problem. The flags are as in `Solution`."""

    theta: Array
    cost: Array
    status: Array
    stationary: Array
    is_answer: Array


class Hold(abc.ABC):
    """A hypothesis, with a point to start from. It is a pytree."""

    @abc.abstractmethod
    def imposed(self, problem: Problem, careful: bool) -> tuple[Problem, Array]:
        """The problem that a solver is given, and its start."""

    def embedded(self, problem: Problem, theta: Array) -> Array:
        """That problem's `theta` as a point of the whole one."""
        return theta


class Releasable(Hold):
    """One that can be loosened with no change to its program, so one solver makes several fits."""

    start: Array
    # The relative error of a likelihood ratio that is found with it.
    accuracy: ClassVar[float] = 0.0

    @abc.abstractmethod
    def released(self) -> Self:
        """The same, holding nothing."""

    @abc.abstractmethod
    def starting_at(self, theta: Array) -> Self:
        """The same hypothesis, with what it leaves free starting from `theta`."""

    def extrapolated_rise(self, rise: Array, theta: Array) -> Array:
        """Twice the rise in cost under the hypothesis itself, from that of a fit at `theta`."""
        return rise


@record
class Eliminated(Hold):
    """`space` is the problem's own, with more entries held or tied. It has its own start."""

    space: Space

    def imposed(self, problem: Problem, careful: bool) -> tuple[Problem, Array]:
        return problem.within(self.space), self.space.start

    def embedded(self, problem: Problem, theta: Array) -> Array:
        return problem.space.restrict(self.space.fill(theta))


@record
class Pinned(Releasable):
    """The `chosen` entries of theta stay where `start` has them."""

    chosen: Array
    start: Array

    def imposed(self, problem: Problem, careful: bool) -> tuple[Problem, Array]:
        return problem.within(problem.space.pinned(self.chosen, self.start)), self.start

    def released(self) -> Self:
        return replace(self, chosen=xp.zeros_like(self.chosen))

    def starting_at(self, theta: Array) -> Self:
        return replace(self, start=xp.where(self.chosen, self.start, theta))


@record
class Penalised(Releasable):
    """One `entry` of a quantity is measured to be `target`, give or take `penalty_sd`."""

    quantity: Quantity
    entry: Array
    target: Array
    penalty_sd: Array
    start: Array

    # The project's own estimate, for a `penalty_sd` of about a third of a standard error.
    accuracy = 0.03

    def imposed(self, problem: Problem, careful: bool) -> tuple[Problem, Array]:
        uses_hessian = not is_factored(problem)
        penalty = _Penalty(self.quantity, self.entry, self.target, self.penalty_sd, uses_hessian)
        added = penalty.over(problem.space, (self.target / self.penalty_sd) ** 2)
        return replace(problem, terms=problem.terms + added.terms), self.start

    def released(self) -> Self:
        return replace(self, penalty_sd=xp.full_like(self.penalty_sd, np.inf))

    def starting_at(self, theta: Array) -> Self:
        return replace(self, start=theta)

    def extrapolated_rise(self, rise: Array, theta: Array) -> Array:
        """The root of the rise is taken as straight over the rest of the way to the target.

        Where the penalty balances the model's own rise, the way left is penalty / own of the way
        gone. So the rise at the target is own (1 + penalty / own)².
        """
        penalty = ((self.quantity(theta)[self.entry] - self.target) / self.penalty_sd) ** 2
        own = jnp.maximum(rise - penalty, 0)
        least = penalty / _MOST_EXTRAPOLATION + jnp.finfo(rise.dtype).tiny
        return (own + penalty) ** 2 / jnp.maximum(own, least)


@record
class _Penalty(Mismatch):
    quantity: Quantity
    entry: Array
    target: Array
    penalty_sd: Array
    # Whether the problem's own curvature is a Hessian, which may need the penalty's to be definite.
    uses_hessian: bool = static()

    def expand(self, at: Point, stable: bool) -> Expansion:
        if self.uses_hessian:
            return expansion.exact(at.cost, at.theta)
        return super().expand(at, stable)

    def mean(self, params: PyTree) -> Array:
        return ((self.quantity.of_params(params)[self.entry] - self.target) / self.penalty_sd)[None]


def held_fit(
    problem: Problem, hold: Hold, effort: Effort, estimator: Estimator = _MAXIMUM_LIKELIHOOD
) -> HeldFit:
    """The best fit under a hypothesis. It is pure, and runs under any transform."""
    restricted, start = hold.imposed(problem, effort.careful)
    found = estimator.solve(restricted, start, effort)
    return HeldFit(
        theta=hold.embedded(problem, found.theta),
        cost=found.cost,
        status=found.status,
        stationary=found.stationary,
        is_answer=found.is_answer(restricted.space),
    )


def conditional_moves(covariance: Array, rows: Array) -> Array:
    """For each of the quantities whose gradients are `rows`: how theta follows a unit move in it.

    That is the conditional mean of a normal law, which is where a held fit should start.
    """
    crossed = rows @ covariance
    scale = xp.sqrt(xp.sum(crossed * rows, 1))[:, None]
    scale = xp.where(scale > 0, scale, 1)
    correlation = crossed @ rows.T / scale / scale.T
    return xp.linalg.pinv(correlation, hermitian=True) @ (crossed / scale) / scale


def unit_moves(covariance: Array) -> Array:
    """`conditional_moves` of each parameter by itself, as rows."""
    return covariance / xp.diag(covariance)[:, None]


def better_start(problem: Problem, followed: Array, stayed: Array) -> Array:
    """A start that `followed` the covariance, unless that left the model's domain or did harm."""
    to_beat = jnp.nan_to_num(problem.cost(stayed), nan=jnp.inf, posinf=jnp.inf)
    return jnp.where(problem.cost(followed) <= to_beat, followed, stayed)
