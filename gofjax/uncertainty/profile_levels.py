"""The Δχ² at which a profile interval ends, where the table's own would not cover."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan, RunOptions, for_step
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Outcome
from gofjax.engine.base.arrays import to_host, xp
from gofjax.engine.base.records import Array, record
from gofjax.engine.base.shell import holds, inspects
from gofjax.engine.compilation import compiled
from gofjax.estimation import bartlett
from gofjax.estimation.asymptotics import Asymptotics
from gofjax.estimation.job import FitJob
from gofjax.estimation.refit import Refit
from gofjax.estimation.result import Fit
from gofjax.likelihoods.capabilities.drawing import Drawing, redrawn
from gofjax.likelihoods.capabilities.residuals import Residuals
from gofjax.likelihoods.capabilities.scale import FittedScatter, fitted_scatter
from gofjax.likelihoods.capabilities.support import confined, edge_parameters
from gofjax.likelihoods.model import Point
from gofjax.likelihoods.observations import weigh
from gofjax.likelihoods.problem import Problem, total
from gofjax.numerics.jacobians import jacobian
from gofjax.solvers.solution import Effort
from gofjax.uncertainty.critical import threshold
from gofjax.uncertainty.derived_profile import drawn_to
from gofjax.uncertainty.quantity import Quantity

# A ratio whose mean is too high by this share covers 93% for 95%. Toys are asked for beyond that,
# and heeded beyond the second, so that the interval is the usual one wherever that will do.
_DOUBTED = 1 / 6 + 1e-9
_HEEDED = 0.12
# As many toys as these products of fits, rows and squared parameters allow.
_TOYS = (400, 1000)
_WORK = 2e9
# The spring that draws a quantity to its true value gives way by this many standard errors. A
# stiffer one would make a narrow valley, which is slow to follow.
_SLACK = 0.3
_QUICK = Effort(careful=False, tolerance=3e-2, iterations=60)


class Levels(NamedTuple):
    """For each quantity: its Δχ², and the name of the method that makes. Then what to say of it."""

    values: Array
    methods: tuple[str, ...]
    facts: tuple[tuple[str, str], ...] = ()


class Calibrated(NamedTuple):
    """The quantities as `entries` of one function, with their standard errors."""

    quantity: Quantity
    entries: Array
    stderr: Array


def levels_for(
    fit: Fit, level: float, gradients: Array, calibrated: Calibrated | None, run: RunOptions
) -> Levels:
    """For quantities with these gradients; with `calibrated`, the default's and not the table's."""
    usual = threshold(level, 1, fit.error_df)
    # Where the likelihood falls away exponentially, twice its log ratio is χ² on 2 degrees.
    sides = _edge_sides(fit.problem, fit.theta) if edge_parameters(fit.problem) else np.zeros(1)
    irregular = sides != 0
    stopped = fit.flat_at_bound | ~fit.success
    if calibrated and not fit.problem.offers(Residuals) and not holds(~stopped.any()):
        irregular = irregular | stopped & _certain(fit.problem, fit.theta)
    # One with no slope at all, as a share that has rounded to 1, may depend on any parameter.
    depends = (gradients != 0) | ~xp.any(gradients != 0, 1, keepdims=True)
    exponential = xp.any(depends & irregular, 1)
    steep = usual
    if not holds(~exponential.any()):
        # Two edges whose errors add, as in the width of a support, have 2 degrees each.
        adding = xp.maximum(*((sign * sides * gradients > 0).sum(1) for sign in (1, -1))) > 1
        steep = xp.where(adding, threshold(level, 4, None), threshold(level, 2, None))
        if calibrated:  # each other parameter takes up one of the gaps between the values
            gaps = fit.n / xp.maximum(fit.n - fit.space.size + 1, 1)
            steep *= xp.where(xp.any(gradients * sides != 0, 1), gaps, 1)
    values = xp.where(exponential, steep, usual)
    if calibrated and fit.traits.own_df and (scatter := fitted_scatter(fit.problem)):
        # This is the ratio at which t is crossed, for a normal family's mean.
        exact = ~xp.any(gradients[:, np.isin(fit.names, scatter)] != 0, 1)
        df = fit.errors.df.min()
        values = xp.where(exact, fit.n * xp.log1p(threshold(level, 1, df) / df), values)
        calibrated = calibrated._replace(stderr=xp.where(exact, 0, calibrated.stderr))
    facts = []
    if holds(exponential.any()):
        facts.append(("threshold", "raised where the likelihood falls exponentially"))
    if not fit.problem.offers(Drawing):
        facts.append(("calibration", "χ² table, unchecked, since the model cannot be simulated"))
    factors = calibrated and _bartlett(fit, gradients, calibrated, for_step(run))
    if factors is None:
        return Levels(values, ("profile",), tuple(facts))
    if not len(factors):
        doubt = "χ² table, unchecked: each parameter has little information, and toys are too dear"
        return Levels(values, ("profile",), (*facts, ("calibration", doubt)))
    factors = np.where(exponential | (factors < 1 + _HEEDED), 1, factors)
    if (factors > 1).any():
        how = f"Δχ² raised by up to {factors.max():.2f} times for a small sample (Bartlett)"
        facts.append(("calibration", how))
    methods = tuple("calibrated profile" if factor > 1 else "profile" for factor in factors)
    return Levels(values * factors, methods, tuple(facts))


@compiled
def _edge_sides(problem: Problem, theta: Array) -> Array:
    """1 for a parameter that the data keep from being lower, -1 from being higher, or else 0."""
    lower, upper = confined(problem).space.box
    return ((theta <= lower) * 1 - (theta >= upper)) * ~problem.space.on_bound(theta)


@compiled
def _certain(problem: Problem, theta: Array) -> Array:
    """The parameters whose data are the only outcome that the estimate allows, as no events are.

    The likelihood ratio is then the chance of those data, and so is itself their p-value.
    """

    def own(at: Point) -> Array:
        def terms(theta: Array) -> Array:
            logs = at.model.log_prob(at.space.unpack(theta), at.values)
            return weigh(logs, at.observed.factor)

        logs, slopes = jacobian(terms, at.theta, reverse=False)
        bearing = jnp.where(slopes != 0, logs, 0).sum(1)
        return jnp.stack([jnp.abs(bearing), jnp.abs(logs.sum()) * slopes.any(1)])

    return jnp.min(total(map(own, problem.at(theta))), 0) < 1e-4


@inspects(otherwise=None)
def _bartlett(fit: Fit, gradients: Array, of: Calibrated, run: RunOptions) -> Array | None:
    """The mean of each ratio statistic. None if it need not be known; empty if too dear."""
    problem = fit.problem
    by_t = problem.offers(Residuals) and not problem.offers(FittedScatter)
    if by_t or edge_parameters(problem) or not fit.success:
        return None
    if not problem.offers(Drawing) or (law := Asymptotics.at(problem, fit.theta)) is None:
        return None
    usable = (of.stderr > 0) & (of.stderr < np.inf) & ~gradients[:, fit.flat_at_bound].any(1)
    doubted = np.flatnonzero(usable)  # since what calls for toys in one is seldom absent in another
    if not any(law.excess(gradients[i, None]) > _DOUBTED for i in doubted):
        return None
    factors = np.ones(len(gradients))
    if bartlett.applies(problem):
        factors[doubted] += bartlett.excesses(problem, fit.theta, list(gradients[doubted, None]))
        if np.abs(factors - 1).max() < bartlett.MOST_TRUSTED:
            return factors
    count = min(int(_WORK / ((len(doubted) + 1) * problem.units * fit.space.size**2)), _TOYS[1])
    if count < _TOYS[0]:
        return np.zeros(0)
    slack = (_SLACK * of.stderr[doubted]).astype(fit.theta.dtype)
    job = _Ratios(Refit.of(fit).for_simulation(), of.quantity, of.entries[doubted], slack)
    ratios, ok = to_host(replicate(job, count, Plan.of(None, run, problem), "toys"))
    factors[doubted] = ratios[ok].mean(0) if ok.any() else 1
    return factors


@record
class _Ratios(FitJob):
    """The likelihood ratio at each quantity's true value, on data drawn from the fit."""

    refit: Refit
    quantity: Quantity
    entries: Array
    slack: Array

    def run(self, key: Array, index: Array, careful: bool) -> Outcome:
        truth = self.refit.theta
        problem = redrawn(self.refit.problem, key, truth)
        values = self.quantity(truth)

        effort = Effort.for_replicate(True, 1.0) if careful else _QUICK

        def held(entry: Array, slack: Array) -> tuple[Array, Array, Array]:
            drawn = drawn_to(problem, self.quantity, entry, values[entry], slack)
            found = self.refit.estimator.solve(drawn, truth, effort)
            stretch = ((self.quantity(found.theta)[entry] - values[entry]) / slack) ** 2
            return 2 * found.cost - stretch, stretch, found.is_answer(drawn.space)

        # The last spring is slack, so that one solver makes the free fit too.
        slack = jnp.append(self.slack, jnp.inf)
        costs, stretch, ok = jax.vmap(held)(jnp.append(self.entries, 0), slack)
        rise = jnp.maximum(costs[:-1] - costs[-1], 0)
        # The root of the ratio is nearly straight over the rest of the way to the true value.
        return (rise + stretch[:-1]) ** 2 / jnp.maximum(rise, stretch[:-1] / 4 + 1e-30), jnp.all(ok)
