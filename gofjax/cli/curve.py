"""The `curve` subcommand."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gofjax.cli.columns import could_be_column, levels_in
from gofjax.cli.groups import for_each_group
from gofjax.cli.input import expressions
from gofjax.cli.input.table import Table
from gofjax.cli.session import Session
from gofjax.cli.steps import has_repeats, scales, shown, uncertainty
from gofjax.engine.base.records import Array, replace
from gofjax.fitting.core.result import Fit
from gofjax.fitting.functions.front_ends import curve_fit
from gofjax.fitting.functions.starts import find_start
from gofjax.inference.calibration.result import TestResult
from gofjax.inference.testing.goodness.gof import gof
from gofjax.inference.testing.parameters.tests import lr_test
from gofjax.inputs.arrays import join
from gofjax.plots.dispatch import plot
from gofjax.plots.fits import plot_together


def curve(
    session: Session,
    x: Sequence[str],
    y: str,
    model: str,
    sigma: str | None,
    sigma_x: str | None,
    loss: str | None,
    by: str | None,
    shared: Sequence[str],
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
    shared = [name.strip() for given in shared for name in given.split(",")]
    common = [*shared, *fix]
    if shared and not by:
        raise ValueError("--shared names what groups have in common. Give --by too.")
    if sigma_x and (len(x) > 1 or not sigma):
        raise ValueError("--sigma-x needs --sigma too, and a single --x.")
    if not parameters or (len(parameters) == len(expression.names) and len(parameters) > 1):
        raise ValueError(
            f"--model needs a parameter to fit, and the variable, written as {join(aliases, 'or')}."
        )
    if unknown := [name for name in (*start, *fix, *bound, *shared) if name not in parameters]:
        raise ValueError(f"The model has no parameter {join(unknown)}; it has {join(parameters)}.")
    table = session.read(
        *x, y, by, *(_errors_column(given) for given in (sigma, sigma_x)), labels=[by]
    )
    errors, across = (
        _errors(table, *pair, [*x, y]) for pair in (("--sigma", sigma), ("--sigma-x", sigma_x))
    )
    columns = np.squeeze([table.numbers(name) for name in x], 0 if len(x) == 1 else ())
    measured = table.numbers(y)
    groups = levels_in(table, by) if by else None

    def f(data: Array, /, **params: Array) -> Array:
        variables = dict(zip(x, [data] if len(x) == 1 else data, strict=True))
        inputs = {alias: variables[name] for alias, name in aliases.items()}
        return expression.evaluate(params | inputs)

    def started(rows: Any) -> dict[str, Any]:
        """The arguments of `curve_fit` for these rows."""
        sigma, sigma_x = (own[rows] if np.ndim(own) else own for own in (errors, across))
        given = {"f": f, "x": columns[..., rows], "y": measured[rows], "sigma": sigma}
        given |= {"bounds": bound or None, "fixed": fix}
        p0: Any = {name: (start | fix).get(name) for name in parameters}
        if None in p0.values():
            p0 = find_start(given=p0, key=session.seed, **given)
        return given | {"p0": p0, "sigma_x": sigma_x, "loss": loss}

    def tested(fit: Fit) -> TestResult | None:
        """Outliers are allowed for by a robust loss, and not tested for."""
        testable = fit.df > 0 and not loss and (errors is not None or has_repeats(fit))
        if testable:
            return gof(fit, key=session.seed)
        return None

    if set(parameters) - {*start, *fix}:
        session.progress("Searching for starting values.")
    labels: dict[str, Any] = (
        {"xlabel": table.title(x[0]), "ylabel": table.title(y)} if len(x) == 1 else {}
    )
    labels |= scales(log_x, log_y)
    if by and not shared:

        def fit_one(rows: np.ndarray) -> tuple[Fit, dict[str, Any]]:
            fit = curve_fit(**started(rows))
            test = tested(fit) if fit.success else None
            figures = {"scatter": fit.scale} if errors is None else {"chi2": fit.chi2}
            return fit, figures | {"df": fit.df} | ({"pvalue": test.pvalue} if test else {})

        wanted = (bootstrap, profile)
        for_each_group(
            session, table, by, fit_one, wanted, lambda fits: plot_together(fits, **labels)
        )
        return
    pooled = started(slice(None))
    fit = curve_fit(**pooled) if groups is None else _jointly(started, pooled, groups, common)
    if test := tested(shown(session, fit)):
        session.show("test", test)
    if groups is not None and not loss and set(parameters) - set(common):
        _show_difference(session, fit, curve_fit(**pooled))
    uncertainty(session, fit, bootstrap, profile)
    session.finish(fit, lambda: plot(fit, **labels))


def _jointly(
    started: Callable[[Any], dict[str, Any]],
    pooled: dict[str, Any],
    groups: np.ndarray,
    shared: list[str],
) -> Fit:
    """The better of the fits from the start of all the rows, and from each group's own."""
    starts = {}
    for label in np.unique(groups).tolist():
        try:
            starts[label] = started(groups == label)["p0"]
        except ValueError:  # it has too few rows to be searched by itself
            starts[label] = pooled["p0"]
    each = {name: {label: p0[name] for label, p0 in starts.items()} for name in pooled["p0"]}
    each |= {name: np.median(list(each[name].values())) for name in shared}
    fits: list[Fit] = []
    for p0 in (pooled["p0"], each):
        with contextlib.suppress(*[ValueError] * len(fits)):
            arguments: dict[str, Any] = pooled | {"p0": p0}
            fits.append(curve_fit(**arguments, by=groups, shared=shared))
    return min(
        fits, key=lambda fit: (not fit.success, fit.chi2 * (1 + 1e-9 * (fit is not fits[0])))
    )


def _show_difference(session: Session, apart: Fit, pooled: Fit) -> None:
    try:
        test = lr_test(apart, pooled, key=session.seed)
    except ValueError as error:
        session.note(f"The groups could not be tested against one curve. {error}")
    else:
        session.show("difference", replace(test, name="Test that one curve serves every group"))


def _errors_column(given: str | None) -> str | None:
    if given is None or _number(given) is not None:
        return None
    return given.removeprefix("column:")


def _errors(table: Table, option: str, given: str | None, used: list[str]) -> Any:
    """One number, or one for each row."""
    if (name := _errors_column(given)) is not None:
        values = table.numbers(name)
        table.refuse(
            values < 0 if option == "--sigma-x" else values <= 0,
            "is not positive, as an error must be",
            name,
        )
        return values
    if given and _number(given) and given.isdecimal() and could_be_column(table, given, used):
        raise ValueError(
            f"{option} {given} could be a column or a constant. Write {option} column:{given} or "
            f"{option} {given}.0."
        )
    return given and _number(given)


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
