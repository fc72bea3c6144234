"""Tests between two fully specified models."""

import dataclasses
from collections.abc import Callable
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.records import Array, PyTree, record, static
from gofjax.engine.base.shell import require_direct
from gofjax.engine.compilation import compiled
from gofjax.engine.snapshots.program import Program, trace
from gofjax.fitting.core.requirements import require_usable
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.toys import Toys, ToyStatistic
from gofjax.inputs.arrays import as_count, as_floats, refuse_rows, require_level
from gofjax.model.capabilities.drawing import (
    Drawing,
    data_for_statistic,
    draws_whole_numbers,
    for_simulation,
)
from gofjax.model.problem import Problem
from gofjax.results.formatting import number
from gofjax.results.report import Report
from gofjax.results.result import Result

# Discrete data are enumerated exactly while the statistic takes no more values than this.
_MOST_VALUES = 200_000
_NEGLIGIBLE = 1e-17
# The most entries in a table of log-probabilities, and in one step of the convolution.
_MOST_TABULATED = 50 * _MOST_VALUES
_MOST_PRODUCTS = 20 * _MOST_VALUES
# A table is whole if it leaves out less than this much probability.
_LEFT_OUT = 1e-12


@record
class ErrorCurve(Result):
    """The errors of rejecting when a statistic exceeds each of `cuts`, which descend.

    `alpha` is the chance of rejecting a true null, and `beta` of keeping a false one. For two
    classes of events they are the loss and the contamination. `counts` is None if they are exact.
    """

    cuts: Array
    alpha: Array
    beta: Array
    counts: tuple[int, int] | None
    name: str = static()

    def at(self, alpha: float = 0.05) -> "Decision":
        """The test of exactly this size, randomised where the statistic equals its cut."""
        require_level(alpha, "alpha")
        i = np.searchsorted(self.alpha, alpha, side="right") - 1
        chance = (alpha - self.alpha[i]) / (self.alpha[i + 1] - self.alpha[i])
        beta = self._beta(alpha)
        error = 0.0
        if self.counts is not None:
            wobble = np.sqrt(alpha * (1 - alpha) / self.counts[0])
            from_cut = (self._beta(alpha - 2 * wobble) - self._beta(alpha + 2 * wobble)) / 4
            error = np.hypot(from_cut, np.sqrt(beta * (1 - beta) / self.counts[1]))
        return Decision(float(self.cuts[i]), float(chance), alpha, beta, float(error), self)

    def impurity(self, null_share: float) -> Array:
        """For each cut, the share of kept events that are of the other class."""
        wrong = (1 - null_share) * self.beta
        with np.errstate(invalid="ignore"):
            return wrong / (wrong + null_share * (1 - self.alpha))

    def exported(self) -> dict[str, Any]:
        every = np.unique(np.linspace(0, len(self.cuts) - 1, 1000).round().astype(int))
        return {"method": self.method} | {k: v[every] for k, v in self._columns().items()}

    def _columns(self) -> dict[str, Any]:
        return {"cut": self.cuts, "alpha": self.alpha, "beta": self.beta}

    def report(self) -> Report:
        facts = {
            f"α = {a:g}": f"β = {number(self._beta(a))}" for a in (0.001, 0.01, 0.05, 0.1, 0.2)
        }
        return Report(f"α-β curve of {self.name}", [], facts | {"method": self.method})

    @property
    def method(self) -> str:
        if self.counts is None:
            return "exact enumeration"
        return f"{self.counts[0]:,} and {self.counts[1]:,} draws"

    def _beta(self, alpha: float) -> float:
        return float(np.interp(alpha, self.alpha, self.beta))


@record
class Decision(Result):
    """Reject above `critical`, and with probability `chance` at it."""

    critical: float
    chance: float
    alpha: float
    beta: float
    power_error: float
    curve: ErrorCurve

    figures = "critical chance alpha beta power power_error"

    @property
    def power(self) -> float:
        return 1 - self.beta

    def report(self) -> Report:
        rule = f"reject if it exceeds {number(self.critical, 6)}"
        i = np.flatnonzero(self.curve.cuts == self.critical)[0]
        if (
            self.curve.counts is None
            or round(np.diff(self.curve.alpha)[i] * self.curve.counts[0]) > 1
        ):
            rule += f", and with probability {number(self.chance)} if it equals that"
        power = number(self.power) + (
            f" ± {number(self.power_error, 2)}" if self.power_error else ""
        )
        facts = {"rule": rule, "size α": f"{self.alpha:g}", "β": number(self.beta), "power": power}
        return Report(f"Test by {self.curve.name}", [], facts | {"method": self.curve.method})


def neyman_pearson(
    null: Fit,
    alternative: Fit,
    alpha: float = 0.05,
    *,
    n_resamples: int = 200_000,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> Decision:
    """The most powerful test between two models from `gj.assume`, by the log likelihood ratio."""
    return error_curve(null, alternative, n_resamples=n_resamples, key=key, **run).at(alpha)


def error_curve(
    null: Fit,
    alternative: Fit,
    statistic: Callable[[PyTree], Array] | None = None,
    *,
    n_resamples: int = 200_000,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> ErrorCurve:
    """The α-β curve of `statistic(data)`, large values of which speak for the alternative.

    With no statistic it is that of the log likelihood ratio, which no other can beat.
    """
    plan = Plan.of(key, run, (null, alternative))
    count = as_count("n_resamples", n_resamples, 100)
    fits = (null, alternative)
    require_direct("An α-β curve")
    require_usable(null, "null")
    require_usable(alternative, "alternative")
    problems = [
        for_simulation(fit.problem.within(fit.space.at(fit.theta)), fit.theta, True) for fit in fits
    ]
    fixed = ([at.values for at in p.each(Drawing) if not at.model.random_size] for p in problems)
    shapes = [list(map(np.shape, jax.tree.leaves(values))) for values in fixed]
    if null.problem.units != alternative.problem.units and shapes[0] != shapes[1]:
        raise ValueError(
            f"The two models must describe data of one shape; got {shapes[0]} and {shapes[1]}."
        )
    name = getattr(statistic, "__name__", "<lambda>").replace("<lambda>", "a statistic")
    if statistic is None:
        name = "the log likelihood ratio"
    countable = statistic is None and all(map(draws_whole_numbers, problems))
    if countable and (exact := _enumerate(*problems)):
        return _curve(exact[0], exact[1], exact[2], None, name)
    program = statistic and trace(
        statistic, data_for_statistic(problems[0]), name="statistic", parameters=0
    )
    measured = _Statistic(problems[0], problems[1], program)
    jobs = [Toys(problem, problem.space.start, measured) for problem in problems]
    values = [replicate(job, count, plan.part(i))[0] for i, job in enumerate(jobs)]
    return dataclasses.replace(separation(*values), name=name)


def separation(null_scores: Any, alternative_scores: Any) -> ErrorCurve:
    """Loss against contamination from the scores of two classes, keeping events that score low."""
    given = {"null_scores": null_scores, "alternative_scores": alternative_scores}
    first, second = (
        as_floats(name, scores, np.float64).reshape(-1) for name, scores in given.items()
    )
    for name, scores in zip(given, (first, second), strict=True):
        refuse_rows(np.isnan(scores), f"{name} is NaN", "Every event needs a score.")
    counts = (len(first), len(second))
    in_first = np.arange(sum(counts)) < counts[0]
    return _curve(
        np.append(first, second), in_first / counts[0], ~in_first / counts[1], counts, "the scores"
    )


def _curve(
    values: Array, null: Array, other: Array, counts: tuple[int, int] | None, name: str
) -> ErrorCurve:
    values, null, other = (column[::-1] for column in _merge(values, null, other))
    alpha, power = (np.append(0, np.cumsum(mass)) / mass.sum() for mass in (null, other))
    return ErrorCurve(np.append(values, -np.inf), alpha, 1 - power, counts, name)


def _merge(values: Array, *masses: Array) -> tuple[Array, ...]:
    """Sort, and add up the masses of values that are equal but for rounding."""
    order = np.argsort(values)
    values = values[order]
    with np.errstate(invalid="ignore"):
        margin = 1e-11 * np.median(np.abs(np.nan_to_num(values, posinf=0, neginf=0)))
        firsts = np.flatnonzero(np.append(True, np.diff(values) > margin))
    return values[firsts], *(np.add.reduceat(mass[order], firsts) for mass in masses)


def _enumerate(null: Problem, alternative: Problem) -> tuple[Array, ...] | None:
    """The exact law of the log ratio, by convolving those of independent whole-number units."""
    for reach in (64, 1024, 16_384):
        if reach * null.units > _MOST_TABULATED:
            return None
        logs = np.array(
            [_tabulate(problem, np.arange(float(reach))) for problem in (null, alternative)]
        )
        if np.all(np.exp(logs).sum(1) > 1 - _LEFT_OUT):
            break
    else:
        return None
    law: tuple[Array, ...] = (np.zeros(1), np.ones(1), np.ones(1))
    for unit in np.moveaxis(logs, 2, 0):
        first, second = unit[:, np.exp(unit).max(0) > _NEGLIGIBLE]
        if len(law[0]) * len(first) > _MOST_PRODUCTS:
            return None
        with np.errstate(invalid="ignore"):
            masses = [
                np.outer(law[i + 1], np.exp(own)).ravel() for i, own in enumerate((first, second))
            ]
            kept = np.maximum(*masses) > _NEGLIGIBLE
            law = _merge(
                np.add.outer(law[0], second - first).ravel()[kept], *(mass[kept] for mass in masses)
            )
        if len(law[0]) > _MOST_VALUES:
            return None
    return law


@compiled
def _tabulate(problem: Problem, values: Array) -> Array:
    (at,) = problem.at()
    return jax.vmap(lambda k: at.model.log_prob(at.params, jnp.full_like(at.values, k)))(values)


@record
class _Statistic(ToyStatistic):
    """A user's function of the data, or with none the log likelihood ratio."""

    null: Problem
    alternative: Problem
    function: Program | None

    retries = False

    def __call__(self, problem: Problem, careful: bool) -> Replicate:
        if self.function is not None:
            return self.function(problem.data).reshape(()), jnp.ones((), bool)
        both = (model.with_data_of(problem) for model in (self.null, self.alternative))
        null, other = (model.log_likelihood(model.space.start) for model in both)
        return other - null, jnp.ones((), bool)
