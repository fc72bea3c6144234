"""The subcommands."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gofjax.cli import expressions, formulas
from gofjax.cli.reading import TOTAL
from gofjax.cli.session import FitFailed, Session
from gofjax.cli.table import Table
from gofjax.core.formatting import percent
from gofjax.core.inputs import join
from gofjax.core.records import Array, replace
from gofjax.core.tabular import Tabular
from gofjax.distributions import catalogue
from gofjax.estimation.fitting import curve_fit, fit_distribution
from gofjax.estimation.regression import ols
from gofjax.estimation.result import Fit
from gofjax.estimation.robust import robust as with_robust_errors
from gofjax.estimation.starts import find_start
from gofjax.hypotheses import tables
from gofjax.hypotheses.anova import anova
from gofjax.hypotheses.coefficients import regression as regression_table
from gofjax.hypotheses.comparison import compare_families
from gofjax.hypotheses.gof import gof
from gofjax.hypotheses.lack_of_fit import repeats
from gofjax.likelihoods.capabilities.drawing import Drawing
from gofjax.likelihoods.capabilities.support import edge_parameters
from gofjax.plots import canvas
from gofjax.plots.dispatch import plot
from gofjax.plots.regression import plot_diagnostics
from gofjax.uncertainty.bootstrap import bootstrap as bootstrap_fit
from gofjax.uncertainty.bootstrap import bootstrap_statistic
from gofjax.uncertainty.comparison import compare_intervals

_CONTINUOUS = "normal logistic student_t gumbel".split()
_POSITIVE = "lognormal exponential gamma weibull pareto lomax".split()
_DISCRETE = "poisson negative_binomial geometric".split()
_FAMILIES_TESTED = 3
_MOST_LEVELS = 500


def curve(
    session: Session,
    x: Sequence[str],
    y: str,
    model: str,
    sigma: str | None,
    start: dict[str, float],
    fix: dict[str, float],
    bound: dict[str, Any],
    bootstrap: int | None,
    profile: bool,
    log_x: bool,
    log_y: bool,
) -> None:
    expression = expressions.parse(model)
    aliases = {name: name for name in x} | (
        {"x": x[0]} if len(x) == 1 else {f"x{i}": name for i, name in enumerate(x, 1)}
    )
    parameters = [name for name in expression.names if name not in aliases]
    if not parameters or (len(parameters) == len(expression.names) and len(parameters) > 1):
        raise ValueError(
            f"--model needs a parameter to fit, and the variable, written as {join(aliases, 'or')}."
        )
    if unknown := [name for name in (*start, *fix, *bound) if name not in parameters]:
        raise ValueError(f"The model has no parameter {join(unknown)}; it has {join(parameters)}.")
    constant, sigma = (
        (None, None) if sigma is None else (_number(sigma), sigma.removeprefix("column:"))
    )
    table = session.read(*x, y, sigma if constant is None else None)
    if sigma and constant and sigma.isdecimal() and _could_be_column(table, sigma, [*x, y]):
        raise ValueError(
            f"--sigma {sigma} could be a column or a constant. Write --sigma column:{sigma} or "
            f"--sigma {sigma}.0."
        )
    columns = np.squeeze([table.numbers(name) for name in x], 0 if len(x) == 1 else ())
    measured = table.numbers(y)
    errors: Any = constant if sigma is None or constant is not None else table.numbers(sigma)
    if np.ndim(errors):
        table.refuse(errors <= 0, "is not positive, as an error must be", sigma)

    def f(data: Array, /, **params: Array) -> Array:
        variables = dict(zip(x, [data] if len(x) == 1 else data, strict=True))
        inputs = {alias: variables[name] for alias, name in aliases.items()}
        return expression.evaluate(params | inputs)

    p0 = {name: (start | fix).get(name) for name in parameters}
    options: dict[str, Any] = {"sigma": errors, "bounds": bound or None, "fixed": fix}
    if None in p0.values():
        session.progress("Searching for starting values.")
        p0 = dict(find_start(f, columns, measured, p0, key=session.seed, **options))
    fit = _shown(session, curve_fit(f, columns, measured, p0, **options))
    if fit.df > 0 and (errors is not None or _has_repeats(fit)):
        session.show("test", gof(fit, key=session.seed))
    _uncertainty(session, fit, bootstrap, profile)
    labels = {"xlabel": table.title(x[0]), "ylabel": table.title(y)} if len(x) == 1 else {}
    session.finish(fit, lambda: plot(fit, **labels, **_scales(log_x, log_y)))


def distribution(
    session: Session,
    column: str | None,
    family: Sequence[str],
    discrete: bool,
    truncate: tuple[float, float] | None,
    weights: str | None,
    event_weights: str | None,
    censored: str | None,
    fix: dict[str, float],
    bootstrap: int | None,
    profile: bool,
    resamples: int,
    log_x: bool,
    log_y: bool,
) -> None:
    table = session.read(column, weights, event_weights, censored)
    column = column or _only_column(table)
    x = table.numbers(column)
    options: dict[str, Any] = {
        "weights": weights and _counts(table, weights),
        "censored": censored and _flags(table, censored),
    }
    if weights:
        fractional = options["weights"] != np.round(options["weights"])
        table.refuse(fractional, "is not a whole number of times (see --event-weights)", weights)
    names = [name for given in family for name in given.split(",")]
    bounded = _POSITIVE * bool(x.min() > 0) + ["beta"] * bool(0 < x.min() <= x.max() < 1)
    names = names or (_DISCRETE if discrete else _CONTINUOUS + bounded)
    families = [catalogue.family(name) for name in names]
    families = [catalogue.truncated(one, *truncate) for one in families] if truncate else families
    if unknown := [name for name in fix if not any(name in one.limits for one in families)]:
        raise ValueError(f"None of these families has a parameter {join(unknown)}.")
    if event_weights:
        if len(families) > 1:
            raise ValueError("Weighted events have no AIC to rank families by. Give one --family.")
        options["event_weights"] = table.numbers(event_weights)
    table_of: Any
    if len(families) == 1:
        best = table_of = _shown(session, fit_distribution(families[0], x, fixed=fix, **options))
        if best.problem.offers(Drawing) or (event_weights and not censored):
            session.show("test", gof(best, n_resamples=resamples, key=session.seed))
        else:
            session.note("Weighted events that are censored have no test of fit.")
    else:
        session.progress(f"Fitting and testing {', '.join(names)}.")
        tested = None if family else _FAMILIES_TESTED
        options |= {"fixed": fix, "tested": tested, "n_resamples": resamples, "key": session.seed}
        table_of = compare_families(families, x, **options)
        session.show("comparison", table_of)
        best = _shown(session, table_of.best)
        if not truncate and edge_parameters(best.problem):
            session.note(
                f"The best family starts at the least value. If values below {x.min():g} were not "
                f"recorded, pass --truncate {x.min():g}: to compare the others fairly."
            )
    _uncertainty(session, best, bootstrap, profile)

    def draw() -> None:
        ax = canvas.axes_or_new(None, (6, 4.4)) if log_x or log_y else None
        if ax:
            ax.set(**_scales(log_x, log_y))
        plot(table_of, ax, xlabel=table.title(column))

    session.finish(table_of, draw)


def counts(
    session: Session,
    observed: str | None,
    expected: str | None,
    sampling: str | None,
    statistic: str,
    resamples: int,
) -> None:
    table = session.read(observed, expected)
    seen = _counts(table, observed or _only_column(table))
    wanted = np.full(len(seen), seen.mean()) if expected is None else _counts(table, expected)
    if sampling is None and not np.isclose(seen.sum(), wanted.sum(), 1e-6):
        raise ValueError(
            f"The observed counts sum to {seen.sum():.10g} and the expected to "
            f"{wanted.sum():.10g}. Pass --sampling "
            "poisson to test the totals too, or --sampling multinomial to test only the shape."
        )
    draws: dict[str, Any] = {"n_resamples": resamples, "key": session.seed}
    test = tables.chisquare(seen, wanted, sampling=sampling, statistic=statistic, **draws)
    session.show(
        "test", replace(test, cell_labels=(tuple(f"row {row}" for row in table.cells.index),))
    )
    session.finish(test, lambda: plot(test))


def contingency(
    session: Session,
    rows: str | None,
    columns: str | None,
    counts: str | None,
    statistic: str,
    resamples: int,
) -> None:
    if (rows is None) != (columns is None) or (counts and rows is None):
        raise ValueError(
            "Give --rows and --columns for a list of cases, or none of them for a ready table."
        )
    table = session.read(rows, columns, counts)
    if rows and columns:
        tally = pd.Series(_counts(table, counts) if counts else np.ones(len(table)))
        levels = [_levels(table, rows), _levels(table, columns)]
        crossed = tally.groupby(levels, sort=False).sum().unstack(fill_value=0)
    else:
        if any(TOTAL.match(title) for title in table.header):
            raise ValueError("The table has a column of totals, which is not data. Delete it.")
        places = [f"column {i + 1}" for i in range(len(table.header))]
        numbered = dataclasses.replace(
            table,
            header=[title or place for title, place in zip(table.header, places, strict=False)],
        )
        first, *others = numbered.header
        labelled = not table.header[0] or not numbered.is_numeric(first)
        if labelled and table.header == [str(i + 1) for i in range(len(places))]:
            raise ValueError(
                f"Row {table.cells.index[0]} could be counts, or titles that are numbers. Give the "
                "table a first row of titles that have letters in them."
            )
        crossed = pd.DataFrame(
            {name: _counts(numbered, name) for name in (others if labelled else numbered.header)}
        )
        crossed.index = (
            numbered.labels(first) if labelled else [f"row {row}" for row in table.cells.index]
        )
        session.note(f"Read a table of {len(crossed)} rows and columns {join(crossed.columns)}.")
    test = tables.contingency(crossed, statistic=statistic, n_resamples=resamples, key=session.seed)
    session.show("test", test)
    session.finish(test, lambda: plot(test))


def regression(
    session: Session,
    formula: str,
    weights: str | None,
    anova_type: int,
    robust: bool,
    bootstrap: int | None,
) -> None:
    parsed = formulas.parse(formula)
    table = session.read(*parsed.needs, weights)
    frame = parsed.frame(table)
    response = parsed.text.split("~")[0].strip("` ")
    if response in parsed.bare:
        frame[response] = table.numbers(response)
    for name, values in frame.items():
        if values.dtype.kind == "U" and len(set(values)) > _MOST_LEVELS:
            raise ValueError(f"{name} has more than {_MOST_LEVELS} categories, which is the limit.")
    fit = ols(parsed.text, frame, weights=weights and _counts(table, weights))
    fit = with_robust_errors(fit) if robust else fit
    summary = regression_table(fit)
    title = f"Linear fit of {formula}" + ", with robust errors" * robust
    session.show("regression", dataclasses.replace(summary, title=title))
    sums = anova(fit, anova_type).rename_axis("term").reset_index()
    columns = {k: np.array(sums[k].tolist()) for k in sums}
    session.show(
        "anova",
        Tabular(
            f"{'Robust Wald tests' if robust else 'Analysis of variance'}, type {anova_type}",
            columns,
        ),
    )
    if not robust and _has_repeats(fit):
        session.show("test", gof(fit, key=session.seed))
    _uncertainty(session, fit, bootstrap, False)
    session.finish(summary, lambda: plot_diagnostics(fit))


def bootstrap(
    session: Session,
    column: Sequence[str],
    statistic: str,
    resamples: int,
    level: float,
    interval: str,
) -> None:
    table = session.read(*column)
    columns = tuple(table.numbers(name) for name in column or [_only_column(table)])
    draws = bootstrap_statistic(statistic, columns, resamples, key=session.seed)
    found = draws.intervals(level, interval)
    assert found.errors is not None
    figures = {"statistic": np.array([statistic]), "estimate": draws.centre}
    figures["stderr"] = draws.flat_stderr
    for i, end in enumerate(("low", "high")):
        figures |= {end: found.ends[:, i], f"{end}_error": found.errors[:, i]}
    facts = {
        "interval": f"{percent(level)}, {found.method}; ± is the Monte Carlo error",
        "replicates": f"{resamples:,} of {len(table):,} rows",
    }
    summary = Tabular("Bootstrap", figures, facts, (*draws.concerns(), *found.notes))
    session.show("bootstrap", summary)
    name = f"{statistic} of {join(column) or table.title(_only_column(table))}"
    session.finish(summary, lambda: canvas.label(plot(draws)[0, 0], name))


def _shown(session: Session, fit: Fit) -> Fit:
    session.show("fit", fit)
    if not fit.success:
        raise FitFailed(f"The fit failed: {fit.message}.")
    return fit


def _has_repeats(fit: Fit) -> bool:
    """Whether rows with the same x scatter, so that the fit can be tested with no sigma."""
    groups = repeats(fit)
    return (
        groups is not None
        and len(set(zip(groups, fit.problem.data, strict=True))) > max(groups) + 1
    )


def _uncertainty(session: Session, fit: Fit, resamples: int | None, profile: bool) -> None:
    if profile:
        session.show("profile", compare_intervals(fit, methods=["wald", "auto"]))
    if resamples:
        session.progress(f"Bootstrapping {resamples:,} times.")
        session.show("bootstrap", bootstrap_fit(fit, resamples, key=session.seed))


def _could_be_column(table: Table, number: str, used: Sequence[str]) -> bool:
    exists = number in table.header or int(number) <= len(table.header)
    return exists and table.is_numeric(number) and table.title(number) not in map(table.title, used)


def _only_column(table: Table) -> str:
    numeric = [
        str(i) for i, title in enumerate(table.header, 1) if title and table.is_numeric(str(i))
    ]
    if len(numeric) != 1 and len(table.header) > 1:
        raise ValueError(f"Say which column to use. They are {join(map(repr, table.header))}.")
    return (numeric or ["1"])[0]


def _counts(table: Table, name: str) -> np.ndarray:
    values = table.numbers(name)
    table.refuse(values < 0, "is negative", name)
    return values


def _levels(table: Table, name: str) -> np.ndarray:
    labels = table.labels(name)
    if len(set(labels)) > _MOST_LEVELS:
        raise ValueError(f"{name} has more than {_MOST_LEVELS} categories, which is the limit.")
    return labels


def _flags(table: Table, name: str) -> np.ndarray:
    words = np.char.lower(table.labels(name))
    yes, no = np.isin(words, ["1", "true", "yes"]), np.isin(words, ["0", "false", "no"])
    problem = "is not 1, true or yes for a lower limit, or 0, false or no for an exact value"
    table.refuse(~yes & ~no, problem, name)
    return yes


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _scales(log_x: bool, log_y: bool) -> dict[str, str]:
    return {"xscale": "log" if log_x else "linear", "yscale": "log" if log_y else "linear"}
