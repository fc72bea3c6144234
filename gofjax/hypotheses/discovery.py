"""How significant an excess is, and how significant a signal would be expected to look."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.core.formatting import exponential
from gofjax.core.records import record, static
from gofjax.core.report import Report
from gofjax.core.result import Result
from gofjax.core.shell import warns
from gofjax.estimation.result import Fit
from gofjax.hypotheses.calibration import Request
from gofjax.hypotheses.cls import strength
from gofjax.hypotheses.composite import ratio_test
from gofjax.hypotheses.expected import expected_distances
from gofjax.hypotheses.null import holding
from gofjax.hypotheses.ratio_scan import at_least, toy_count
from gofjax.hypotheses.result import TestResult
from gofjax.likelihoods.capabilities.expectation import Expectation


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
        return min(float(self.test.pvalue), 0.5)

    @property
    def method(self) -> str:
        return self.test.method

    def concerns(self) -> list[str]:
        return [*self.test.concerns(), *self.notes]

    def report(self) -> Report:
        pvalue = exponential(min(self.test.log_pvalue, np.log(0.5)), 2)
        facts = {"observed": f"{self.observed:.2f} σ, p = {pvalue}"}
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
    from scipy.special import ndtri, ndtri_exp

    fit, name, floor, value = strength(fit, signal, "A significance")
    request = Request(method, toy_count(fit, n_resamples), Plan.of(key, run, fit))
    test = ratio_test(fit, {name: floor}, request)
    distance = np.nan
    if fit.problem.offers(Expectation):
        truth = holding(fit, {name: value}).theta(fit)
        distance = expected_distances(fit, truth[None], name, np.array([floor]))[0] / fit.scale**2
    formulas = (float(test.statistic) ** 0.5, float(distance) ** 0.5)
    observed, expected = max(-float(ndtri_exp(test.log_pvalue)), 0.0), formulas[1]
    notes: tuple[str, ...] = ()
    if (draws := test.null_distribution) is not None and not np.isnan(distance):
        draws = np.sort(draws[~np.isnan(draws)])
        (beyond,) = at_least(draws, np.array([distance]))
        expected = max(-float(ndtri((1 + beyond) / (1 + len(draws)))), 0.0)
        if not beyond:
            notes = (
                f"No toy is as extreme as the signal would be, so {expected:.2f} σ is a floor.",
            )
    return Discovery(name, value, observed + 0.0, expected + 0.0, formulas, test, notes)
