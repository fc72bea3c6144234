"""The covariance of an estimate, and what the data leave undetermined."""

import enum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.arrays import epsilon, select
from gofjax.engine.base.derivatives import jvp_of_perturbed
from gofjax.engine.base.promotion import in_full_precision
from gofjax.engine.base.records import Array, record, replace
from gofjax.engine.graph.intrinsics import intrinsic
from gofjax.engine.snapshots.program import may_have_kinks
from gofjax.model.capabilities.cases import score_variance, scores_at
from gofjax.model.capabilities.curvature import (
    expand,
    is_factored,
    observed_along,
    observed_information,
)
from gofjax.model.capabilities.scale import FittedScatter, dispersion_of, fitted_scatter
from gofjax.model.capabilities.support import irregular
from gofjax.model.expansion import Expansion
from gofjax.model.observations import weigh
from gofjax.model.problem import Problem
from gofjax.numerics import tolerances
from gofjax.numerics.linalg import Spectrum, solve_definite
from gofjax.results.result import Stored

# A factor's pivot is the root of a curvature, so at this power of the precision half the digits are
# left.
_HALF_THE_DIGITS = 0.25


class Quality(enum.IntEnum):
    """Which matrix the errors came from, where the first choice was not positive definite."""

    ACCURATE = 0
    EXPECTED_INSTEAD = 1
    BOUNDS_HELD = 2
    NOT_DEFINITE = 3


@record
class Errors(Stored):
    """`inverse` is a generalised inverse of the information, before any estimated scale.

    It is right for every combination of parameters that the data determine. The others have a
    component along the columns of `null`, which are in coordinates multiplied by `scale`.
    `pressure` is what `pressure_on_bounds` added to the information's diagonal.
    """

    inverse: Array
    null: Array
    scale: Array
    undetermined: Array
    unavailable: Array
    rank: Array
    condition: Array
    quality: Array
    pressure: Array
    # The degrees of freedom of each error, where each has its own.
    df: Array | None = None

    @staticmethod
    def given(covariance: Array) -> "Errors":
        """Errors that were found some other way than from the information."""
        variances = jnp.diag(covariance)
        unavailable = ~jnp.isfinite(variances)
        return Errors(
            jnp.where(unavailable | unavailable[:, None], 0, covariance),
            jnp.zeros_like(covariance),
            jnp.ones_like(variances),
            jnp.zeros_like(unavailable),
            unavailable,
            jnp.int32(len(variances)),
            jnp.full((), jnp.nan, variances.dtype),
            jnp.int32(Quality.ACCURATE),
            jnp.zeros_like(variances),
        )

    def determines(self, gradients: Array) -> Array:
        """Whether the data determine functions with these gradients, given as rows."""
        scaled = gradients / self.scale
        leak = jnp.sum((scaled @ self.null) ** 2, -1)
        return leak <= epsilon(self.scale) ** tolerances.NEGLIGIBLE * jnp.sum(scaled**2, -1)


def pressure_on_bounds(problem: Problem, theta: Array, local: Expansion) -> jax.Array:
    """The information that a bound gives about a parameter which the data push against it.

    The likelihood falls away from the bound as exp(-slope × distance), whose variance is
    1 / slope², however little the cost curves. So that parameter cannot trade off with the others.
    """
    lower, upper = problem.space.box
    slope = local.gradient
    outwards = (theta <= lower) & (slope > 0) | (theta >= upper) & (slope < 0)
    pressed = outwards & (slope**2 < jnp.inf)
    dispersion = dispersion_of(problem, local.value, len(theta))
    return jnp.where(pressed, slope, 0) ** 2 / jnp.where(dispersion > 0, dispersion, 1)


def assess(problem: Problem, theta: Array, local: Expansion | None = None) -> Errors:
    """The errors of the minimum of the cost. `local` is the expansion there, if it is known."""
    return _corrected(invert_information(problem, theta, local), problem, theta)


def invert_information(
    problem: Problem, theta: Array, local: Expansion | None = None, observed: bool = True
) -> Errors:
    """Errors from the information at `theta`.

    Without `observed`, they come from the solver's own curvature.
    """
    if not problem.space.size:
        return Errors.given(jnp.zeros((0, 0), theta.dtype))
    still, point = lax.stop_gradient((problem, theta))
    if local is None:
        local = expand(still, point, stable=True)
    matrix = observed_information(still, point) if observed else None
    if matrix is not None and local.root is None:
        local = replace(local, curvature=matrix)
        matrix = None
    regular = jnp.ones(len(point), bool)
    pressure = jnp.zeros_like(point)
    if may_have_kinks(still) and not is_factored(still):
        # A cost made of straight pieces, as for a median, has a minimum but no curvature there.
        regular = (jnp.diag(local.curvature) != 0) | jnp.all(scores_at(still, point)[0] == 0, 0)
    if still.space.bounded:
        on_bound = still.space.on_bound(point)
        curvature = jnp.abs(jnp.diag(local.curvature))
        regular &= ~(on_bound & ~((curvature > 0) & (curvature < jnp.inf)))
        regular &= ~irregular(still, point)
        pressure = pressure_on_bounds(still, point, local)
        root = None if local.root is None else jnp.vstack([local.root, jnp.diag(pressure**0.5)])
        local = replace(local, curvature=local.curvature + jnp.diag(pressure), root=root)
    errors, spectrum = _invert(local, regular)
    if still.space.bounded and local.root is None:
        # On a bound the cost need not curve upwards, and the others' errors are then conditional.
        conditional, _ = _invert(local, regular & ~on_bound)
        errors = select(errors.quality == Quality.NOT_DEFINITE, conditional, errors)
    if matrix is not None:
        whitener = spectrum.whitener
        whitened = observed_along(still, point, whitener)
        if whitened is None:
            whitened = whitener.T @ matrix @ whitener
        errors = _refine(errors, spectrum, whitened + (whitener.T * pressure) @ whitener)
    preferred = observed & (errors.quality != Quality.EXPECTED_INSTEAD)
    inverse = _differentiable(errors.inverse, problem, theta, preferred)
    return replace(errors, inverse=inverse, pressure=pressure)


def _corrected(errors: Errors, problem: Problem, theta: Array) -> Errors:
    """For weighted events or a fitted scatter, the inverse information is not the covariance."""
    if scatter := fitted_scatter(problem):
        at = problem.sole(FittedScatter, theta)
        df = jnp.asarray(problem.rows - errors.rank + len(scatter), theta.dtype)
        ratio = jnp.where(df > 0, at.model.squares(at) / df, jnp.nan)
        factors = jnp.where(np.isin(problem.space.names, scatter), 1, jnp.sqrt(ratio))
        inverse = errors.inverse * factors * factors[:, None]
        return replace(errors, inverse=inverse, df=jnp.full_like(theta, df))
    spread = score_variance(problem, theta) if len(theta) else None
    if spread is None:
        return errors
    spread = jnp.where(errors.unavailable | errors.unavailable[:, None], 0, spread)
    inverse = errors.inverse @ (spread + jnp.diag(errors.pressure)) @ errors.inverse
    return replace(errors, inverse=inverse, df=jnp.full_like(theta, _df_of_weights(problem)))


def _df_of_weights(problem: Problem) -> Array:
    """Satterthwaite's, for a variance that is a sum of the events' squared weights.

    They are few if a few weights are large. In a cell, the events are taken to weigh alike.
    """
    sums = []
    for observed in (term.observed for term in problem.terms if term.observed.weighted):
        if (squares := observed.variances) is not None:
            events = observed.values**2 / jnp.where(squares > 0, squares, 1)
            fourths = squares**2 / jnp.maximum(events, 1)
        else:
            assert observed.events is not None
            squares = observed.events**2
            fourths = observed.events**4
        sums.append([jnp.sum(weigh(power, observed.count)) for power in (squares, fourths)])
    squares, fourths = lax.stop_gradient(jnp.array(sums).sum(0))
    return squares**2 / fourths


def _invert(local: Expansion, used: Array) -> tuple[Errors, Spectrum]:
    scale = jnp.sqrt(jnp.abs(jnp.diag(local.curvature)))
    spectrum = Spectrum.of(local.curvature, local.root, scale, used)
    eps = epsilon(scale)
    whitener = spectrum.whitener
    null = jnp.where(used[:, None], spectrum.null_vectors, 0)
    definite = jnp.isfinite(jnp.sum(jnp.where(used, scale, 0)))
    definite &= ~jnp.any(spectrum.kept & (spectrum.values < 0))
    kept = jnp.where(spectrum.kept, jnp.abs(spectrum.values), jnp.inf)
    quality = jnp.where(jnp.all(used), Quality.ACCURATE, Quality.BOUNDS_HELD)
    errors = Errors(
        jnp.where(used & used[:, None], whitener @ whitener.T, 0),
        null,
        jnp.where(used, spectrum.scale, 1),
        jnp.sum(null**2, 1) > eps**tolerances.NEGLIGIBLE,
        ~used | ~definite,
        (spectrum.rank + jnp.sum(~used)).astype(jnp.int32),
        jnp.max(jnp.abs(spectrum.values)) / jnp.min(kept),
        jnp.where(definite, quality, Quality.NOT_DEFINITE).astype(jnp.int32),
        jnp.zeros_like(scale),
    )
    return errors, spectrum


def _refine(errors: Errors, spectrum: Spectrum, matrix: Array) -> Errors:
    """Invert `matrix`, which is in the coordinates that make the solver's curvature the identity.

    That keeps the rank and the accuracy of the stabler factorisation.
    """
    whitener = spectrum.whitener
    near_identity = matrix + jnp.diag(~spectrum.kept)
    factor = jnp.linalg.cholesky(near_identity)
    half = jax.scipy.linalg.solve_triangular(factor, whitener.T, lower=True)
    usable = jnp.min(jnp.diag(factor)) > epsilon(matrix) ** _HALF_THE_DIGITS
    fallback = jnp.maximum(errors.quality, Quality.EXPECTED_INSTEAD)
    return replace(
        errors,
        inverse=jnp.where(usable, half.T @ half, errors.inverse),
        quality=jnp.where(usable, errors.quality, fallback).astype(jnp.int32),
    )


@jax.custom_jvp
@intrinsic("inverse_information")
def _differentiable(inverse: Array, problem: Problem, theta: Array, preferred: Array) -> Array:
    """`inverse`, with the derivative of an inverse, and not that of its factorisation."""
    return inverse


@in_full_precision
def _inverse_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    _, problem, theta, preferred = primals

    def information(problem: Problem, theta: Array) -> Array:
        local = expand(problem, theta, stable=False)
        matrix = observed_information(problem, theta)
        if matrix is None:
            matrix = local.curvature
        else:
            matrix = jnp.where(preferred, matrix, local.curvature)
        if not problem.space.bounded:
            return matrix
        return matrix + jnp.diag(pressure_on_bounds(problem, theta, local))

    inverse = _differentiable(*primals)
    change = jvp_of_perturbed(information, (problem, theta), tangents[1:3])[1]
    return inverse, -inverse @ change @ inverse


_differentiable.defjvp(_inverse_jvp, symbolic_zeros=True)


def from_information(matrix: Array) -> Errors:
    """Errors from an information matrix that is already at hand."""
    zeros = jnp.zeros(len(matrix), matrix.dtype)
    return _invert(Expansion(zeros.sum(), zeros, matrix), jnp.ones(len(matrix), bool))[0]


def assess_quickly(problem: Problem, theta: Array) -> tuple[Errors, Array]:
    """Errors by a direct inverse, and whether the case was regular enough for that to be right."""
    local = expand(problem, theta, stable=False)
    matrix = observed_information(problem, theta)
    if matrix is None:
        matrix = local.curvature
    pressure = jnp.zeros_like(theta)
    curved = jnp.all(jnp.diag(matrix) > 0)
    if problem.space.bounded:
        pressure = pressure_on_bounds(problem, theta, local)
        matrix += jnp.diag(pressure)
    scale = jnp.sqrt(jnp.diag(matrix))
    units = scale * scale[:, None]
    basis = jnp.eye(len(theta), dtype=theta.dtype)
    inverse, pivot = jax.vmap(solve_definite, (None, 0), (0, None))(matrix / units, basis)
    regular = (pivot > epsilon(theta) ** tolerances.NEAR) & ~jnp.any(irregular(problem, theta))
    errors = replace(Errors.given(inverse / units), scale=scale, pressure=pressure)
    return _corrected(errors, problem, theta), regular & curved
