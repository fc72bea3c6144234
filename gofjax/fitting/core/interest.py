"""The one parameter that an analysis is about, which a workspace names for itself."""

import numpy as np

from gofjax.engine.base.records import replace
from gofjax.engine.base.shell import require_direct
from gofjax.fitting.core.estimation import solved_together
from gofjax.fitting.core.estimators import MaximumLikelihood
from gofjax.fitting.core.requirements import require_likelihood, require_usable
from gofjax.fitting.core.result import Fit
from gofjax.model.parameters import Space

# A workspace's bounds on its signal strength are only a range for a minimiser to search.
STRENGTHS = (0.0, 1e9)


def of_interest(fit: Fit, name: str | None, what: str) -> str:
    """The name that was given, or else the workspace's own."""
    require_likelihood(fit)
    require_direct(what, fit)
    if name is None and (name := fit.poi) is None:
        raise ValueError("This fit has no parameter of interest of its own. Name one.")
    if not isinstance(name, str):
        raise TypeError(f"name must be a parameter's name; got {name!r}. Give a level as level=.")
    if name == fit.poi and name not in fit.names and f"{name}[0]" not in fit.names:
        raise ValueError(
            f"{name} is fixed, and this needs a fit in which it is free. If the workspace fixes "
            f"it, pass fixed={{{name!r}: None}} to gj.histfactory."
        )
    position(fit, name)
    return name


def position(fit: Fit, name: str) -> int:
    where = fit.space.positions("name", name)
    if len(where) != 1:
        raise ValueError(f"name must be one scalar parameter, as in {fit.names[where[0]]!r}.")
    return int(where[0])


def as_signal(fit: Fit, name: str) -> tuple[Fit, float]:
    """The fit in which the parameter's lower bound means no signal, and that bound."""
    i = position(fit, name)
    if fit.poi is not None and fit.names[i] in (fit.poi, f"{fit.poi}[0]"):
        fit = rebounded(fit, i, *STRENGTHS)
        require_usable(fit, f"The fit with {name} from 0 up")
    if np.isinf(floor := float(fit.space.box[0][i])):
        raise ValueError(
            f"This needs the value of {name} that means no signal. Give the fit that as its "
            "lower bound."
        )
    return fit, floor


def rebounded(fit: Fit, i: int, low: float, high: float) -> Fit:
    """The fit with other bounds on one parameter. It is solved again only if they matter."""
    space = with_bounds(fit.space, i, low, high)
    value = fit.theta[i]
    lower, upper = fit.space.box
    if low <= value <= high and (value > lower[i] or value == low) and value < upper[i]:
        return replace(fit, problem=fit.problem.within(space))
    problem = fit.problem.within(space.at(np.clip(fit.theta, *space.box)))
    return solved_together([problem], MaximumLikelihood())[0]


def with_bounds(space: Space, i: int, low: float, high: float) -> Space:
    own = np.arange(space.layout.size) == space.free[i]
    lower = np.where(own, low, space.lower)
    upper = np.where(own, high, space.upper)
    return replace(space, values=space.values.clip(lower, upper), lower=lower, upper=upper)
