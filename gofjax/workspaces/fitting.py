"""Fitting a HistFactory workspace."""

from collections.abc import Mapping, Sequence
from typing import Any

from gofjax.engine.base.warning import warn
from gofjax.fitting.core.estimation import solve
from gofjax.fitting.core.estimators import MaximumLikelihood
from gofjax.fitting.core.result import Fit
from gofjax.model.capabilities.reporting import fault_at
from gofjax.workspaces.documents import completed, loaded
from gofjax.workspaces.posing import posed
from gofjax.workspaces.schema import Workspace, checked


def histfactory(
    workspace: Any,
    patch: Any = None,
    *,
    measurement: str | None = None,
    signal: Any = None,
    bounds: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
) -> Fit:
    """Fit a workspace in pyhf's format. It and `patch` are paths, or parsed JSON.

    `patch` is a JSON Patch, a list of them, or a patch set, from which `signal` picks one by its
    name or its values. `measurement` is the first unless named. `bounds` and `fixed` take the place
    of its settings, and a fixed value of None frees a parameter.
    """
    read = checked(completed(loaded("workspace", workspace), patch, signal), measurement)
    (problem,) = posed([read], bounds, fixed)
    if fault := fault_at(problem, problem.space.start):
        raise ValueError(
            f"At the workspace's starting values, {fault}. Correct its samples or data."
        )
    _warn_of_near_names(read, problem.space.layout.keys or ())
    fit = solve(problem, MaximumLikelihood())
    if fit.poi in fit.names and fit.summary.at_upper[0]:
        warn(
            f"{fit.poi} stopped at the top of its range, which cuts its errors and tests short. "
            f"Widen that, as in bounds={{{fit.poi!r}: (0, None)}}."
        )
    return fit


def _warn_of_near_names(workspace: Workspace, names: Sequence[str]) -> None:
    """Settings for no parameter are common in published files, and only near misses are typos."""
    known = {name.lower(): name for name in names}
    for given in (*workspace.settings, workspace.poi):
        if given not in names and (near := known.get(given.lower().removeprefix("alpha_"))):
            warn(f"The measurement's {given!r} names no modifier, so is not used. Is it {near!r}?")
