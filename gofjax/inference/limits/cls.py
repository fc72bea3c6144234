"""Whether one strength of a signal is excluded, by CLs."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from gofjax.batch.budget import affordable
from gofjax.batch.plan import Plan, RunOptions
from gofjax.engine.base.records import Array, record, replace, static
from gofjax.engine.base.shell import warns
from gofjax.fitting.core.interest import as_signal, of_interest, position
from gofjax.fitting.core.result import Fit
from gofjax.inference.limits.cls_tails import SIGMAS, Ratios, by_formulas, by_toys
from gofjax.inference.limits.limits import bands_text
from gofjax.inference.limits.ratio_scan import RatioScan, Tested
from gofjax.model.capabilities.expectation import Expectation
from gofjax.results.formatting import number, rounded_like
from gofjax.results.report import Report
from gofjax.results.result import Result

# The convention of particle physics.
_EXCLUDED = 0.05
# By default each hypothesis has this share of a call's work, in multiples of the fewest toys. While
# CLs is within so many errors of the convention, they are multiplied. The project's own.
_SHARE_OF_WORK = 1.0
_FEWEST_TOYS = 400
_ERRORS_IN_DOUBT = 3
_GROWTH = 5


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
            "observed": f"{seen}, so {'' if self.observed < _EXCLUDED else 'not '}excluded at 95%",
            "expected": bands_text(self.expected),
            "from": f"CLs+b {number(self.clsb, 3)} over CLb {number(self.clb, 3)}, "
            f"at q = {number(self.statistic)}",
            "calibration": self.method,
        }
        if self.asymptotic is not None:
            facts["formulas"] = f"would give {number(self.asymptotic, 3)}"
        return Report(f"CLs of {self.name} = {self.value:g}", [], facts, self.concerns())


def band_name(sigmas: int) -> str:
    if sigmas:
        return f"expected{sigmas:+d}"
    return "expected"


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
    parameter of interest, which is taken to run from 0 up. `"auto"` draws toys under each
    hypothesis wherever the asymptotic formulas are in doubt: `n_resamples` of them, or by default
    as many as are quick, and more while the verdict is within their error.
    """
    fit, name, floor, value = strength(fit, signal, "CLs")
    scan = RatioScan(fit, name, floor, method, n_resamples, Plan.of(key, run, fit), True)
    if (test := scan.tested(np.array([value])).get(0)) is None:
        raise ValueError(f"The model does not allow these data at {name} = {value:g}.")
    formulas = None
    if fit.problem.offers(Expectation) or not scan.toys:
        formulas = by_formulas(test.statistic, scan.gaps(floor, np.array([value]))[0])
        if not scan.toys:
            return _result(scan, test, value, formulas)
    truths = (test.null.theta(fit), scan.background)
    most = scan.count
    if n_resamples is None and not scan.plan.is_range:
        paid_for = affordable(scan.toys_of(test, truths[0]), _SHARE_OF_WORK)
        scan.count = min(max(paid_for // _FEWEST_TOYS, 1) * _FEWEST_TOYS, most)
    while True:
        signals, backgrounds = (scan.draws(test, truth, scan.count) for truth in truths)
        ratios = by_toys(test.statistic, signals, backgrounds)
        if scan.count == most or not _is_in_doubt(ratios):
            break
        scan.count = min(_GROWTH * scan.count, most)
    found = _result(scan, test, value, ratios)
    asymptotic = None if formulas is None else float(formulas.cls[0])
    return replace(found, asymptotic=asymptotic, toys=(signals**2, backgrounds**2))


def _is_in_doubt(ratios: Ratios) -> bool:
    """Whether more toys could change the verdict."""
    return bool(abs(ratios.cls[0] - _EXCLUDED) < _ERRORS_IN_DOUBT * ratios.error * ratios.cls[0])


def _result(scan: RatioScan, test: Tested, value: float, ratios: Ratios) -> CLs:
    observed, *expected = ratios.cls.tolist()
    clb = float(ratios.clb[0])
    method = scan.calibration("under each hypothesis")
    if ratios.reweighted:
        method += "; few of the signal's reach the data, so the others were reweighted"
    figures = (
        observed,
        dict(zip(SIGMAS, expected, strict=True)),
        observed * clb,
        clb,
        test.statistic**2,
    )
    return CLs(scan.name, value, *figures, method, scan.cautions, observed * ratios.error)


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
