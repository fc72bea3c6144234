"""The errors of a regression whose data are separated, as by an arm with no events.

The rows that are predicted perfectly hold no information in the limit. The others decide the rest.
"""

import numpy as np

from gofjax.engine.base.arrays import epsilon, to_host
from gofjax.engine.base.records import Array, replace
from gofjax.engine.base.shell import inspects
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.result import Fit
from gofjax.fitting.errors.covariance import Errors
from gofjax.model.capabilities.curvature import expand, information_in
from gofjax.model.problem import Problem, total
from gofjax.results.status import Status

# A direction has run off if it keeps less than this power of the precision, 1e-7 in float64, of
# the information that it had at the start.
_FADED = 0.45
# What is left of the faded information tilts a direction by up to so many times as much.
_TILT = 100


def with_limiting_errors(fit: Fit) -> Fit:
    """The fit with infinite errors for what runs off, if it is a separated regression."""
    errors = _limiting_errors(fit)
    if errors is None:
        return fit
    return replace(fit, eager_errors=errors)


@inspects(otherwise=False)
def is_separated(fit: Fit) -> bool:
    """Whether it is a regression whose other coefficients have estimates and errors."""
    regression = fit.traits.coefficients and fit.traits.dense and not fit.batch_shape
    return bool(regression and fit.status == Status.NO_FINITE_OPTIMUM)


@inspects(otherwise=None)
def _limiting_errors(fit: Fit) -> Errors | None:
    if not is_separated(fit):
        return None
    errors = fit.errors
    free = ~fit.flat_at_bound
    at_start, at_end = (
        np.nan_to_num(matrix)[np.ix_(free, free)]
        for matrix in to_host(_informations(fit.problem, fit.theta))
    )
    rounding = epsilon(fit.theta)
    scale = np.sqrt(np.diag(at_start))
    scale[scale == 0] = 1
    sizes, axes = np.linalg.eigh(at_start / scale / scale[:, None])
    aliased = sizes <= len(sizes) * rounding * sizes.max()
    whitener = axes[:, ~aliased] / np.sqrt(sizes[~aliased]) / scale[:, None]
    shares, turn = np.linalg.eigh(whitener.T @ at_end @ whitener)
    directions = whitener @ turn
    faded = shares < rounding**_FADED

    size = fit.space.size
    inverse = np.zeros((size, size))
    null = np.zeros((size, size))
    scales = np.ones(size)
    kept = directions[:, ~faded]
    inverse[np.ix_(free, free)] = kept / shares[~faded] @ kept.T
    lost = np.hstack([axes[:, aliased], directions[:, faded] * scale[:, None]])
    null[free, : lost.shape[1]] = np.linalg.qr(lost)[0]
    scales[free] = scale
    # What is left of the faded information tilts each direction by about as much.
    null[np.abs(null) < rounding**_FADED * _TILT] = 0
    return replace(
        errors,
        inverse=inverse.astype(fit.theta.dtype),
        null=null.astype(fit.theta.dtype),
        scale=scales.astype(fit.theta.dtype),
        undetermined=null.any(1),
        unavailable=~free,
    )


@compiled
def _informations(problem: Problem, theta: Array) -> tuple[Array, Array]:
    at_start = expand(problem, problem.space.start, stable=True).curvature
    return at_start, total(map(information_in, problem.at(theta)))
