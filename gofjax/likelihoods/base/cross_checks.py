"""A user's `log_prob`, `sample` and `cells` state one law three times. Do they agree?"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.arrays import epsilon, to_host
from gofjax.engine.base.keys import as_key, typed_key
from gofjax.engine.base.records import Array, PyTree, replace
from gofjax.engine.base.shell import check
from gofjax.engine.base.warning import warn
from gofjax.engine.compilation import compiled
from gofjax.engine.snapshots import rowwise
from gofjax.engine.snapshots.program import Program
from gofjax.model.capabilities.drawing import UNCHECKED, Drawing
from gofjax.model.capabilities.tabulation import NOT_FROM_CELLS
from gofjax.model.model import Point
from gofjax.model.observations import Observations
from gofjax.model.parameters import Space
from gofjax.numerics import tolerances
from gofjax.numerics.jacobians import jacobian

# Toys that a user's sampler is checked with.
_DRAWS = 256
# The mean total of the draws is astray beyond so many of their standard deviations, and the second
# share of itself.
_ASTRAY = 8
_SLACK = 1e-3


@check
def require_totals(tabulate: Program, space: Space, data: PyTree) -> None:
    """Totals that match at any parameters are fixed, and cost a degree of freedom each."""
    params = space.unpack(np.clip(rowwise.nudged(space.start), *space.box))
    cells = to_host(compiled(Program.__call__)(tabulate, params, data))
    seen = cells.observed.sum(-1)
    expected = cells.expected.sum(-1)
    match = np.isclose(seen, expected, epsilon(expected) ** tolerances.AGREEMENT, 0).all()
    are_counts = cells.sparsity.any() and np.isfinite(seen + expected).all()
    if are_counts and match != bool(cells.constraints):
        raise ValueError(
            "In cells, the expected counts have the observed totals along the last axis whatever "
            "the parameters are. Pass fixed_total=True."
            if match
            else "With fixed_total=True, the expected counts must have the observed totals along "
            "the last axis. Give counts, and not probabilities."
        )


@check
def warn_unless_drawn_alike(model: Any, observed: Observations, space: Space, theta: Array) -> None:
    if _compare_draws(model, observed, space, theta)[0]:
        warn(
            "sample does not draw what cells expects, in totals or in shares. Correct one of them."
        )


def own_cells_objection(at: Point[Any]) -> str | None:
    given = (at.model, at.observed, at.space, at.theta)
    if at.space.size and not _follows_deviance(*given):
        return NOT_FROM_CELLS
    if not at.offering(Drawing):
        return UNCHECKED
    if _compare_draws(*given)[1]:
        return "drawn cells do not scatter as the table assumes"
    return None


@compiled
def _follows_deviance(model: Any, observed: Observations, space: Space, theta: Array) -> Array:
    def both(theta: Array) -> Array:
        at = Point(model, observed, space, theta)
        return jnp.array([2 * at.cost(theta), model.cells(at).contributions("deviance").sum()])

    own, cells = jacobian(both, jnp.clip(rowwise.nudged(theta), *space.box), reverse=False)[1].T
    return jnp.all(jnp.abs(own - cells) <= epsilon(theta) ** tolerances.NEAR * jnp.abs(own))


@compiled
def _compare_draws(
    model: Any, observed: Observations, space: Space, theta: Array
) -> tuple[Array, Array]:
    """Whether drawn cells lie far from what is expected; and whether their χ² misses its mean."""
    at = Point(model, replace(observed, mask=None), space, theta)
    keys = jax.random.split(typed_key(as_key(0)), _DRAWS)
    drawn = lax.map(lambda key: model.cells(replace(at, observed=model.redraw(key, at))), keys)
    pulls = jnp.sign(drawn.residuals) * jnp.sqrt(jnp.maximum(drawn.deviances, 0))
    totals = drawn.observed.sum(1)
    wanted = model.cells(at).expected.sum()
    astray = jnp.abs(totals.mean() - wanted) > _ASTRAY * totals.std() + _SLACK * jnp.abs(wanted)
    excess = drawn.contributions("pearson").sum(1) - drawn.freedom
    misses = jnp.abs(excess.mean()) > 4 * excess.std() / _DRAWS**0.5
    return astray | jnp.any(jnp.abs(pulls.mean(0)) > 1), misses
