"""Null hypotheses, as the parameters that they hold."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from gofjax.engine.base.records import Array, record, static
from gofjax.engine.base.shell import holds, require_direct
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.requirements import require_maximum
from gofjax.fitting.core.result import Fit
from gofjax.inference.profile.null_fits import fitted_within
from gofjax.model.capabilities.residuals import Residuals
from gofjax.model.capabilities.scale import is_quasi, log_likelihood_at
from gofjax.model.parameters import check_start

# Two log-likelihoods that agree to this are those of the same model.
SAME_FIT = 1e-6
# A large one may also differ by that for each so many of its size, and by as many roundings.
_LARGE = 1e3


@record
class Null:
    """The alternative's problem with the entries `tested` of its theta held, and fitted."""

    tested: tuple[int, ...] = static()
    fit: Fit

    def rows(self, alternative: Fit) -> np.ndarray:
        """The gradients of what it holds."""
        return alternative.space.tested_by(self.fit.space)

    def theta(self, alternative: Fit) -> Array:
        """The null's estimate as a point of the alternative."""
        return alternative.space.restrict(self.fit.space.fill(self.fit.theta))


def holding(fit: Fit, values: Mapping[str, Any], start: Array | None = None) -> Null:
    """Fit again with `values` held."""
    return holding_each(fit, [values], start)[0]


def holding_each(
    fit: Fit, several: Sequence[Mapping[str, Any]], start: Array | None = None
) -> list[Null]:
    """The same, side by side, for several values of the same parameters."""
    if start is None:  # far towards infinity, the likelihood is too flat to start from
        start = fit.space.start if holds(~fit.success) else fit.theta
    spaces = [fit.space.at(start).under(values) for values in several]
    for space in spaces:
        check_start(space, "null")
    tested = tuple(np.flatnonzero(np.isin(fit.space.free, spaces[0].held)).tolist())
    return [Null(tested, fitted) for fitted in fitted_within(fit, spaces)]


def resolve(fit: Fit, null: Any) -> Null | None:
    """The null as held values, or None for a nested fit that cannot be written that way."""
    if not isinstance(null, Fit):
        return holding(fit, null)
    require_maximum(null, "null", finite=False)
    require_direct("A null that is a fit, and not values to hold,", fit, null)
    require_same_data(fit, null)
    if null.rank >= fit.rank and null.space.size >= fit.space.size:
        raise ValueError(
            f"null has {null.rank} free parameters and fit has {fit.rank}, so it is not nested "
            "within it. Pass the wider model first."
        )
    theirs = dict(zip(null.space.layout.names, null.space.fill(null.theta), strict=True))
    start = np.array([theirs.get(k, value) for k, value in zip(fit.names, fit.theta, strict=True)])
    extra = [i for i, name in enumerate(fit.names) if name not in null.names]
    height = -null.summary.cost if is_quasi(null.problem) else null.loglik
    for values in _embeddings(fit, extra, theirs):
        theta = np.array([values.get(i, value) for i, value in enumerate(start)], fit.theta.dtype)
        gap = compiled(log_likelihood_at)(fit.problem, theta) - height
        if np.abs(gap) < SAME_FIT * (1 + np.abs(height) / _LARGE):
            found = holding(fit, {fit.names[i]: value for i, value in values.items()}, theta)
            if found.fit.rank <= null.rank:
                return found
    return None


def require_same_data(fit: Fit, null: Fit) -> None:
    if fit.n != null.n:
        raise ValueError(
            f"fit used {fit.n} rows and null used {null.n}, so their likelihoods cannot be "
            "compared. Fit both to the rows that they have in common."
        )

    def observed(one: Fit) -> list[Array]:
        noise = [at.model.noise for at in one.problem.offering(Residuals)]
        errors = (noise, np.array(one.traits.estimates_scale))
        return jax.tree.leaves((one.problem.observations(), errors))

    ours = observed(fit)
    theirs = observed(null)
    if len(ours) != len(theirs) or not all(
        np.shape(a) == np.shape(b) and np.allclose(a, b, 1e-12, 0)
        for a, b in zip(ours, theirs, strict=False)
    ):
        raise ValueError(
            "fit and null were made on different rows, weights or errors, so their likelihoods "
            "cannot be compared. Fit both to the same data."
        )


def _embeddings(fit: Fit, extra: list[int], theirs: Mapping[str, float]) -> list[dict[int, Any]]:
    """Values of the extra parameters that might turn the alternative into the null."""
    lower, upper = fit.space.box
    stated: dict[int, Any] = {i: theirs[fit.names[i]] for i in extra if fit.names[i] in theirs}
    unstated = [i for i in extra if i not in stated]
    singles = [
        stated | {i: value}
        for i in unstated
        for value in (0.0, 1.0, lower[i], upper[i])
        if np.isfinite(value) and lower[i] <= value <= upper[i]
    ]
    allowed = all(lower[i] <= 0 <= upper[i] for i in unstated)
    zeros = [stated | dict.fromkeys(unstated, 0.0)] if allowed else []
    # In a linear model nothing can vanish, so the extra terms are all zero or it is no match.
    return list(
        filter(
            None,
            zeros
            if fit.traits.linear or set(fit.traits.coefficients) >= {fit.names[i] for i in extra}
            else singles + zeros,
        )
    )


def require_worse(fit: Fit, null: Fit) -> None:
    if null.loglik > fit.loglik + SAME_FIT + _LARGE * np.finfo(fit.theta.dtype).eps * abs(
        fit.loglik
    ):
        raise ValueError(
            f"The null fits better than its alternative (log-likelihood {null.loglik:.6g} against "
            f"{fit.loglik:.6g}). Either they are not nested, or the alternative stopped at a local "
            "optimum: fit it again from the null's estimates."
        )
