"""A fit as each cluster's gradient and curvature at the estimate.

A replicate's own are then products of its draws with two small tables, however many rows there are.
For a linear model that is the whole refit. For any other it is the first step, and the curvature
for the rest.
"""

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import to_host
from gofjax.engine.base.machine import MOST_UNROLLED
from gofjax.engine.base.records import Array, record, replace, static
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.sharing import unless_ill_conditioned
from gofjax.fitting.errors.leverage import Clusters
from gofjax.inference.bootstrap.designs import Design
from gofjax.inputs.layout import Layout
from gofjax.model.capabilities.cases import Cases, information_roots, scores_at
from gofjax.model.capabilities.curvature import Curvature, expand, magnitude_of
from gofjax.model.expansion import Expansion
from gofjax.model.model import Point
from gofjax.model.observations import Observations, weigh
from gofjax.model.parameters import Space
from gofjax.model.problem import FixedCurvature, Problem
from gofjax.solvers.resolution import Resolution

# The most numbers in the table of curvatures.
_MOST_ENTRIES = 2**24


@record
class _Quadratics(Curvature, Cases):
    """Each unit's cost is a quadratic about `centre`. Its gradient there is its data."""

    centre: Array
    curvatures: Array

    quadratic = separable = exchangeable = True

    def log_prob(self, params: Array, values: Array) -> Array:
        move = params - self.centre
        return -(values + self.curvatures @ move / 2) @ move

    def expand(self, at: Point, stable: bool) -> Expansion:
        factor = at.observed.factor
        if factor is None:
            factor = jnp.ones(at.units, at.theta.dtype)
        slope = factor @ at.values
        curvature = jnp.tensordot(factor, self.curvatures, 1)
        move = at.theta - self.centre
        bend = curvature @ move
        return Expansion((slope + bend / 2) @ move, slope + bend, curvature)

    def cost_and_gradient(self, at: Point) -> tuple[Array, Array]:
        local = self.expand(at, stable=False)
        return local.value, local.gradient

    def scores(self, at: Point) -> tuple[Array, Array | None]:
        return -at.values - self.curvatures @ (at.theta - self.centre), at.observed.count


@record
class ClusterSums:
    """Rows that are not clustered are clusters of one. `resolution` is that of the fit's cost."""

    gradients: Array
    curvatures: Array
    resolution: Resolution
    # Whether the model is linear, so that they are the whole of its cost.
    linear: bool = static()

    @staticmethod
    def suit(problem: Problem, design: Design) -> bool:
        """Whether a product with the tables costs less than a few with the rows."""
        size = problem.space.size
        few = design.count * size <= MOST_UNROLLED * problem.units
        return few and design.count * size**2 <= _MOST_ENTRIES

    @staticmethod
    def of(problem: Problem, theta: Array, design: Design, linear: bool) -> "ClusterSums":
        codes = design.clusters
        clusters = None if codes is None else Clusters.of(np.asarray(codes))
        return to_host(_summed(problem, theta, clusters, linear=linear))

    def posed(
        self, space: Space, theta: Array, counts: Array | None, signs: Array | None
    ) -> Problem:
        """The quadratic model about `theta` of a replicate that counts, or flips, the clusters."""
        gradients = self.gradients if signs is None else self.gradients * signs[:, None]
        vector = Space(theta, *space.box, Layout.of(np.empty(len(theta))), bounded=space.bounded)
        model = _Quadratics(theta, self.curvatures)
        problem = Problem.of(model, Observations(gradients, resampled=counts), vector)
        matrix = model.expand(problem.at(theta)[0], stable=False).curvature
        return replace(
            problem, fixed_curvature=FixedCurvature(matrix, *self.resolution, exact=True)
        )


@compiled
def _summed(
    problem: Problem, theta: Array, clusters: Clusters | None, *, linear: bool
) -> ClusterSums:
    scores, count = scores_at(problem, theta)
    roots = information_roots(problem, theta)
    if count is not None:
        scores = weigh(scores, count[:, None])
        roots = weigh(roots, jnp.sqrt(count)[:, None, None])
    if clusters is None:
        gradients = -scores
        curvatures = _outer_products(roots)
    else:
        gradients = -clusters.in_order([own.sum(1) for own in clusters.gathered(scores)])
        stacks = (own.reshape(own.shape[0], -1, len(theta)) for own in clusters.gathered(roots))
        curvatures = clusters.in_order(list(map(_outer_products, stacks)))
    if linear:
        local = Expansion(problem.cost(theta), gradients.sum(0), curvatures.sum(0))
    else:  # where the rows' information need not add up to the curvature, the rest is shared out
        local = expand(problem, theta, stable=False)
        curvatures += (local.curvature - curvatures.sum(0)) / curvatures.shape[0]
    resolution = Resolution.at(problem, theta, local, magnitude_of(problem))
    gradients *= unless_ill_conditioned(local.curvature)
    return ClusterSums(gradients, curvatures, resolution, linear)


def _outer_products(stacks: Array) -> Array:
    """For each stack of rows, the sum of their outer products."""
    return jnp.einsum("gri,grj->gij", stacks, stacks)
