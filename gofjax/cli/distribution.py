"""The `distribution` subcommand."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gofjax.cli.columns import censored_in, counts_in, only_column
from gofjax.cli.groups import for_each_group
from gofjax.cli.session import Session
from gofjax.cli.steps import scales, shown, uncertainty
from gofjax.distributions import catalogue
from gofjax.distributions.base.family import Family
from gofjax.fitting.core.result import Fit
from gofjax.fitting.functions.front_ends import fit_distribution
from gofjax.inference.testing.goodness.comparison import compare_families
from gofjax.inference.testing.goodness.gof import gof
from gofjax.inputs.arrays import join
from gofjax.model.capabilities.drawing import Drawing
from gofjax.model.capabilities.support import edge_parameters
from gofjax.plots import canvas
from gofjax.plots.dispatch import plot
from gofjax.plots.samples import plot_survivals

_CONTINUOUS = "normal logistic student_t gumbel".split()
_POSITIVE = "lognormal exponential gamma weibull pareto lomax".split()
_DISCRETE = "poisson negative_binomial geometric".split()
# Of all the families that are tried, only the best few get the toys of a test.
_FAMILIES_TESTED = 3


def distribution(
    session: Session,
    column: str | None,
    family: Sequence[str],
    discrete: bool,
    truncate: tuple[float, float] | None,
    weights: str | None,
    event_weights: str | None,
    censored: str | None,
    event: str | None,
    by: str | None,
    fix: dict[str, float],
    bootstrap: int | None,
    profile: bool,
    resamples: int,
    log_x: bool,
    log_y: bool,
) -> None:
    table = session.read(column, weights, event_weights, censored, event, by, labels=[by])
    column = column or only_column(table, by)
    x = table.numbers(column)
    options: dict[str, Any] = {
        "weights": weights and counts_in(table, weights),
        "censored": censored_in(session, table, censored, event),
    }
    if weights:
        fractional = options["weights"] != np.round(options["weights"])
        table.refuse(fractional, "is not a whole number of times (see --event-weights)", weights)
    names = [name for given in family for name in given.split(",")]
    bounded = _POSITIVE * bool(x.min() > 0) + (["beta"] if 0 < x.min() <= x.max() < 1 else [])
    names = names or (_DISCRETE if discrete else _CONTINUOUS + bounded)
    families = [catalogue.family(name) for name in names]
    if truncate:
        families = [catalogue.truncated(one, *truncate) for one in families]
    if unknown := [name for name in fix if not any(name in one.limits for one in families)]:
        raise ValueError(f"None of these families has a parameter {join(unknown)}.")
    if event_weights:
        if len(families) > 1:
            raise ValueError("Weighted events have no AIC to rank families by. Give one --family.")
        options["event_weights"] = table.numbers(event_weights)
    if by:
        draws = {"n_resamples": resamples, "key": session.seed}
        fit_one = functools.partial(_fit_group, families, x, options, fix, draws)
        drawn = {"xlabel": table.title(column)} | scales(log_x, log_y)
        for_each_group(
            session,
            table,
            by,
            fit_one,
            (bootstrap, profile),
            lambda fits: plot_survivals(fits, **drawn),
        )
        return
    table_of: Any
    if len(families) == 1:
        best = table_of = shown(session, fit_distribution(families[0], x, fixed=fix, **options))
        if best.problem.offers(Drawing) or (event_weights and options["censored"] is None):
            session.show("test", gof(best, n_resamples=resamples, key=session.seed))
        else:
            session.note("Weighted events that are censored have no test of fit.")
    else:
        session.progress(f"Fitting and testing {', '.join(names)}.")
        tested = None if family else _FAMILIES_TESTED
        options |= {"fixed": fix, "tested": tested, "n_resamples": resamples, "key": session.seed}
        table_of = compare_families(families, x, **options)
        session.show("comparison", table_of)
        best = shown(session, table_of.best)
        if not truncate and edge_parameters(best.problem):
            session.note(
                f"The best family starts at the least value. If values below {x.min():g} were not "
                f"recorded, pass --truncate {x.min():g}: to compare the others fairly."
            )
    uncertainty(session, best, bootstrap, profile)

    def draw() -> None:
        ax = canvas.axes_or_new(None, (6, 4.4)) if log_x or log_y else None
        if ax:
            ax.set(**scales(log_x, log_y))
        plot(table_of, ax, xlabel=table.title(column))

    session.finish(table_of, draw)


def _fit_group(
    families: list[Family],
    x: np.ndarray,
    columns: dict[str, Any],
    fix: dict[str, float],
    draws: dict[str, Any],
    rows: np.ndarray,
) -> tuple[Fit, dict[str, Any]]:
    """The family with the least AIC in these rows, and its test of fit."""
    own = {name: values[rows] for name, values in columns.items() if values is not None}
    if len(families) == 1:
        fit = fit_distribution(families[0], x[rows], fixed=fix, **own)
        figures = {}
    else:
        ranked = compare_families(families, x[rows], fixed=fix, tested=0, **own)
        fit = ranked.best
        figures = {"family": ranked["family"][0], "aic": ranked.best.aic}
    testable = fit.problem.offers(Drawing) or own.keys() & {"event_weights", "censored"} == {
        "event_weights"
    }
    return fit, figures | ({"pvalue": gof(fit, **draws).pvalue} if fit.success and testable else {})
