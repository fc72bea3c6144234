"""What the replicates of a fit share, found once: its curvature, and whether its cost is quadratic.

The thresholds are the project's own, set on the benchmarks of large jobs.
"""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import to_host
from gofjax.engine.base.machine import MOST_UNROLLED
from gofjax.engine.base.program_cache import remember, signature
from gofjax.engine.base.records import Array, PyTree, replace
from gofjax.engine.base.settings import settings
from gofjax.engine.base.shell import inspects, is_direct
from gofjax.engine.compilation import compiled
from gofjax.engine.graph.degree import polynomial_degree
from gofjax.engine.snapshots.program import unguarded
from gofjax.fitting.core.result import Fit
from gofjax.likelihoods.extended.random_size import RandomSize
from gofjax.model.capabilities.cases import (
    case_count,
    is_separable,
    reweighted,
)
from gofjax.model.capabilities.curvature import (
    expand,
    has_costly_curvature,
    has_stiff_penalty,
    is_quadratic,
    magnitude_of,
)
from gofjax.model.capabilities.large_sample import LargeSample
from gofjax.model.capabilities.residuals import Residuals
from gofjax.model.capabilities.shortcuts import restated
from gofjax.model.problem import FixedCurvature, Problem, total
from gofjax.numerics import tolerances
from gofjax.numerics.linalg import well_conditioned
from gofjax.solvers.resolution import Resolution

T = TypeVar("T")

# A curvature is steady between replicates only with so many rows for each parameter, and if nothing
# that is drawn as one holds more than this share of it.
_ROWS_EACH = 100
_LARGEST_SHARE = 0.03
# With fewer rows times parameters, finding what is shared would take longer than it saved.
_WORTH_FINDING = 4000
# From so many rows, products with a covariance's factor are most of a step.
_DENSE_ROWS = 200


def is_large(problem: Problem) -> bool:
    """Whether its replicates take long enough for sharing to pay."""
    many_rows = problem.space.size * problem.units >= _WORTH_FINDING
    return many_rows or has_dense_covariance(problem)


def once_for(fit: Fit, given: PyTree, compute: Callable[[], T]) -> T:
    """What `compute` gives. A large fit keeps the last, for the next analysis `given` alike."""
    if not is_direct(fit, given) or not is_large(fit.problem):
        return compute()
    leaves, structure = jax.tree.flatten(given)
    last = vars(fit).get("_shared")
    if last and last[0] == structure and all(map(np.array_equal, last[1], leaves)):
        return last[2]
    found = compute()
    vars(fit)["_shared"] = (structure, leaves, found)
    return found


def is_seen_quadratic(problem: Problem) -> bool:
    """Whether its model says so, or its operations show it, as for a curve with linear terms."""
    if is_quadratic(problem):
        return True
    leaves, structure = jax.tree.flatten(unguarded(problem))

    def find() -> bool:
        def cost(theta: Array, *leaves: Array) -> Array:
            own = jax.tree.unflatten(structure, leaves)
            return total(at.cost(theta) for at in own.at(theta))

        theta = jax.ShapeDtypeStruct((problem.space.size,), problem.space.dtype)
        return polynomial_degree(jax.make_jaxpr(cost)(theta, *leaves), [0]) <= 2

    return remember((polynomial_degree, structure, signature(leaves), settings()), find)


def suits_chords(problem: Problem) -> bool:
    """Whether a replicate's curvature changes little over its search, and is dear to compute."""
    size = problem.space.size
    dear = size > MOST_UNROLLED or (
        size > 1 and is_large(problem) and has_costly_curvature(problem)
    )
    by_rows = problem.offers(RandomSize, auxiliary=False) or is_separable(problem)
    enough = problem.units >= _ROWS_EACH * size
    return dear and by_rows and enough and not has_stiff_penalty(problem)


def has_like_rows(problem: Problem) -> bool:
    """Whether it is a sample with few parameters, in whose toys no row can stand out by design."""
    return problem.alone and problem.offers(LargeSample) and problem.space.size <= MOST_UNROLLED


def has_dense_covariance(problem: Problem) -> bool:
    """If so, a curvature takes a large product for each parameter, and a gradient only two."""
    points = problem.offering(Residuals)
    dense = any(not at.model.noise.is_independent and at.units >= _DENSE_ROWS for at in points)
    return dense and problem.space.size > 2


@inspects(otherwise=None)
def steady_curvature(problem: Problem, theta: Array, together: int) -> FixedCurvature | None:
    """The fit's curvature, if every replicate's is near it. Rows are drawn so many `together`.

    That is so when no row holds much of the information. Then no resample can lose a direction.
    """
    fixed, share = to_host(_with_largest_share(problem, theta))
    if together * share < _LARGEST_SHARE:
        return fixed
    return None


@compiled
def exact_curvature(problem: Problem, theta: Array) -> FixedCurvature:
    """That of a quadratic cost, which replicates share if only their responses differ."""
    fixed = _curvature_at(problem, theta)
    return replace(fixed, matrix=fixed.matrix * unless_ill_conditioned(fixed.matrix), exact=True)


@compiled
def own_curvature(problem: Problem, theta: Array) -> FixedCurvature:
    """The fit's, for replicates whose own are known to be near it."""
    return _curvature_at(*_where_steps_are_taken(problem, theta))


@compiled
def starting_curvature(problem: Problem, theta: Array) -> FixedCurvature:
    """That of any curve, which is a replicate's own only at its start."""
    return replace(_curvature_at(problem, theta), steady=False)


def unless_ill_conditioned(curvature: Array) -> Array:
    """1; or NaN, which leaves replicates to the careful pass, if one step would lose its digits."""
    scale = jnp.sqrt(jnp.diag(curvature))
    accurate, _ = well_conditioned(curvature / scale / scale[:, None], tolerances.AGREEMENT)
    return jnp.where(accurate, 1, jnp.nan).astype(curvature.dtype)


def _where_steps_are_taken(problem: Problem, theta: Array) -> tuple[Problem, Array]:
    if (easier := restated(problem)) is None:
        return problem, theta
    return easier.problem, easier.there(theta)


def _curvature_at(problem: Problem, theta: Array) -> FixedCurvature:
    local = expand(problem, theta, stable=False)
    resolution = Resolution.at(problem, theta, local, magnitude_of(problem))
    return FixedCurvature(local.curvature, resolution.variance, resolution.rounding)


@compiled
def _with_largest_share(problem: Problem, theta: Array) -> tuple[FixedCurvature, Array]:
    """The curvature, and the most of it that one row holds: the largest leverage."""
    problem, theta = _where_steps_are_taken(problem, theta)

    def curvature(factors: Array) -> tuple[Array, FixedCurvature]:
        fixed = _curvature_at(reweighted(problem, factors), theta)
        return fixed.matrix, fixed

    ones = jnp.ones(case_count(problem), theta.dtype)
    matrix, pull_back, fixed = jax.vjp(curvature, ones, has_aux=True)
    return fixed, jnp.max(jnp.abs(pull_back(jnp.linalg.inv(matrix))[0]))
