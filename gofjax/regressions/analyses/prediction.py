"""What a regression predicts: a mean or a quantile with its interval, and a new response."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.distributions.base import numerical
from gofjax.distributions.base.family import Params
from gofjax.distributions.families.positive import Gamma
from gofjax.engine.base.arrays import epsilon, to_host, xp
from gofjax.engine.base.records import Array, Number
from gofjax.engine.base.shell import holds, inspects
from gofjax.engine.compilation import compiled, evaluated
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.separated import is_separated
from gofjax.inference.derived.propagation import band
from gofjax.inference.intervals.linearised import Linearised, linearise
from gofjax.inference.intervals.parameters import why_not_profile
from gofjax.inference.profile.critical import threshold
from gofjax.inference.profile.quantity import Quantity
from gofjax.inputs.arrays import require_level
from gofjax.model.capabilities.scale import fitted_scatter, scatter_of
from gofjax.model.observations import weigh
from gofjax.numerics import tolerances
from gofjax.numerics.special import normal_tails
from gofjax.regressions.families.outcomes import CensoredOutcome, ExponentialOutcome, Outcome
from gofjax.regressions.families.weights import PRECISION
from gofjax.regressions.generalised.model import RegressionModel
from gofjax.regressions.generalised.new_rows import for_table
from gofjax.regressions.generalised.residuals import deviate
from gofjax.results.formatting import percent

# From so many responses a Wald band covers well. More rows than the second take too long to
# profile.
_MANY_SEEN = 300
_MOST_PROFILED = 250
# A profile that starts from an estimate at infinity takes up to seconds for each row.
_MOST_SEPARATED = 6
_AT_AN_EDGE = (
    "The fit is on the edge of its link, where a band from the standard errors does not hold. For "
    'one, pass method="profile".'
)
_RUNS_OFF = (
    "The data are separated, and a row that rests on what runs off has no band here. For one, pass "
    'method="profile", or a table of a few rows.'
)


class Target(NamedTuple):
    """What is predicted: a quantile, the chance of being above a value, or else the mean."""

    quantile: float | None
    above: float | None

    def of(self, outcome: Outcome, inputs: Params) -> Array:
        if self.quantile is not None:
            return _quantile(outcome, inputs, (self.quantile, 1 - self.quantile))
        if self.above is None:
            return outcome.moments(inputs)[0] / outcome.trials(inputs)
        values = jnp.full_like(inputs[outcome.main], self.above)
        return jnp.exp(outcome.family.masked_tails(values, outcome.params(inputs))[1])

    def range(self, outcome: Outcome, inputs: Params) -> tuple[Number, Number]:
        is_chance = outcome.family.has_trials or self.above is not None
        if is_chance:
            return (0.0, 1.0)
        return outcome.family.support(inputs)

    def straightened(self, outcome: Outcome, inputs: Params) -> Array:
        """On a scale that has no ends."""
        value = self.of(outcome, inputs)
        ends = self.range(outcome, inputs)
        if all(map(numerical.is_open, ends)):
            return value
        return numerical.to_line(value, *ends)

    def follows_link(self, outcome: Outcome) -> bool:
        """A mean that is the main parameter, and a quantile that jumps, follow the predictor."""
        if self.quantile is not None or self.above is not None:
            return self.quantile is not None and outcome.family.discrete
        by_mean = outcome.main == "mean" and "zero" not in outcome.fitted
        return by_mean or isinstance(outcome, ExponentialOutcome)

    def described(self, outcome: Outcome) -> str:
        if self.quantile is not None:
            return f"the {percent(self.quantile)} quantile"
        if self.above is not None:
            return f"the chance of a response above {self.above:g}"
        if outcome.family.has_trials:
            return "the chance of success"
        return "the mean"


def predicted(
    fit: Fit, table: Any, level: float, target: Target, dimensions: int, method: str
) -> tuple[dict[str, Array], dict[str, str], tuple[str, ...]]:
    """The columns, facts and notes of a prediction. The band holds in so many `dimensions`."""
    model = fit.problem.sole(RegressionModel).model
    names = fit.problem.data_terms[0].names
    model, lacking = (model, []) if table is None else for_table(model, table)
    outcome = model.outcome
    quantile = target.quantile
    if quantile is not None:
        require_level(quantile, "quantile")
    if None not in target:
        raise ValueError("Give quantile or above, not both.")
    if model.quasi and target != (None, None):
        raise ValueError("A quasi family has a mean and a variance, but no quantiles or tails.")
    if "weights" in lacking and target != (None, None):
        raise ValueError("A row's tails depend on its weight, so x needs the column of weights.")

    def of_inputs(function: Callable[[Params], Array]) -> Callable[[Params], Array]:
        return lambda params: function(model.inputs(names.view(params)))

    def linearised(function: Callable[[Params], Array]) -> Linearised:
        return linearise(fit, Quantity.of(of_inputs(function), fit.space, "the regression"))

    main = line = linearised(lambda inputs: inputs[outcome.main])
    if not (by_link := target.follows_link(outcome)):
        line = linearised(functools.partial(target.straightened, outcome))
    half = threshold(level, dimensions, line.df) ** 0.5 * line.flat_stderr
    params = names.view(fit.params)
    notes: tuple[str, ...] = ()
    steps = xp.stack([line.centre, line.centre - half, line.centre + half]).astype(fit.theta.dtype)
    if fitted_scatter(fit.problem) and not (by_link or fit.traits.robust or dimensions > 1):
        moves = threshold(level, 1, main.df) ** 0.5 * main.flat_stderr
        steps = to_host(_by_mover(model, params, moves, _precisions(fit, level), target=target))
    ends, slope = to_host(_on_own_scale(model, params, steps, target=target))
    low = xp.fmin(ends[1], ends[2])
    high = xp.fmax(ends[1], ends[2])
    how = f"{'simultaneous' if dimensions > 1 else 'pointwise'}, on the scale of the link"
    if method == "profile" or (
        method == "auto" and dimensions == 1 and _needs_profile(fit, model, target)
    ):
        if quantile and outcome.family.discrete:
            raise ValueError("A quantile of counts jumps, so it has no profile.")
        value = of_inputs(functools.partial(target.of, outcome))
        found = band(fit, value, level, method)
        low, high = found.ends.T
        how = found.method
        notes = found.notes
        if model.has_stiff_penalty:
            limits = to_host(_range(model, params, target=target))
            low, high = _up_to_the_limits(low, high, ends[0], limits)
    elif _on_an_edge(fit):
        low = low * np.nan
        high = high * np.nan
        notes = (_AT_AN_EDGE,)
    elif is_separated(fit):
        low, high = (xp.where(line.flat_stderr < np.inf, end, np.nan) for end in (low, high))
        notes = (_RUNS_OFF,)
    with np.errstate(invalid="ignore"):  # where the predictor runs off, that is 0 × ∞
        stderr = xp.abs(slope) * line.flat_stderr * (np.nan if quantile and by_link else 1)
    columns = {"value": ends[0], "stderr": stderr, "low": low, "high": high}
    facts = {"value": target.described(outcome)}
    if "exposure" in lacking:
        facts["value"] += ", at an exposure of 1"
    facts["low, high"] = f"{percent(level)} confidence band, {how}"
    if not (
        model.quasi or "weights" in lacking or (outcome.family.has_trials and model.trials is None)
    ):
        reach, error = _reach(fit, level, main.flat_stderr)
        columns["new_low"], columns["new_high"] = to_host(
            _new_response(model, params, error, reach)
        )
        unit = "number of successes" if outcome.family.has_trials else "response"
        facts["new_low, new_high"] = f"{percent(level)} prediction band for one new {unit}"
        if fit.traits.robust:
            facts["new_low, new_high"] += ", which is not robust"
    if target == (None, None) and holds(xp.isnan(ends[0])):
        notes = (*notes, "The fitted tail is too heavy to have a mean. Ask for quantile=0.5.")
    return columns, facts, notes


def _needs_profile(fit: Fit, model: RegressionModel, target: Target) -> bool:
    """Outside the classical means, a Wald band from a few dozen responses covers about 90%."""
    outcome = model.outcome
    # A quantile of counts jumps, and one of a family that goes by its mean is slow to profile.
    awkward = target.quantile and (model.discrete or outcome.main == "mean")
    if awkward or model.size > _MOST_PROFILED or why_not_profile(fit, 1, False):
        return False
    few = not isinstance(outcome, ExponentialOutcome) and holds(_seen(fit) < _MANY_SEEN)
    if not is_separated(fit):
        return few or _on_an_edge(fit)
    return model.size <= _MOST_SEPARATED


@inspects(otherwise=False)
def _on_an_edge(fit: Fit) -> bool:
    at = fit.problem.sole(RegressionModel, fit.theta)
    return bool(at.model.pressed(at).any())


@compiled
def _range(model: RegressionModel, params: Params, *, target: Target) -> Array:
    return jnp.array([jnp.min(end) for end in target.range(model.outcome, model.inputs(params))])


def _up_to_the_limits(low: Array, high: Array, value: Array, limits: Array) -> tuple[Array, Array]:
    """A value that is on the edge of its range has its interval's end there."""
    gaps = xp.abs(value - limits[:, None]) / (1 + xp.abs(value))
    ends = xp.where(
        gaps < epsilon(value) ** tolerances.ROUGH, limits[:, None], xp.stack([low, high])
    )
    return tuple(xp.clip(ends, *limits).astype(value.dtype))


def _seen(fit: Fit) -> Number:
    """How many responses are not censored."""
    at = fit.problem.sole(RegressionModel)
    if not isinstance(at.model.outcome, CensoredOutcome):
        return fit.n
    return weigh(1.0 * (at.values[1] - at.values[0] < np.inf), at.observed.count).sum()


def _quantile(outcome: Outcome, inputs: Params, tails: tuple[Number, Number]) -> Array:
    below, above = (jnp.zeros_like(inputs[outcome.main]) + tail for tail in tails)
    return outcome.family.masked_inverse(below, above, outcome.params(inputs))


def _precisions(fit: Fit, level: float) -> Array:
    """The multiples of the fitted precision that Pearson's sum gives: its best, and its ends."""
    at = fit.problem.sole(RegressionModel, fit.theta)

    def precisions() -> Array:
        df = jnp.asarray(fit.df, fit.theta.dtype)
        shares = jnp.array([1 - level, 1 + level], df.dtype) / 2
        ends = Gamma().quantile(shares, {"shape": df / 2, "scale": 2.0})
        return jnp.append(df, ends) / at.model.squares(at)

    return evaluated(precisions)


@compiled
def _by_mover(
    model: RegressionModel, params: Params, moves: Array, precisions: Array, *, target: Target
) -> Array:
    """The straightened target and its ends, from those of the predictor and of the scatter.

    The scatter's interval is far from symmetric, which the method of variance estimates recovery
    (Zou and Donner 2008) keeps.
    """
    outcome = model.outcome
    inputs = model.inputs(params)

    def at(side: Array, precision: Array) -> Array:
        moved = {outcome.main: inputs[outcome.main] + side * moves}
        moved[PRECISION] = inputs.get(PRECISION, 1) * precision
        return target.straightened(outcome, inputs | moved)

    sides = jnp.array([0, 0, -1, 1, 0, 0], moves.dtype)
    best = precisions[0]
    factors = jnp.concatenate([jnp.array([1, best, best, best]), precisions[1:]])
    value, centre, *others = jax.vmap(at)(sides, factors)
    gaps = jnp.reshape(jnp.stack(others) - centre, (2, 2, -1))
    down, up = (jnp.linalg.norm(jnp.maximum((s * gaps).max(1), 0), axis=0) for s in (-1, 1))
    return jnp.stack([value, jnp.minimum(centre - down, value), jnp.maximum(centre + up, value)])


@compiled
def _on_own_scale(
    model: RegressionModel, params: Params, steps: Array, *, target: Target
) -> tuple[Array, Array]:
    """Each row of `steps` turned back, and the slope of that at the first."""
    outcome = model.outcome
    inputs = model.inputs(params)
    ends = target.range(outcome, inputs)
    quantile = target.quantile
    by_link = target.follows_link(outcome)

    def back(step: Array) -> Array:
        if by_link and quantile:
            return target.of(outcome, inputs | {outcome.main: step})
        if by_link:
            return outcome.link.inverse(step)
        if all(map(numerical.is_open, ends)):
            return step
        return numerical.from_line(step, *ends)

    if by_link and not quantile and outcome.links[0][1] not in ("identity", "log"):
        # An end that passes the edge of the link's range stops there.
        edge = outcome.links[0][1] in ("inverse", "inverse_squared", "sqrt")
        steps = jnp.where(edge & (steps * steps[0] < 0), 0 * steps[0], steps)
    values, slopes = jax.vmap(lambda step: jax.jvp(back, (step,), (jnp.ones_like(step),)))(steps)
    return values if quantile else jnp.clip(values, *ends), slopes[0]


def _reach(fit: Fit, level: float, stderr: Array) -> tuple[Number, Array]:
    """How many standard deviations a new response may be off, and the predictor's error then.

    A scatter that was fitted is too small and uncertain. This is exact for the normal family.
    """
    at = fit.problem.sole(RegressionModel)
    scatter = scatter_of(fit.problem)
    if not scatter or at.model.discrete:
        return threshold(level, 1, None) ** 0.5, stderr
    seen = _seen(fit)
    df = xp.maximum(seen - fit.rank + len(scatter), 1)
    unbiased = fit.traits.own_df and not fit.traits.robust
    return (threshold(level, 1, df) * seen / df) ** 0.5, stderr * (df / seen) ** (0.5 * unbiased)


@compiled
def _new_response(model: RegressionModel, params: Params, stderr: Array, reach: Number) -> Array:
    """The ends share their `reach` between the predictor and the response, as is likeliest."""
    outcome = model.outcome
    inputs = model.inputs(params)
    eta = inputs[outcome.main]
    if model.discrete:
        mean, variance, *_ = outcome.moments(inputs)
        moved = outcome.moments(inputs | {outcome.main: eta + stderr})[0]
        ratio = (moved - mean) / jnp.sqrt(variance)
    else:
        moved = _quantile(outcome, inputs | {outcome.main: eta + stderr}, (0.5, 0.5))
        ratio = deviate(outcome.family.masked_tails(moved, outcome.params(inputs)))
    angle = jnp.arctan(jnp.nan_to_num(ratio))

    def end(side: Array) -> Array:
        tails = map(jnp.exp, normal_tails(side * reach * jnp.cos(angle)))
        shifted = eta + side * reach * jnp.sin(angle) * stderr
        found = _quantile(outcome, inputs | {outcome.main: shifted}, tuple(tails))  # type: ignore[arg-type]
        low, high = outcome.family.support(inputs)
        usable = jnp.isfinite(outcome.params(inputs | {outcome.main: shifted})[outcome.main])
        return jnp.where(usable & jnp.isfinite(stderr), found, jnp.where(side < 0, low, high))

    return jax.vmap(end)(jnp.array([-1, 1], eta.dtype)).astype(eta.dtype)
