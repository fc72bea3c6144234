"""What a `Fit` says about itself."""

import dataclasses
import itertools
from typing import TYPE_CHECKING

import numpy as np

from gofjax.engine.base.arrays import epsilon, to_host
from gofjax.engine.base.shell import kept_in
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.significance import coefficient_tests, table_objection
from gofjax.fitting.errors.covariance import Quality
from gofjax.inputs.arrays import join
from gofjax.inputs.groups import spelled
from gofjax.model.capabilities.reporting import (
    composition_of,
    facts_of,
    remarks_at,
    runaway_at,
    title_of,
)
from gofjax.model.capabilities.support import edge_parameters
from gofjax.model.capabilities.tabulation import cells_at
from gofjax.numerics.tails import chi2_log_sf
from gofjax.results import formatting
from gofjax.results.formatting import number, plural, rounded_like
from gofjax.results.report import ROWS_SHOWN, Report, Table
from gofjax.results.result import Stored
from gofjax.results.status import Status

if TYPE_CHECKING:
    from gofjax.fitting.core.result import Fit

# The printout shows the few largest correlations, from this size; and of a batch, a few parameters.
_STRONG_CORRELATION = 0.5
_CORRELATIONS_SHOWN = 4
_PARAMETERS_SHOWN = 6
_QUALITY = {
    Quality.ACCURATE: "accurate",
    Quality.EXPECTED_INSTEAD: "from the expected information; the observed is indefinite",
    Quality.BOUNDS_HELD: "conditional on the parameters that are on a bound or a kink",
    Quality.NOT_DEFINITE: "not positive definite, so there are no errors",
}
# A covariance is called approximate once rounding may move it by this share. A correlation past the
# second gets more digits.
_VISIBLE_ERROR = 1e-3
_NEAR_ONE = 0.99


@dataclasses.dataclass(frozen=True)
class Printed(Stored):
    """The parts of a printout that come from the data and the model."""

    title: str
    rows: str = ""
    verdict: str = ""
    remarks: tuple[str, ...] = ()
    facts: tuple[tuple[str, str], ...] = ()
    # Why an estimate is infinite.
    runaway: str = ""


def printed(fit: "Fit") -> Printed:
    if fit.printed is not None:
        return fit.printed
    if fit.batch_shape:
        return Printed(title_of(fit[(0,) * len(fit.batch_shape)].problem))
    problem = fit.problem
    remarks = remarks_at(fit.problem, fit.theta)
    bound = itertools.compress(fit.names, fit.flat_at_bound) if fit.flat_at_bound.any() else ()
    if edges := [name for name in bound if name in edge_parameters(problem)]:
        remarks.append(f"The support must hold every value, and that is what bounds {join(edges)}.")
    said = (tuple(remarks), tuple(facts_of(problem).items()), runaway(fit))
    return Printed(title_of(problem), composition_of(problem), _verdict(fit), *said)


def runaway(fit: "Fit") -> str:
    if fit.printed is not None or fit.status != Status.NO_FINITE_OPTIMUM:
        if fit.printed is None:
            return ""
        return fit.printed.runaway
    return kept_in(vars(fit), "_runaway", lambda: runaway_at(fit.problem, fit.theta))


def describe_batch(fits: "Fit") -> Report:
    """A row for each fit, with each estimate and its error."""
    count = np.size(fits.success)
    names = fits.names[:_PARAMETERS_SHOWN]
    errors = fits.flat_stderr if fits.traits.dense else np.nan * fits.theta
    rows = []
    for index in itertools.islice(np.ndindex(fits.batch_shape), ROWS_SHOWN):
        pairs = zip(fits.theta[index][: len(names)], errors[index], strict=False)
        cells = [
            f"{rounded_like(v, e)} ± {rounded_like(e, e)}" if e > 0 else number(v) for v, e in pairs
        ]
        failure = f"FAILED: {Status(int(fits.status[index])).name.lower()}"
        label = spelled(fits.groups.each[index[0]]) if fits.groups else ", ".join(map(str, index))
        rows.append([label, *cells, "" if fits.success[index] else failure])
    facts = {"errors": f"one standard error; {fits.traits.convention}"}
    facts["method"] = fits.traits.method
    if len(names) < len(fits.names):
        facts["parameters"] = f"the first {len(names)} of {len(fits.names):,}; to_frame() has all"
    title = f"{printed(fits).title}: {plural(count, 'fit')}, {np.sum(fits.success):,} converged"
    return Report(
        title,
        [Table([fits.groups.name if fits.groups else "fit", *names, ""], rows, count)],
        facts,
        fits.concerns(),
    )


def describe(fit: "Fit") -> Report:
    fit = to_host(fit)
    own = printed(fit)
    if fit.traits.assumed:
        outcome = "planned"
    else:
        outcome = "converged" if fit.success else "FAILED"
    sizes = f"{plural(fit.n, 'row')}, {plural(fit.space.size, 'free parameter')}"
    report = Report(f"{own.title}: {outcome} ({sizes})", [_parameters(fit)])
    if own.rows:
        report.facts["rows"] = own.rows
    report.facts |= own.facts
    if not fit.traits.assumed:
        report.facts |= _agreement(fit, own.verdict)
    if not fit.traits.dense:
        report.facts["errors"] = "not computed for so large a model until stderr or cov is read"
    elif fit.space.size:
        report.facts["errors"] = f"one standard error; {fit.traits.convention}"
        if not np.isnan(fit.errors.condition):
            report.facts["covariance"] = _covariance(fit)
        if pairs := _correlations(fit):
            report.facts["correlations"] = pairs
    ending = "verified" if fit.success else "gave up"
    steps = f"{ending} after {plural(fit.iterations, 'evaluation')}"
    report.facts["method"] = f"{fit.traits.method}, {steps if fit.iterations else 'by formula'}"
    report.notes = [*concerns(fit), *own.remarks, *_remarks(fit)]
    return report


def concerns(fit: "Fit") -> list[str]:
    """The reasons not to trust a fit. A direct call warns of each."""
    found = []
    if not fit.success:
        found.append(runaway(fit) or f"The fit failed: {fit.message}.")
    if fit.status in (Status.CONVERGED, Status.FLAT) and fit.rank < fit.space.size:
        names = fit.undetermined
        how = "separately: they are aliased, or not identifiable" if len(names) > 1 else "at all"
        found.append(
            f"The data cannot determine {join(names)} {how}, so the values shown are arbitrary and "
            f"the errors infinite (rank {fit.rank} of {fit.space.size}). Fix one, or simplify the "
            "model."
        )
    if fit.success and fit.traits.estimates_scale and fit.df <= 0:
        found.append("No degrees of freedom are left for the scatter, so there are no errors.")
    return found


def _remarks(fit: "Fit") -> list[str]:
    found = []
    names = fit.names if fit.flat_at_bound.any() else ()
    bound = [names[i] for i in np.flatnonzero(fit.flat_at_bound)]
    if bound:
        found.append(
            f"On a bound: {join(bound)}. Estimates are not normally distributed there, so prefer "
            "a profile interval to the standard error."
        )

    if fit.traits.robust and fit.rank == fit.space.size and fit.errors.undetermined.any():
        found.append(
            f"The estimate of {join(itertools.compress(fit.names, fit.errors.undetermined))} rests "
            "on a single row or cluster, which cannot show its own scatter, so the robust error is "
            "infinite."
        )
    if fit.summary.exact and fit.df > 0:
        found.append(
            "The fit is exact (zero residual, to rounding, in every row that counts), so errors "
            "and tests would measure only rounding error."
        )
    return found


def _parameters(fit: "Fit") -> Table:
    space = fit.space
    if not fit.traits.dense:
        shapes = [[leaf.name, str(leaf.shape)] for leaf in space.layout.leaves]
        return Table(["parameter", "shape"], shapes)
    values = space.fill(fit.theta)
    errors = space.fill(fit.flat_stderr, np.zeros(()))
    marks = (np.isin(fit.names, fit.undetermined), fit.summary.at_lower, fit.summary.at_upper)
    undetermined, at_lower, at_upper = (space.fill(mark, np.zeros((), bool)) for mark in marks)
    has_errors = fit.success or (fit.traits.coefficients and fit.status == Status.NO_FINITE_OPTIMUM)
    rows = []
    for i, name in enumerate(space.layout.names[:ROWS_SHOWN]):
        value = values[i]
        error = 0.0 if fit.summary.exact or not has_errors else errors[i]
        flags = {"fixed": i in space.held, "undetermined": undetermined[i]}
        flags = {"runs to infinity": not fit.success and np.isinf(error)} | flags
        flags |= {"at lower bound": at_lower[i], "at upper bound": at_upper[i]}
        flag = next((text for text, raised in flags.items() if raised), "")
        shown = "" if i in space.held or not has_errors else rounded_like(error, error)
        estimate = rounded_like(value, error)
        if (at_lower[i] or at_upper[i]) and value != 0 and float(estimate) == 0:
            estimate = number(value)  # which its error would round away
        rows.append([name, estimate, shown, flag])
    header = ["parameter", "estimate", "std. error", ""]
    if (fit.traits.linear or fit.traits.coefficients) and has_errors:
        header[3:3] = ["z" if fit.flat_df is None else "t", "p"]
        tests = (space.fill(figures, np.full((), np.nan)) for figures in coefficient_tests(fit))
        for row, t, log_p in zip(rows, *tests, strict=False):
            row[3:3] = ["", ""] if np.isnan(t) else [f"{t:.2f}", formatting.exponential(log_p, 2)]
    if fit.errors.df is not None and fit.success and fit.traits.robust:
        header[3:3] = ["df"]
        known = np.where(np.isfinite(fit.flat_stderr), fit.errors.df, np.nan)
        for row, df in zip(rows, space.fill(known, np.full((), np.nan)), strict=False):
            row[3:3] = ["" if np.isnan(df) else number(df, 3)]
    return Table(header, rows, space.layout.size)


def _agreement(fit: "Fit", verdict: str) -> dict[str, str]:
    facts = {}
    on = f"on {plural(fit.df, 'degree')} of freedom"
    if fit.traits.estimates_scale:
        facts["residual scatter"] = (
            f"{number(fit.scale)} {on} (sum of squares {number(fit.chi2)}); no χ² test, which "
            "needs known errors"
        )
    elif not np.isnan(fit.chi2):
        facts["χ²"] = f"{number(fit.chi2)} {on}{verdict}"
    if not np.isnan(fit.r_squared):
        digits = 4 + max(0, int(-np.log10(max(1 - fit.r_squared, 1e-9))) - 2)
        facts["R²"] = number(fit.r_squared, digits)
    figures = {"": fit.loglik, "AIC ": fit.aic, "BIC ": fit.bic}
    known = "   ".join(f"{k}{v:.2f}" for k, v in figures.items() if not np.isnan(v))
    facts["log-likelihood"] = "none, for weighted events" if fit.traits.weighted else known or "n/a"
    return facts


def _verdict(fit: "Fit") -> str:
    if not fit.success or fit.traits.estimates_scale or fit.traits.assumed or np.isnan(fit.chi2):
        return ""
    if fit.df <= 0:
        return "; nothing is left to test the fit with"
    cells = to_host(compiled(cells_at)(fit.problem, fit.theta))
    if cells is None:
        return ""
    if objection := table_objection(fit, cells, "pearson", fit.df):
        return f"; no p-value here, since {objection}: use gj.gof(fit)"
    return f", p = {formatting.exponential(chi2_log_sf(fit.chi2, fit.df))}"


def _covariance(fit: "Fit") -> str:
    errors = fit.errors
    if fit.traits.coefficients and fit.status == Status.NO_FINITE_OPTIMUM:
        return "that of the limit, from the rows that are not separated"
    if not fit.success:
        return "not valid, since this is not an optimum"
    if fit.undetermined:
        return f"singular: rank {fit.rank} of {fit.space.size}"
    text = _QUALITY[Quality(int(errors.quality))]
    lost = errors.condition ** (0.5 if fit.traits.factored else 1.0)
    if errors.quality == Quality.ACCURATE and lost * epsilon(fit.theta) > _VISIBLE_ERROR:
        text = "approximate, since the problem is nearly singular"
    return f"{text} (condition number {number(errors.condition, 2)})"


def _correlations(fit: "Fit") -> str:
    if not fit.success:
        return ""
    upper = np.triu(np.nan_to_num(fit.corr), 1)
    order = np.argsort(-np.abs(upper), axis=None)[:_CORRELATIONS_SHOWN]
    pairs = zip(*np.unravel_index(order, upper.shape), strict=True)
    return ", ".join(
        f"({fit.names[i]}, {fit.names[j]}) {_correlation(upper[i, j])}"
        for i, j in pairs
        if abs(upper[i, j]) >= _STRONG_CORRELATION
    )


def _correlation(value: float) -> str:
    digits = 2 if abs(value) < _NEAR_ONE else 4
    return f"{value:+.{digits}f}"
