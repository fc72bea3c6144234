"""The table of a regression's coefficients."""

import dataclasses

import numpy as np

from gofjax.engine.base.records import record
from gofjax.engine.base.shell import require_direct
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.misfit import misfit
from gofjax.fitting.core.requirements import require_errors
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.significance import coefficient_tests
from gofjax.inference.intervals.parameters import intervals_of
from gofjax.model.capabilities.tabulation import cells_at
from gofjax.regressions.families.traits import traits_of
from gofjax.regressions.generalised.model import RegressionModel
from gofjax.regressions.least_squares.fitting import Regression, linear_table
from gofjax.results.formatting import number, percent, plural
from gofjax.results.tabular import Tabular


@record
class Coefficients(Tabular):
    """A row for each parameter. A family that is not a classical one has no deviance."""

    _: dataclasses.KW_ONLY
    deviance: float
    pearson: float
    df_residual: int

    figures = "deviance pearson df_residual"


def regression(fit: Fit, *, ratios: bool = False, level: float = 0.95) -> Regression | Coefficients:
    """The coefficient table of a fit from `gj.ols`, `gj.linear_fit` or `gj.glm`.

    A linear fit's has its sums of squares, which are about the mean if the model can fit a
    constant. `ratios` adds each coefficient of `gj.glm` as an odds, rate or time ratio, with its
    default interval at `level`.
    """
    require_errors(fit)
    require_direct("A regression table", fit)
    if not fit.problem.sole_offers(RegressionModel):
        if ratios:
            raise ValueError("ratios is for a fit from gj.glm, whose link makes them.")
        return linear_table(fit)
    model = fit.problem.sole(RegressionModel).model
    printout = fit.report()
    t, log_p = coefficient_tests(fit)
    # How far a search went towards infinity is no estimate.
    estimates = np.where(~fit.success & np.isinf(fit.flat_stderr), np.nan, fit.theta)
    columns = {"term": np.array(fit.names), "estimate": estimates, "stderr": fit.flat_stderr}
    if fit.traits.robust and fit.errors.df is not None:
        columns["df"] = np.where(np.isnan(t), np.nan, fit.errors.df)
    columns |= {"z" if fit.flat_df is None else "t": t, "pvalue": np.exp(log_p)}
    shared = {"rows": "responses", "link": "link"}
    facts = {shared[k]: text for k, text in printout.facts.items() if k in shared}
    notes = (*printout.notes, *misfit(fit))
    if ratios:
        if not (kinds := kinds_of_ratio(fit)):
            link = model.outcome.links[0][1]
            raise ValueError(f"With the {link} link, a coefficient is not the log of a ratio.")
        found = intervals_of(fit, level, "auto", list(kinds), {})
        ends = np.full((len(t), 2), np.nan)
        rows = [fit.names.index(name) for name in kinds]
        ends[rows] = found.ends
        with np.errstate(over="ignore"):
            columns["ratio"] = np.exp(np.where(np.isin(fit.names, list(kinds)), estimates, np.nan))
            columns["low"], columns["high"] = np.exp(ends.T)
        named = " or ".join(dict.fromkeys(kinds.values()))
        facts["ratio"] = f"{named}, with its {percent(level)} interval ({found.method})"
        notes = tuple(dict.fromkeys((*notes, *found.notes)))
    cells = compiled(cells_at)(fit.problem, fit.theta)
    deviance = np.nan if cells is None else float(cells.contributions("deviance").sum())
    if cells is not None:
        on = f"on {plural(fit.df, 'degree')} of freedom"
        facts["deviance"] = f"{number(deviance, 6)} {on} (Pearson's sum {number(fit.chi2, 6)})"
    facts |= {k: printout.facts[k] for k in ("log-likelihood", "errors") if k in printout.facts}
    figures = {"deviance": deviance, "pearson": float(fit.chi2), "df_residual": int(fit.df)}
    return Coefficients(model.title, columns, facts, notes, **figures)  # type: ignore[arg-type]


def kinds_of_ratio(fit: Fit) -> dict[str, str]:
    """For each free coefficient whose exponential is a ratio, of what."""
    model = fit.problem.sole(RegressionModel).model
    outcome = model.outcome
    names = fit.problem.data_terms[0].names
    found: dict[str, str] = {}
    for (parameter, link), design in zip(outcome.links, model.designs, strict=True):
        main = parameter == outcome.main
        kinds = {"logit": "odds ratio", "log": f"ratio of the {parameter}"}
        if main and outcome.family.discrete:
            kinds |= {
                "log": f"{'risk' if outcome.family.has_trials else 'rate'} ratio",
                "cloglog": "hazard ratio",
            }
        elif main and traits_of(outcome.family).lifetime:
            kinds = {"identity" if outcome.of_logs else "log": "time ratio"}
        if link in kinds:
            found |= {
                names.outer(k): kinds[link] for k in design.names if names.outer(k) in fit.names
            }
    return found
