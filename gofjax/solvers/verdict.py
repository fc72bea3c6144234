"""Deciding whether the point where a search ended is an optimum, and if not, why not."""

import jax.numpy as jnp

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array
from gofjax.engine.snapshots.program import may_have_kinks
from gofjax.model.capabilities.curvature import (
    is_endless,
    is_factored,
    is_quadratic,
    magnitude_of,
)
from gofjax.model.problem import Problem
from gofjax.results.status import Status
from gofjax.solvers import cheaply, steps
from gofjax.solvers.infinite_optimum import way_to_infinity
from gofjax.solvers.kinks import follow_kinks, stand_in_curvature
from gofjax.solvers.newton import Descent
from gofjax.solvers.resolution import Resolution
from gofjax.solvers.solution import Effort, Solution
from gofjax.solvers.steps import predicted_fall

# A scale that has grown by this much, with no optimum in sight, marks a pole of the likelihood.
_BLOWN_UP = 1e6


def careful_verdict(problem: Problem, start: Array, end: Descent, effort: Effort) -> Solution:
    """Judge from fresh scales, the sign of the curvature, and probes further downhill."""
    magnitude = magnitude_of(problem)
    on_kink: Array = jnp.zeros((), bool)
    if may_have_kinks(problem):
        resolution = Resolution.at(problem, end.theta, end.local, magnitude)
        end, on_kink = follow_kinks(problem, end, resolution, effort.follows_kinks)
    theta = end.theta
    local = end.local
    space = problem.space
    scale = steps.natural_scale(local)
    moving = steps.movable(space, theta, local, scale)
    responds = scale
    if may_have_kinks(problem):  # the rows' slopes may cancel exactly, as they do at a median
        responds = scale + jnp.abs(jnp.diag(stand_in_curvature(problem, theta, local)))
    spectral = cheaply.spectral if effort.tries_cholesky else steps.spectral
    spectrum = spectral(local, scale, moving)
    pulls = jnp.where(moving, local.gradient, 0) @ spectrum.whitener
    decrement = jnp.sum(pulls**2)
    resolution = Resolution.at(problem, theta, local, magnitude)
    wanted = resolution.close_enough + (effort.tolerance or 0.0) ** 2 * resolution.variance
    # A slope along a direction without curvature also means that this is no optimum.
    stray = jnp.where(moving, local.gradient / spectrum.scale, 0) @ spectrum.null_vectors
    close = on_kink | (decrement + jnp.sum(stray**2) <= wanted)
    concave = ~on_kink & jnp.any(spectrum.kept & (spectrum.values < -(epsilon(theta) ** 0.5)))

    pulls = jnp.where(on_kink, 0, pulls)
    endless, moved = way_to_infinity(problem, start, end, spectrum, pulls, resolution)
    if (seen := is_endless(problem, theta)) is not None:
        endless |= seen
    concave &= ~endless & jnp.all(moved == theta)
    theta = jnp.where(close, moved, theta)

    diverging = end.progress is not None and end.progress.diverging
    pole = jnp.any((scale > _BLOWN_UP * end.first_scale) & (end.first_scale > 0))
    findings = {
        Status.NOT_FINITE: ~local.finite,
        Status.UNBOUNDED: (~close | concave) & pole & (not is_factored(problem)),
        Status.RUNAWAY: ~close & diverging,
        Status.ITERATION_LIMIT: ~close & (end.iterations >= effort.iterations),
        Status.STALLED: ~close,
        Status.SADDLE: concave,
        Status.NO_FINITE_OPTIMUM: endless,
        Status.FLAT: _on_plateau(problem, theta, responds),
    }
    status = jnp.select(list(findings.values()), list(findings), Status.CONVERGED)
    rank = spectrum.rank + jnp.sum((responds > 0) & ~moving)
    return Solution(
        theta=theta,
        cost=local.value,
        status=_int(status),
        iterations=end.iterations,
        rank=_int(rank),
        expansion=local,
    )


def quick_verdict(problem: Problem, end: Descent) -> Solution:
    """Take the last, small step without evaluating it. It was found with a definite curvature."""
    scale = steps.natural_scale(end.local)
    fine = jnp.where(_on_plateau(problem, end.theta, scale), Status.FLAT, Status.CONVERGED)
    cost = end.local.value - predicted_fall(end.local, end.trial - end.theta)
    status = jnp.where(end.converged, fine, Status.STALLED)
    return Solution(
        theta=end.trial,
        cost=cost,
        status=_int(status),
        iterations=end.iterations,
        rank=_int(jnp.sum(scale > 0)),
    )


def _on_plateau(problem: Problem, theta: Array, scale: Array) -> Array:
    """Whether a parameter has no effect, though no other is on a bound or held at zero.

    Those can switch part of a model off, as an amplitude does its peak's position.
    """
    space = problem.space
    switched_off = jnp.any(space.on_bound(theta)) | is_quadratic(problem)
    if space.held:
        switched_off |= jnp.any(space.values[jnp.array(space.held)] == 0)
    return jnp.any(scale == 0) & ~switched_off


def _int(value: Array) -> Array:
    return jnp.asarray(value, jnp.int32)
