"""Whether one strength of a signal is excluded, by CLs."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.core.formatting import number, rounded_like
from gofjax.core.records import Array, record, replace, static
from gofjax.core.report import Report
from gofjax.core.result import Result
from gofjax.core.shell import warns
from gofjax.estimation.interest import as_signal, of_interest, position
from gofjax.estimation.result import Fit
from gofjax.hypotheses.limits import bands_text
from gofjax.hypotheses.ratio_scan import (
    SIGMAS,
    RatioScan,
    Tested,
    at_least,
    log_tails,
    relative_error,
    typical,
)
from gofjax.likelihoods.capabilities.expectation import Expectation

# With fewer background toys as extreme as the data, their ratio is too rough to quote.
_FEW_TOYS = 20


@record
class CLs(Result):
    """`observed` is `clsb` over `clb`: the chance of so little signal, with it and without.

    `expected` maps -2 to 2 σ to what background alone would give. `statistic` is q̃, and `toys` has
    its values with the signal and without.
    """

    name: str = static()
    value: float
    observed: float
    expected: dict[int, float]
    clsb: float
    clb: float
    statistic: float
    method: str = static()
    notes: tuple[str, ...] = static()
    # The Monte Carlo error of `observed`; and if it is from toys, what the formulas would give.
    error: float = 0.0
    asymptotic: float | None = None
    toys: tuple[Array, Array] | None = None

    figures = "name value observed error expected clsb clb statistic asymptotic method"

    def concerns(self) -> list[str]:
        return list(self.notes)

    def _columns(self) -> dict[str, Any]:
        return super()._columns() | {band_name(k): [v] for k, v in self.expected.items()}

    def report(self) -> Report:
        seen = number(self.observed)
        if self.error:
            seen = f"{rounded_like(self.observed, self.error)} (Monte Carlo error {self.error:.1g})"
        facts = {
            "observed": f"{seen}, so {'' if self.observed < 0.05 else 'not '}excluded at 95%",
            "expected": bands_text(self.expected),
            "from": f"CLs+b {number(self.clsb, 3)} over CLb {number(self.clb, 3)}, "
            f"at q = {number(self.statistic)}",
            "calibration": self.method,
        }
        if self.asymptotic is not None:
            facts["formulas"] = f"would give {number(self.asymptotic, 3)}"
        return Report(f"CLs of {self.name} = {self.value:g}", [], facts, self.concerns())


def band_name(sigmas: int) -> str:
    return f"expected{sigmas:+d}" if sigmas else "expected"


@warns
def cls(
    fit: Fit,
    signal: Mapping[str, float] | float = 1.0,
    *,
    method: str = "auto",
    n_resamples: int | None = None,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> CLs:
    """Test one strength of a signal, as in `{"mu": 1.0}`. Below 0.05, it is excluded at 95%.

    The parameter's lower bound means no signal. For a workspace, a number alone is a value of its
    parameter of interest, which is taken to run from 0 up. `"auto"` draws `n_resamples` toys under
    each hypothesis wherever the asymptotic formulas are in doubt.
    """
    plan = Plan.of(key, run, fit)
    fit, name, floor, value = strength(fit, signal, "CLs")
    scan = RatioScan(fit, name, floor, method, n_resamples, plan, True)
    if (test := scan.tested(np.array([value])).get(0)) is None:
        raise ValueError(f"The model does not allow these data at {name} = {value:g}.")
    by_formulas = None
    if fit.problem.offers(Expectation) or not scan.toys:
        logs = log_tails(test.statistic, scan.gaps(floor, np.array([value]))[0])
        by_formulas = _result(scan, test, value, np.exp(logs), np.exp(np.subtract(*logs)))
        if not scan.toys:
            return by_formulas
    truths = (test.null.theta(fit), scan.background)
    signals, backgrounds = (scan.draws(test, truth, scan.count) for truth in truths)
    cuts = np.append(test.statistic, typical(backgrounds))
    tails = np.array([(1 + at_least(own, cuts)) / (1 + len(own)) for own in (signals, backgrounds)])
    found = _result(scan, test, value, tails, (tails[0] / tails[1]).clip(max=1))
    rough = ("Few toys have so few events as the data, so CLs is rough. Draw more.",)
    return replace(
        found,
        error=found.observed * relative_error(tails[:, 0], scan.count),
        asymptotic=by_formulas and by_formulas.observed,
        toys=(signals**2, backgrounds**2),
        notes=found.notes + rough * (found.clb * scan.count < _FEW_TOYS),
    )


def _result(
    scan: RatioScan, test: Tested, value: float, tails: np.ndarray, ratios: np.ndarray
) -> CLs:
    """`tails` has rows of CLs+b and CLb, observed and then expected."""
    (observed, *expected), (clsb, clb) = ratios.tolist(), tails[:, 0].tolist()
    bands, method = (
        dict(zip(SIGMAS, expected, strict=True)),
        scan.calibration("under each hypothesis"),
    )
    return CLs(
        scan.name, value, observed, bands, clsb, clb, test.statistic**2, method, scan.cautions
    )


def strength(fit: Fit, signal: Any, what: str) -> tuple[Fit, str, float, float]:
    """The fit for testing a signal; its parameter; and that's value with no signal, and with it."""
    given = dict(signal) if isinstance(signal, Mapping) else {None: signal}
    value = next(iter(given.values()), None)
    if len(given) != 1 or isinstance(value, str) or value is None or np.ndim(value):
        raise ValueError(
            f'signal is one value of one parameter, as in {{"mu": 1.0}}; got {signal!r}.'
        )
    name = of_interest(fit, next(iter(given)), what)
    fit, floor = as_signal(fit, name)
    ceiling = fit.space.box[1][position(fit, name)]
    if not floor <= value <= ceiling:
        raise ValueError(f"{name} = {value:g} is outside its bounds [{floor:g}, {ceiling:g}].")
    return fit, name, floor, float(value)
