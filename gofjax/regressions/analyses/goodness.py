"""The default test of a regression's fit: the largest of its departures, calibrated together.

The toys put the departures on one scale, so that each has an equal share of the level. A stated
number of them gets its scale from a pilot run, which is the same for every range and key.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan, RunOptions, for_step
from gofjax.batch.replicate import replicate
from gofjax.distributions.families.real_line import normal_quantile
from gofjax.engine.base.arrays import to_host, xp
from gofjax.engine.base.records import Array, record
from gofjax.engine.base.shell import holds
from gofjax.engine.compilation import compiled, evaluated
from gofjax.fitting.core.refit import Refit
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.toys import toys_from_fit
from gofjax.inference.calibration.far_tails import ExponentialTail
from gofjax.inference.calibration.laws import from_table
from gofjax.inference.calibration.policy import Request, choose_route
from gofjax.inference.calibration.result import Aspects, Calibration, TestResult
from gofjax.inference.calibration.sequential import settled_toys
from gofjax.inference.calibration.simulation import (
    from_draws,
    in_full,
    stops_early,
    tie_margin,
    with_source,
)
from gofjax.model.capabilities.drawing import Drawing
from gofjax.model.capabilities.expectation import Expectation
from gofjax.model.capabilities.tabulation import cells_at
from gofjax.model.observations import weigh
from gofjax.model.problem import Problem
from gofjax.numerics.tails import chi2_log_sf, f_log_sf
from gofjax.regressions.analyses.departures import SIGNED, Departures, Scores
from gofjax.regressions.families.outcomes import CensoredOutcome
from gofjax.regressions.generalised.model import RegressionModel

# Toys that put the departures on one scale, with 15 in each tail.
_PILOT = 600
# The pilot's 5% points become this, and are taken to be at least the second from its middle.
_FIVE_PERCENT = 1.96
_NEAREST = 0.25
# The table holds with so many events, and the second for each squared parameter.
_MANY_EVENTS = 5000
_EVENTS_EACH = 10
NOTHING_TO_TEST = (
    "The model can match every distinct row of covariates, and its family allows no other "
    "departure, so there is nothing to test."
)
_TITLE = "Test of the regression's fit"


def regression_test(fit: Fit, request: Request, run: RunOptions) -> TestResult:
    at = fit.problem.sole(RegressionModel, fit.theta)
    if at.model.why_no_distribution and not at.model.quasi:
        raise ValueError(at.model.why_no_distribution)
    departures = Departures.of(at)
    scores = to_host(compiled(Departures.__call__)(departures, fit.problem, fit.theta))
    if holds(fit.df <= 0) or (not departures.signed and holds((scores.df == 0).all())):
        raise ValueError(NOTHING_TO_TEST)
    objection = None if _is_large(fit) else "the sample is not very large"
    route = choose_route(request.method, objection, fit.problem.offers(Drawing))
    if route.simulate:
        fit.problem.each(Drawing)
        return _simulated(fit, departures, scores, request, run, route.why)

    sizes = _by_table(fit, scores)
    count = len(scores.bends) + len(scores.signed)
    aspects = _aspects(
        fit,
        departures,
        scores,
        _grouped(departures, sizes[: len(scores.bends)], sizes[len(scores.bends) :]),
        count,
    )
    value = aspects.sizes.max()
    calibration = from_table(
        aspects.log_bound(value), f"asymptotic, with Bonferroni's bound, {route.why}"
    )
    return TestResult(value, None, calibration, _TITLE, reference="", aspects=aspects)


def _simulated(
    fit: Fit, departures: Departures, scores: Scores, request: Request, run: RunOptions, why: str
) -> TestResult:
    refit = Refit.of(fit).for_simulation().with_fixed_curvature()
    if refit.problem.units != fit.problem.units:
        departures = Departures.of(refit.problem.sole(RegressionModel))
    job = toys_from_fit(refit, _Grouped(departures))
    observed = _grouped(departures, scores.bends, scores.signed)
    if stops_early(request, job, observed):

        def scaled_by(toys: Array) -> _Largest:
            """The data count as one more toy, so that they are exchangeable with the others."""
            return _Largest.of(np.vstack([observed, toys]), departures)

        def judged(toys: Array) -> Calibration:
            largest = scaled_by(toys)
            value = largest(observed)
            return from_draws(
                value, np.asarray(largest(toys)), tie_margin(value), why, ExponentialTail()
            )

        toys = settled_toys(job, request, judged)
        largest = scaled_by(toys)
        calibration = with_source(judged(toys), job, request.plan)
    else:
        pilot, ok = replicate(job, _PILOT, Plan.of(0, for_step(run, "pilot")).part(1), "pilot toys")
        largest = _Largest.of(xp.where(ok[:, None], pilot, np.nan), departures)
        value = largest(observed)
        calibration = in_full(job, value, request, why, tie_margin(value), reduce=largest)
    aspects = _aspects(fit, departures, scores, largest.sizes(observed), None)
    return TestResult(largest(observed), None, calibration, _TITLE, reference="", aspects=aspects)


@record
class _Largest:
    """The largest of some departures, given each one's middle and its 5% points."""

    low: Array
    middle: Array
    high: Array

    @staticmethod
    def of(toys: Array, departures: Departures) -> "_Largest":
        """From a row of departures for each toy, which is NaN if it failed."""
        low, middle, one_sided, high = xp.nanquantile(toys, np.array([0.025, 0.5, 0.95, 0.975]), 0)
        signed = np.arange(toys.shape[1]) >= toys.shape[1] - len(departures.signed)
        return _Largest(low, xp.where(signed, middle, 0), xp.where(signed, high, one_sided))

    def __call__(self, values: Array) -> Array:
        return xp.abs(self.sizes(values)).max(-1)

    def sizes(self, values: Array) -> Array:
        """As normal deviates, roughly."""
        gaps = values - self.middle
        reach = xp.where(gaps < 0, self.middle - self.low, self.high - self.middle)
        return (_FIVE_PERCENT * gaps / xp.maximum(reach, _NEAREST)).astype(values.dtype)


def _grouped(departures: Departures, bends: Array, signed: Array) -> Array:
    """The link, the most curved covariate, and the others."""
    first = int(departures.link)
    curve = [bends[first:].max(keepdims=True)] if departures.curved else []
    return xp.concatenate([bends[:first], *curve, signed])


def _by_table(fit: Fit, scores: Scores) -> Array:
    """Each score as the normal deviate with its two-sided p-value."""
    df = xp.maximum(scores.df, 1)
    log_p = chi2_log_sf(scores.bends**2, df)
    if fit.traits.estimates_scale:
        rest = xp.maximum(fit.chi2 - scores.bends**2, fit.chi2 / 100)
        log_p = f_log_sf(scores.bends**2 / df / (rest / (fit.df - df)), df, fit.df - df)
    tail = xp.exp(xp.maximum(log_p, np.log(np.finfo(fit.theta.dtype).tiny) + 1)) / 2
    return xp.concatenate([evaluated(lambda: normal_quantile(1 - tail, tail)), scores.signed])


def _aspects(
    fit: Fit, departures: Departures, scores: Scores, sizes: Array, tables: int | None
) -> Aspects:
    first = int(departures.link)
    labels = ["link"] * first
    meanings: list[tuple[str, ...]] = [("a wrong link",)] * first
    which = [xp.zeros(first, int)]
    if departures.curved:
        also = "" if first else ", or a wrong link"
        labels.append("curve")
        meanings.append(tuple(f"a missing curve in {name}{also}" for name in departures.curved))
        which.append(xp.argmax(scores.bends[first:])[None])
    bends = len(labels)
    labels = labels + list(departures.signed)
    meanings = meanings + [SIGNED[k] for k in departures.signed]
    which.append(1 * (sizes[bends:] > 0))
    kept = xp.ones(len(labels))
    if "zeros" in labels and fit.problem.offers(Expectation) and bends:
        # Overdispersion and a bend swell each other, so each is judged after the other.
        cells = compiled(cells_at)(fit.problem, fit.theta)
        assert cells is not None
        total = xp.minimum(fit.chi2, cells.contributions("deviance").sum())
        left = xp.maximum(total - scores.bends.max() ** 2, fit.df)
        share = xp.where(total > fit.df, (left - fit.df) / xp.maximum(total - fit.df, 1e-9), 1)
        kept = xp.where(np.arange(len(labels)) < bends, (fit.df / left) ** 0.5, share)
    if "tails" in labels:  # a skewed law has kurtosis of its own, about 1.8 times skewness squared
        skewness, kurtosis = scores.signed[-2:] * (np.array([6, 24]) / fit.n) ** 0.5
        explained = xp.minimum(1.8 * skewness**2 / xp.maximum(kurtosis, 1e-9), 1) * (kurtosis > 0)
        kept = xp.where(np.array(labels) == "tails", 1 - explained, kept)
    sizes = xp.abs(sizes)
    return Aspects(
        sizes, sizes * kept, xp.concatenate(which), tuple(labels), tuple(meanings), tables
    )


def _is_large(fit: Fit) -> bool:
    events = to_host(_events(fit.problem, fit.theta))
    return holds((events >= _MANY_EVENTS) & (events >= _EVENTS_EACH * fit.rank**2))


@compiled
def _events(problem: Problem, theta: Array) -> Array:
    """A row counts once at most, since the dispersion is seen between rows."""
    at = problem.sole(RegressionModel, theta)
    each: Any = jnp.ones(at.units, theta.dtype)
    if isinstance(at.model.outcome, CensoredOutcome):
        each = each * (at.values[1] - at.values[0] < jnp.inf)
    elif at.model.discrete:
        each = jnp.fmin(at.model.outcome.moments(at.model.inputs_at(at))[1], 1)
    return jnp.sum(weigh(each, at.observed.count))


@record
class _Grouped:
    """A fitted toy's departures, as `_grouped` arranges them."""

    departures: Departures

    def __call__(self, problem: Problem, theta: Array) -> Array:
        scores = self.departures(problem, theta)
        return _grouped(self.departures, scores.bends, scores.signed)
