"""Terms of a sum that take no data: auxiliary measurements, and priors."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.core.alignment import require_in_order
from gofjax.core.inputs import as_floats, require_finite
from gofjax.core.parameters import Space
from gofjax.core.records import Array, PyTree, namespace, record, static
from gofjax.core.signatures import Converted
from gofjax.core.tracing import Program, trace
from gofjax.likelihoods.base import Likelihood, Specification
from gofjax.likelihoods.capabilities.curvature import information_in
from gofjax.likelihoods.capabilities.drawing import Drawing
from gofjax.likelihoods.capabilities.expectation import Expectation
from gofjax.likelihoods.capabilities.reporting import Reporting
from gofjax.likelihoods.capabilities.tabulation import Tabulation
from gofjax.likelihoods.cells import Cells
from gofjax.likelihoods.gaussian import Gaussian
from gofjax.likelihoods.model import Bound, Point, float_dtype
from gofjax.likelihoods.noise import Noise
from gofjax.likelihoods.observations import Observations
from gofjax.likelihoods.problem import Problem


@record
class Constraint(Specification):
    """Measurements of the parameters in `names`, with a `sigma` for each or else one `cov`."""

    values: list[Any]
    sigmas: list[Any]
    cov: Array | None
    names: tuple[str, ...] = static()

    auxiliary = True

    @property
    def parameters(self) -> dict[str, bool]:
        return dict.fromkeys(self.names, True)

    def bind(self, space: Space, data: None) -> Problem:
        params, xp = space.unpack(space.start), namespace(self)
        shapes = [params[name].shape for name in self.names]

        def joined(label: str, given: list[Any]) -> Array:
            pairs = zip((as_floats(label, v, space.dtype) for v in given), shapes, strict=True)
            flat = xp.concatenate([xp.broadcast_to(array, shape).ravel() for array, shape in pairs])
            require_finite(label, flat)
            return flat

        values = joined("a constraint's value", self.values)
        if self.cov is None:
            noise = Noise.independent(joined("a constraint's sigma", self.sigmas))
        elif self.cov.shape == (len(values),) * 2:
            noise = Noise.correlated(as_floats("cov", self.cov, space.dtype), "cov")
        else:
            raise ValueError(f"cov must be {len(values)} by {len(values)}; got {self.cov.shape}.")
        model = ConstraintModel(noise, np.ones((), space.dtype), self.names)
        return Problem.of(model, Observations(values), space)


@record
class ConstraintModel(Gaussian):
    """Every replicate draws the measurements afresh."""

    noise: Noise
    variance: Array
    names: tuple[str, ...] = static()

    auxiliary = True
    estimates_scale = False

    def mean(self, params: PyTree) -> Array:
        return jnp.concatenate([jnp.ravel(params[name]) for name in self.names])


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
        return None if jnp.isfinite(self.offset(at.params)) else "log_prior is not finite"

    def remarks(self, at: Point) -> list[str]:
        return ["The log-likelihood includes the prior, so the estimates are a posterior mode."]


def constraint(measured: Mapping[str, Any], *, cov: Any = None) -> Likelihood:
    """Gaussian measurements of parameters, to add to a likelihood: `{"b": (value, sigma)}`.

    With `cov`, their covariance matrix, give the values alone: `{"b": value, "t": value}`.
    """
    if cov is not None:
        require_in_order("cov", cov, list(measured))
        return Constraint(list(measured.values()), [], as_floats("cov", cov), tuple(measured))
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in measured.values()):
        raise ValueError('Give each constraint as (value, sigma), as in {"b": (40, 2)}.')
    values, sigmas = zip(*measured.values(), strict=True)
    return Constraint(list(values), list(sigmas), None, tuple(measured))


def prior(log_prior: Callable[[PyTree], Array]) -> Likelihood:
    """A penalty `log_prior(params)`, to add to a likelihood."""
    return Prior(log_prior)


def trace_prior(log_prior: Callable[[PyTree], Array], space: Space) -> Program:
    return trace(
        Converted(log_prior, space.dtype, summed=True), space.unpack(space.start), name="log_prior"
    )
