"""Links that reach a parameter's limit at a finite predictor, as the log does a chance of 1.

The optimum may lie on that edge, which is a linear constraint on the coefficients. Newton's method
cannot follow a cliff, so just short of it the cost goes on as a steep parabola: the quadratic
penalty method (Nocedal and Wright 2006, 17.1).
"""

import math

import jax
import jax.numpy as jnp
from jax import lax

from gofjax.distributions.base.family import Params
from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.records import Array, PyTree
from gofjax.regressions.families.outcomes import Outcome

# The parabola starts this power of the precision inside the edge: 1e-7 in float64.
_MARGIN = 0.45
# The strongest pull goes this share of the way from there to the edge.
_GIVE = 0.1


def edges_of(outcome: Outcome) -> dict[str, tuple[float, float]]:
    """The range of each predictor that has an edge. Only counts have a finite cost there."""
    found = {}
    for name, link in outcome.links if outcome.family.discrete else ():
        low, high = outcome.family.limits[name]
        if link == "log" and high is not None:
            found[name] = (-math.inf, math.log(high))
        elif link == "identity" and low is not None:
            found[name] = (low, math.inf if high is None else high)
        elif link == "sqrt":
            found[name] = (0.0, math.inf)
    return found


def penalised_costs(outcome: Outcome, inputs: Params, values: PyTree, most_pull: Array) -> Array:
    margin = epsilon(inputs[outcome.main]) ** _MARGIN
    inside: Params = {}
    beyond: Params = {}
    for name, (low, high) in edges_of(outcome).items():
        inside[name] = jnp.clip(inputs[name], low + margin, high - margin)
        beyond[name] = inputs[name] - inside[name]

    def costs(own: Params) -> Array:
        return outcome.costs(inputs | own, values)

    slopes = lax.stop_gradient(jax.grad(lambda own: costs(own).sum())(inside))
    stiffness = (most_pull / (_GIVE * margin)).astype(inputs[outcome.main].dtype)
    parabolas = [(slopes[name] + stiffness * step / 2) * step for name, step in beyond.items()]
    return costs(inside) + sum(parabolas)


def on_an_edge(outcome: Outcome, inputs: Params) -> Array:
    """Which rows are pressed against one."""
    margin = epsilon(inputs[outcome.main]) ** _MARGIN
    ranges = edges_of(outcome).items()
    passed = [
        (inputs[k] <= low + margin) | (inputs[k] >= high - margin) for k, (low, high) in ranges
    ]
    return jnp.any(jnp.stack(passed), 0)
