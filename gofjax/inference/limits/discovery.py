"""How significant an excess is, and how significant a signal would be expected to look."""

import math
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.engine.base.records import record, static
from gofjax.engine.base.shell import warns
from gofjax.fitting.core.result import Fit
from gofjax.inference.calibration.policy import Request
from gofjax.inference.calibration.result import TestResult
from gofjax.inference.limits.cls import strength
from gofjax.inference.limits.cls_tails import at_least
from gofjax.inference.limits.expected import expected_distances
from gofjax.inference.limits.ratio_scan import toy_count
from gofjax.inference.profile.null import holding
from gofjax.inference.testing.parameters.tests import ratio_test
from gofjax.inputs.arrays import join
from gofjax.model.capabilities.expectation import Expectation
from gofjax.results.report import Report
from gofjax.results.result import Result

# Past the toys, the formulas are corrected by how they do at the statistic that this many reach.
_TOYS_IN_TAIL = 20


@record
class Discovery(Result):
    """Significances in σ against background alone: `observed`, and `expected` of the signal.

    A deficit counts as 0 σ, with a `pvalue` of one half. `test` is the likelihood-ratio test.
    """

    name: str = static()
    value: float
    observed: float
    expected: float
    # What the formulas give for those two.
    asymptotic: tuple[float, float]
    test: TestResult
    notes: tuple[str, ...] = static(default=())

    figures = "name value observed pvalue expected asymptotic method"

    @property
    def pvalue(self) -> float:
        return math.erfc(self.observed / math.sqrt(2)) / 2

    @property
    def method(self) -> str:
        return self.test.method

    def concerns(self) -> list[str]:
        return [*self.test.concerns(), *self.notes]

    def report(self) -> Report:
        facts = {"observed": f"{self.observed:.2f} σ, p = {self.pvalue:.2g}"}
        if not np.isnan(self.expected):
            facts["expected"] = f"{self.expected:.2f} σ if {self.name} = {self.value:g}"
        facts["calibration"] = self.method
        if self.test.n_failed is not None:
            facts["formulas"] = "would give {:.2f} σ observed, and {:.2f} σ expected".format(
                *self.asymptotic
            )
        return Report(f"Significance of an excess in {self.name}", [], facts, self.concerns())


@warns
def discovery(
    fit: Fit,
    signal: Mapping[str, float] | float = 1.0,
    *,
    method: str = "auto",
    n_resamples: int | None = None,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> Discovery:
    """The significance of an excess, and that expected of a `signal` given as for `gj.cls`.

    The first is from `gj.lr_test`. The second is that of the signal's Asimov data, with the other
    parameters as they fit the real data at that strength.
    """
    from scipy.special import ndtri_exp

    fit, name, floor, value = strength(fit, signal, "A significance")
    request = Request(method, toy_count(fit, n_resamples), Plan.of(key, run, fit))
    test = ratio_test(fit, {name: floor}, request)
    distance = np.nan
    if fit.problem.offers(Expectation):
        truth = holding(fit, {name: value}).theta(fit)
        distance = expected_distances(fit, truth[None], name, np.array([floor]))[0] / fit.scale**2
    formulas = (float(test.statistic) ** 0.5, float(distance) ** 0.5)
    if test.null_distribution is None:
        observed = max(-float(ndtri_exp(test.log_pvalue)), 0.0) + 0.0
        return Discovery(name, value, observed, formulas[1], formulas, test)
    draws = np.sort(test.null_distribution[~np.isnan(test.null_distribution)])
    (observed, floor), (expected, other) = (_by_toys(draws, root**2) for root in formulas)
    past = [word for word, own in (("observed", floor), ("expected", other)) if own]
    note = (
        f"No toy is as extreme as the {join(past)} excess, so they prove only "
        f"{floor or other:.2f} σ. The rest is by the formulas, less what those overstate where "
        "the toys end."
    )
    return Discovery(name, value, observed, expected, formulas, test, ((note,) if past else ()))


def _by_toys(draws: np.ndarray, statistic: float) -> tuple[float, float]:
    """The significance; and if it lies past all the sorted toys, the most that they can show."""
    from scipy.special import ndtri

    def sigmas(statistic: float) -> float:
        (reached,) = at_least(draws, np.array([statistic]))
        return max(-float(ndtri((1 + reached) / (1 + len(draws)))), 0.0) + 0.0

    if np.isnan(statistic):
        return np.nan, 0.0
    if at_least(draws, np.array([statistic]))[0]:
        return sigmas(statistic), 0.0
    furthest = draws[-min(_TOYS_IN_TAIL, len(draws))]
    overstated = max(furthest**0.5 - sigmas(furthest), 0)
    return max(sigmas(statistic), float(statistic**0.5 - overstated)), sigmas(statistic)
