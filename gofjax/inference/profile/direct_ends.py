"""The end of a profile interval as the root of one system, from gradients alone.

With many rows a curvature is costly and the profile is nearly a parabola. Each step then goes to
where the present quadratic model has its end (Venzon and Moolgavkar 1988), and BFGS mends that
model. Anything unusual is left to the search along the profile.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array
from gofjax.model.problem import Problem
from gofjax.numerics import tolerances

# Several times what a near parabola needs.
_MOST_STEPS = 40
# A step goes at most this many σ, and the end is within this factor of where Wald's would be.
_LONGEST = 1.0
_SKEW = 3.0


class _State(NamedTuple):
    theta: Array
    gradient: Array
    step: Array
    covariance: Array
    lowest: Array
    length: Array
    steps: Array


def direct_end(
    problem: Problem,
    best: Array,
    least: Array,
    covariance: Array,
    towards: Array,
    rise: Array,
) -> tuple[Array, Array, Array]:
    """Where `towards` @ theta is greatest among costs `rise` above the `least`; the lowest rise;
    and whether it was found. The `covariance` is the inverse curvature at `best`.
    """
    lower, upper = problem.space.box
    tolerance = epsilon(best) ** tolerances.NEAR

    def planned(value: Array, gradient: Array, covariance: Array) -> tuple[Array, Array]:
        back = covariance @ gradient
        along = covariance @ towards
        room = jnp.maximum(2 * (rise - value) + gradient @ back, 0)
        pull = jnp.sqrt(room / (towards @ along)) * towards - gradient
        length = jnp.sqrt(pull @ covariance @ pull)
        return covariance @ pull / jnp.maximum(length / _LONGEST, 1), length

    def iterate(now: _State) -> _State:
        theta = now.theta + now.step
        cost, gradient = jax.value_and_grad(problem.cost)(theta)
        change = gradient - now.gradient
        bend = change @ now.step
        turn = jnp.eye(len(best), dtype=best.dtype) - now.step[:, None] * change / bend
        mended = turn @ now.covariance @ turn.T + now.step[:, None] * now.step / bend
        covariance = jnp.where(bend > 0, mended, now.covariance)
        step, length = planned(cost - least, gradient, covariance)
        length = jnp.where(jnp.all((theta > lower) & (theta < upper)), length, jnp.nan)
        lowest = jnp.fmin(now.lowest, cost - least)
        return _State(
            theta=theta,
            gradient=gradient,
            step=step,
            covariance=covariance,
            lowest=lowest,
            length=length,
            steps=now.steps + 1,
        )

    zero = jnp.zeros((), best.dtype)
    no_gradient = jnp.zeros_like(best)
    step, sigmas = planned(zero, no_gradient, covariance)
    first = _State(
        theta=best,
        gradient=no_gradient,
        step=step,
        covariance=covariance,
        lowest=zero,
        length=sigmas,
        steps=jnp.zeros((), jnp.int32),
    )
    last = lax.while_loop(
        lambda s: (s.length > tolerance) & (s.steps < _MOST_STEPS), iterate, first
    )
    end = last.theta + last.step
    skew = towards @ (end - best) / (sigmas * jnp.sqrt(towards @ covariance @ towards))
    return end, last.lowest, (last.length <= tolerance) & (skew > 1 / _SKEW) & (skew < _SKEW)
