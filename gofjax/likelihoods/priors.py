"""A penalty on the parameters, as a term of a sum."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from gofjax.engine.base.records import Array, PyTree, record
from gofjax.engine.snapshots.program import Program, trace
from gofjax.inputs.signatures import Converted
from gofjax.likelihoods.base.likelihood import Likelihood, Specification
from gofjax.model.capabilities.curvature import information_in
from gofjax.model.capabilities.drawing import Drawing
from gofjax.model.capabilities.expectation import Expectation
from gofjax.model.capabilities.reporting import Reporting
from gofjax.model.capabilities.tabulation import Tabulation
from gofjax.model.cells import Cells
from gofjax.model.model import Bound, Point, float_dtype
from gofjax.model.observations import Observations
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem


@record
class Prior(Specification):
    log_prior: Callable[[PyTree], Array]

    auxiliary = True

    def bind(self, space: Space, data: None) -> Problem:
        return Problem.of(PriorModel(trace_prior(self.log_prior, space)), Observations(()), space)


@record
class PriorModel(Drawing, Expectation, Tabulation, Reporting):
    """A penalty with no data, which is the same in every replicate."""

    density: Program

    auxiliary = True

    def log_prob(self, params: PyTree, values: Any) -> Array:
        return jnp.zeros(0, float_dtype(params))

    def offset(self, params: PyTree) -> Array:
        return -self.density(params)

    def units(self, values: Any) -> int:
        return 0

    def sample(self, key: Array, params: PyTree) -> Any:
        return ()

    def asimov(self, at: Point) -> Bound:
        return self, at.observed

    def expected_information(self, at: Point) -> Array:
        return information_in(at)

    def expected_product(self, at: Point, vector: Array) -> Array:
        return jax.jvp(jax.grad(at.cost), (at.theta,), (vector,))[1]

    def cells(self, at: Point) -> Cells:
        return Cells.of_pulls(*jnp.zeros((3, 0), at.space.dtype))

    def capacity(self, at: Point) -> float:
        return math.inf

    def fault(self, at: Point) -> str | None:
        if jnp.isfinite(self.offset(at.params)):
            return None
        return "log_prior is not finite"

    def remarks(self, at: Point) -> list[str]:
        return ["The log-likelihood includes the prior, so the estimates are a posterior mode."]


def prior(log_prior: Callable[[PyTree], Array]) -> Likelihood:
    """A penalty `log_prior(params)`, to add to a likelihood."""
    return Prior(log_prior)


def trace_prior(log_prior: Callable[[PyTree], Array], space: Space) -> Program:
    return trace(
        Converted(log_prior, space.dtype, summed=True), space.unpack(space.start), name="log_prior"
    )
