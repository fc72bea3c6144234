"""Terms of a sum that take no data: auxiliary measurements, and priors."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp

from gofjax.core.alignment import require_in_order
from gofjax.core.inputs import as_floats, require_finite
from gofjax.core.parameters import Space
from gofjax.core.records import Array, PyTree, namespace, record, replace, static
from gofjax.core.signatures import Converted
from gofjax.core.tracing import Program, trace
from gofjax.likelihoods.base import Likelihood, float_dtype
from gofjax.likelihoods.cells import Cells
from gofjax.likelihoods.expansion import Unpack
from gofjax.likelihoods.gaussian import Gaussian
from gofjax.likelihoods.noise import Noise
from gofjax.likelihoods.weights import ONCE, Weights


@record
class Constraint(Gaussian):
    """Measurements of the parameters in `names`. Every replicate draws them afresh."""

    values: Any
    noise: Any
    names: tuple[str, ...] = static()
    variance: Array = 1.0
    auxiliary = True
    kept = None
    separable = False  # leaving out rows would miss its scatter
    exchangeable = False

    @property
    def parameters(self) -> dict[str, bool]:
        return dict.fromkeys(self.names, True)

    def prepare(self, space: Space, data: None) -> tuple[Self, Array, Weights]:
        params, xp = space.unpack(space.start), namespace(self)
        shapes = [params[name].shape for name in self.names]

        def joined(label: str, given: Any) -> Array:
            arrays = (as_floats(label, value, space.dtype) for value in given)
            flat = xp.concatenate(
                [xp.broadcast_to(a, s).ravel() for a, s in zip(arrays, shapes, strict=False)]
            )
            require_finite(label, flat)
            return flat

        values = joined("a constraint's value", self.values)
        if isinstance(self.noise, list):
            noise = Noise.independent(joined("a constraint's sigma", self.noise))
        else:
            covariance = as_floats("cov", self.noise, space.dtype)
            if covariance.shape != (len(values),) * 2:
                raise ValueError(
                    f"cov must be {len(values)} by {len(values)}; got {covariance.shape}."
                )
            noise = Noise.correlated(covariance, "cov")
        return (
            replace(self, values=None, noise=noise, variance=xp.ones((), space.dtype)),
            values,
            ONCE,
        )

    def mean(self, params: PyTree) -> Array:
        return jnp.concatenate([jnp.ravel(params[name]) for name in self.names])


@record
class Prior(Likelihood):
    """A penalty on the parameters. It is the same in every replicate."""

    density: Any
    auxiliary = True
    fitted_to_cells = False
    exchangeable = False

    def prepare(self, space: Space, data: None) -> tuple[Self, Any, Weights]:
        return replace(self, density=trace_prior(self.density, space)), (), ONCE

    def log_prob(self, params: PyTree, data: Any) -> Array:
        return self.density(params).reshape(1)

    def sample(self, key: Array, params: PyTree) -> Any:
        return ()

    def asimov(self, params: PyTree, data: Any, weights: Weights) -> tuple[Self, Any, Weights]:
        return self, data, weights

    def units(self, data: Any) -> int:
        return 0

    def capacity(self, data: Any) -> float:
        return math.inf

    def expected_information(
        self, unpack: Unpack, theta: Array, data: Any, weights: Weights
    ) -> Array:
        return self.expand(unpack, theta, data, ONCE, False).curvature

    def expected_product(
        self, unpack: Unpack, theta: Array, data: Any, weights: Weights, vector: Array
    ) -> Array:
        return -jax.jvp(jax.grad(lambda t: self.density(unpack(t))), (theta,), (vector,))[1]

    def scores(
        self, unpack: Unpack, theta: Array, data: Any, weights: Weights
    ) -> tuple[Array, None]:
        return jnp.zeros((0, len(theta)), theta.dtype), None

    def cells(self, params: PyTree, data: Any, weights: Weights) -> Cells:
        nothing = jnp.zeros(0, float_dtype(params))
        return Cells.of_measurements(nothing, nothing, nothing)

    def binned(self, bins: Any, params: PyTree, data: Any, weights: Weights) -> Self:
        return self

    def remarks(self, params: PyTree) -> list[str]:
        return ["The log-likelihood includes the prior, so the estimates are a posterior mode."]


def constraint(measured: Mapping[str, Any], *, cov: Any = None) -> Constraint:
    """Gaussian measurements of parameters, to add to a likelihood: `{"b": (value, sigma)}`.

    With `cov`, their covariance matrix, give the values alone: `{"b": value, "t": value}`.
    """
    if cov is not None:
        require_in_order("cov", cov, list(measured))
        return Constraint(list(measured.values()), as_floats("cov", cov), tuple(measured))
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in measured.values()):
        raise ValueError('Give each constraint as (value, sigma), as in {"b": (40, 2)}.')
    values, sigmas = zip(*measured.values(), strict=True)
    return Constraint(list(values), list(sigmas), tuple(measured))


def prior(log_prior: Callable[[PyTree], Array]) -> Prior:
    """A penalty `log_prior(params)`, to add to a likelihood."""
    return Prior(log_prior)


def trace_prior(log_prior: Callable[[PyTree], Array], space: Space) -> Program:
    return trace(
        Converted(log_prior, space.dtype, summed=True), space.unpack(space.start), name="log_prior"
    )
