"""Whether one strength of a signal is excluded, by CLs."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.core.formatting import number, rounded_like
from gofjax.core.records import Array, record, static
from gofjax.core.report import Report
from gofjax.core.result import Result
from gofjax.core.shell import warns
from gofjax.estimation.interest import as_signal, of_interest, position
from gofjax.estimation.result import Fit
from gofjax.hypotheses.limits import bands_text
from gofjax.hypotheses.ratio_scan import (
    SIGMAS,
    RatioScan,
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
    # The Monte Carlo error of `observed`; and if it is from toys, what the formulas would give.
    error: float
    asymptotic: float | None
    toys: tuple[Array, Array] | None
    method: str = static()
    notes: tuple[str, ...] = static(default=())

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
    toys, error, asymptotic, notes = None, 0.0, None, ()
    if fit.problem.offers(Expectation) or not scan.toys:
        logs = log_tails(test.statistic, scan.gaps(floor, np.array([value]))[0])
        (clsb, clb), ratios = np.exp(logs), np.exp(np.subtract(*logs))
        asymptotic = float(ratios[0]) if scan.toys else None
    if scan.toys:
        truths = (test.null.theta(fit), scan.background)
        signals, backgrounds = (scan.draws(test, truth, scan.count) for truth in truths)
        cuts = np.append(test.statistic, typical(backgrounds))
        clsb, clb = ((1 + at_least(own, cuts)) / (1 + len(own)) for own in (signals, backgrounds))
        ratios, toys = (clsb / clb).clip(max=1), (signals**2, backgrounds**2)
        error = float(ratios[0]) * relative_error([clsb[0], clb[0]], scan.count)
        if clb[0] * scan.count < _FEW_TOYS:
            notes = ("Few toys have so few events as the data, so CLs is rough. Draw more.",)
    head = (name, value, float(ratios[0]), dict(zip(SIGMAS, ratios[1:].tolist(), strict=True)))
    parts = (float(clsb[0]), float(clb[0]), test.statistic**2, error, asymptotic, toys)
    return CLs(*head, *parts, scan.calibration("under each hypothesis"), scan.cautions + notes)


def strength(fit: Fit, signal: Any, what: str) -> tuple[Fit, str, float, float]:
    """The fit for testing a signal; its parameter; and that's value with no signal, and with it."""
    given = dict(signal) if isinstance(signal, Mapping) else {None: signal}
    value = next(iter(given.values()), None)
    if len(given) != 1 or isinstance(value, str) or np.ndim(value) or value is None:
        raise ValueError(
            f'signal is one value of one parameter, as in {{"mu": 1.0}}; got {signal!r}.'
        )
    name = of_interest(fit, next(iter(given)), what)
    fit, floor = as_signal(fit, name)
    ceiling = fit.space.box[1][position(fit, name)]
    if not floor <= value <= ceiling:
        raise ValueError(f"{name} = {value:g} is outside its bounds [{floor:g}, {ceiling:g}].")
    return fit, name, floor, float(value)
