"""What several subcommands do with a fit."""

from typing import Any

from gofjax.cli.session import FitFailed, Session
from gofjax.fitting.core.printout import runaway
from gofjax.fitting.core.result import Fit
from gofjax.inference.bootstrap.bootstrap import bootstrap as bootstrap_fit
from gofjax.inference.derived.comparison import compare_intervals
from gofjax.inference.testing.goodness.lack_of_fit import repeats


def shown(session: Session, fit: Fit) -> Fit:
    session.show("fit", fit)
    require_success(fit)
    return fit


def require_success(fit: Fit) -> None:
    if not fit.success:
        raise FitFailed(runaway(fit).partition(" gj.")[0] or f"The fit failed: {fit.message}.")


def has_repeats(fit: Fit) -> bool:
    """Whether rows with the same x scatter, so that the fit can be tested with no sigma."""
    groups = repeats(fit)
    return (
        groups is not None
        and len(set(zip(groups, fit.problem.data, strict=True))) > max(groups) + 1
    )


def uncertainty(
    session: Session, fit: Fit, resamples: int | None, profile: bool, group: str = ""
) -> None:
    def show(name: str, result: Any) -> None:
        session.show(f"{name} {group}".strip(), result, group)

    if profile:
        show("profile", compare_intervals(fit, methods=["wald", "auto"]))
    if resamples:
        session.progress(f"Bootstrapping {resamples:,} times.")
        show("bootstrap", bootstrap_fit(fit, resamples, key=session.seed))


def scales(log_x: bool, log_y: bool) -> dict[str, Any]:
    return {"xscale": "log" if log_x else "linear", "yscale": "log" if log_y else "linear"}
