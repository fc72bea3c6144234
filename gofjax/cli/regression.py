"""The subcommand for a formula: least squares, or any family."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any

from gofjax.cli.columns import MOST_LEVELS, censored_in, counts_in
from gofjax.cli.input import formulas
from gofjax.cli.input.table import Table
from gofjax.cli.session import Session
from gofjax.cli.steps import has_repeats, require_success, shown, uncertainty
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.separated import is_separated
from gofjax.fitting.estimators.sandwich import robust as with_robust_errors
from gofjax.inference.testing.goodness.gof import gof
from gofjax.inputs.arrays import join
from gofjax.plots.fits import plot_fit
from gofjax.plots.regression import plot_diagnostics
from gofjax.regressions.analyses.anova import anova
from gofjax.regressions.analyses.coefficients import kinds_of_ratio
from gofjax.regressions.analyses.coefficients import regression as regression_table
from gofjax.regressions.analyses.goodness import NOTHING_TO_TEST
from gofjax.regressions.glm import glm
from gofjax.regressions.least_squares.fitting import ols
from gofjax.regressions.least_squares.model import BINARY

# The library's words for what the command spells otherwise.
_AS_OPTIONS = {
    r'gj\.glm with the "(\w+)" family|the "(\w+)" family': r"--family \1\2",
    r"\b(trials|exposure|weights|frequencies)=": r"--\1",
    r'link="(\w+)"': r"--link \1",
    r"Use gj\.plot_diagnostics": "Leave out --curves and --log-x",
    r"gj\.robust\(fit\), or gj\.bootstrap\(.*?\)": "--robust, or --bootstrap",
}


def regression(
    session: Session,
    formula: str,
    family: str | None,
    link: str | None,
    exposure: str | None,
    trials: str | None,
    censored: str | None,
    event: str | None,
    also: Sequence[str],
    weights: str | None,
    frequencies: str | None,
    anova_type: int,
    robust: bool,
    bootstrap: int | None,
    resamples: int | None,
    curves: bool,
    log_x: bool,
) -> None:
    sizes = {"exposure": exposure, "trials": trials, "frequencies": frequencies}
    named = sizes | {"censored": censored, "event": event}
    if not family and (
        given := [k for k, v in (named | {"link": link, "also": also}).items() if v]
    ):
        raise ValueError(
            f"{join(f'--{name}' for name in given)} needs a --family, such as poisson."
        )
    parsed = formulas.parse(formula)
    others = dict(map(_other_formula, also))
    needs = [name for own in (parsed, *others.values()) for name in own.needs]
    factors = [name for own in (parsed, *others.values()) for name in own.factors]
    table = session.read(*needs, weights, *named.values(), labels=factors)
    frame = _frame(table, parsed, list(others.values()), bool(family))
    options: dict[str, Any] = {"weights": weights and counts_in(table, weights)}
    with table.numbering(), _in_options():
        if family:
            options |= {k: counts_in(table, v) for k, v in sizes.items() if v}
            options |= {"censored": censored_in(session, table, censored, event), "link": link}
            options["formulas"] = {name: own.text for name, own in others.items()}
            fit = glm(parsed.text, frame, family, **options)
        else:
            fit = ols(parsed.text, frame, **options)
    if is_separated(fit) and not robust:  # the other terms have their answers all the same
        session.show("regression", regression_table(fit, ratios=bool(kinds_of_ratio(fit))))
        _show_terms(session, fit, anova_type)
        require_success(fit)
    if not fit.success:
        shown(session, fit)
    plain = fit
    if robust:
        fit = with_robust_errors(fit)
    summary = regression_table(fit, ratios=bool(family and kinds_of_ratio(fit)))
    title = f"{summary.title.partition(' of ')[0]} of {formula}" + (
        ", with robust errors" if robust else ""
    )
    summary = dataclasses.replace(summary, title=title, notes=tuple(map(_spelled, summary.notes)))
    session.show("regression", summary)
    _show_terms(session, fit, anova_type)
    if family:
        _show_test(session, plain, resamples)
    elif not robust and has_repeats(fit) and _spelled(BINARY) not in summary.notes:
        session.show("test", gof(fit, n_resamples=resamples, key=session.seed))
    uncertainty(session, fit, bootstrap, False)

    def draw() -> None:
        if curves or log_x:
            plot_fit(plain, xscale="log" if log_x else "linear")
        else:
            plot_diagnostics(fit, labels=table.cells.index, key=session.seed)

    with _in_options():
        session.finish(summary, draw)


def _other_formula(text: str) -> tuple[str, formulas.Formula]:
    name, tilde, terms = text.partition("~")
    if not (tilde and name.strip()):
        raise ValueError(f'--also must be like "zero ~ x + group"; got {text!r}.')
    return name.strip(), formulas.parse(f"~{terms}")


def _frame(
    table: Table, main: formulas.Formula, others: list[formulas.Formula], any_family: bool
) -> dict[str, Any]:
    frame = {name: values for own in (main, *others) for name, values in own.frame(table).items()}
    response = main.text.split("~")[0].strip("` ")
    if response in main.bare and not any_family:
        if frame[response].dtype.kind == "U" and len(set(frame[response])) == 2:
            raise ValueError(f"{response} has two labels, not numbers. Pass --family binomial.")
        frame[response] = table.numbers(response)
    for name, values in frame.items():
        if values.dtype.kind == "U" and len(set(values)) > MOST_LEVELS:
            raise ValueError(f"{name} has more than {MOST_LEVELS} categories, which is the limit.")
    return frame


def _show_terms(session: Session, fit: Fit, type: int) -> None:
    if len(terms := anova(fit, type, key=session.seed)):
        session.show("anova", terms.as_result())


def _show_test(session: Session, fit: Fit, resamples: int | None) -> None:
    session.progress("Testing the fit.")
    try:
        session.show("test", gof(fit, n_resamples=resamples, key=session.seed))
    except ValueError as error:
        if str(error) != NOTHING_TO_TEST:
            raise
        session.note(NOTHING_TO_TEST)


def _spelled(text: str) -> str:
    for words, option in _AS_OPTIONS.items():
        text = re.sub(words, option, text)
    return text


@contextlib.contextmanager
def _in_options() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(_spelled(str(error))) from None
