"""Fitting a HistFactory workspace."""

from collections.abc import Mapping
from typing import Any

from gofjax.estimation.estimators import MaximumLikelihood
from gofjax.estimation.fit import solve
from gofjax.estimation.result import Fit
from gofjax.likelihoods.workspace.documents import completed, loaded
from gofjax.likelihoods.workspace.posing import posed
from gofjax.likelihoods.workspace.schema import checked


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
    document = completed(loaded("workspace", workspace), patch, signal)
    (problem,) = posed([checked(document, measurement)], bounds, fixed)
    return solve(problem, MaximumLikelihood())
