"""The information of a model that is too large for its matrix."""

from typing import Any, Unpack

import jax
import jax.numpy as jnp

from gofjax.batch.plan import Plan, RunOptions
from gofjax.batch.replicate import Run
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.arrays import epsilon, to_host
from gofjax.engine.base.records import Array, PyTree, record, static
from gofjax.engine.base.shell import holds
from gofjax.engine.base.warning import warn
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.job import FitJob
from gofjax.fitting.core.requirements import require_observations, require_unweighted
from gofjax.fitting.core.result import Fit
from gofjax.inputs.arrays import as_count, as_floats, require_choice
from gofjax.model.capabilities.cases import case_count, case_weights, reweighted
from gofjax.model.capabilities.expectation import (
    curvature_product,
    expected_information,
    expected_product,
)
from gofjax.model.observations import weigh
from gofjax.model.problem import Problem
from gofjax.numerics import random
from gofjax.numerics.linalg import conjugate_gradients

_KINDS = ("observed", "expected", "empirical")


def information_product(fit: Fit, vector: PyTree, kind: str = "observed") -> Array:
    """`fisher_information(fit, kind) @ vector`. The vector is flat, or shaped like `params`."""
    product = _product(fit.problem, fit.theta, _flat(fit, vector), kind=_checked(fit, kind))
    return to_host(product) / _scale(fit, kind)


def information_diagonal(
    fit: Fit,
    kind: str = "observed",
    *,
    n_resamples: int = 1000,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> Array:
    """The diagonal of the information: exact up to `n_resamples` parameters, else estimated.

    The estimate averages that many products with random signs (Hutchinson's method).
    """
    size = fit.space.size
    count = as_count("n_resamples", n_resamples)
    job = _Probe(fit.problem, fit.theta, _checked(fit, kind), size <= count)
    probes = Run(job, min(size, count), Plan.of(key, run, fit), "probes")
    total = sum(values.sum(0) for _, (values, _) in probes)
    return total / (1 if job.exact else count) / _scale(fit, kind)


def information_solve(fit: Fit, vector: PyTree) -> Array:
    """The covariance times a vector, by conjugate gradients on information-vector products.

    It uses the expected information where the likelihood has it, as that is never indefinite.
    """
    require_unweighted(fit)
    solved, good = to_host(solve_rows(fit.problem, fit.theta, _flat(fit, vector)[None]))
    warn_unless(good)
    return solved[0] * fit.summary.dispersion


@compiled
def solve_rows(problem: Problem, theta: Array, rows: Array) -> tuple[Array, Array]:
    def solve(vector: Array) -> tuple[Array, Array]:
        x, definite, converged = conjugate_gradients(
            lambda v: curvature_product(problem, theta, v), vector, epsilon(theta) ** 0.5
        )
        return jnp.where(definite, x, jnp.nan), definite & converged

    return jax.lax.map(solve, rows)


def warn_unless(converged: Array) -> None:
    if holds(~converged):
        warn(
            "The information is singular or indefinite, so these errors are missing or too small. "
            "Add a prior, or train for longer."
        )


def _flat(fit: Fit, vector: PyTree) -> Array:
    space = fit.space
    if getattr(vector, "shape", None) == (space.size,):
        return as_floats("vector", vector, space.dtype)
    return space.restrict(space.layout.flatten(vector, space.dtype))


def _scale(fit: Fit, kind: str) -> Array:
    return fit.summary.dispersion ** (2 if kind == "empirical" else 1)


def _checked(fit: Fit, kind: str) -> str:
    require_choice("kind", kind, _KINDS)
    require_unweighted(fit)
    if kind == "empirical":
        require_observations(fit)
    return kind


@compiled
def _product(problem: Problem, theta: Array, vector: Array, *, kind: str) -> Array:

    if kind == "observed":
        return curvature_product(problem, theta, vector, expected=False)
    if kind == "expected":
        if (product := expected_product(problem, theta, vector)) is not None:
            return product
        if (matrix := expected_information(problem, theta)) is None:
            raise ValueError(
                'This likelihood has no exact expected information. Use "observed" or "empirical".'
            )
        return matrix @ vector
    # The cost is linear in a factor on each case, so its derivative in those gives the terms.
    ones = jnp.ones(case_count(problem), theta.dtype)

    def slope_along_vector(factors: Array) -> Array:
        return jax.jvp(reweighted(problem, factors).cost, (theta,), (vector,))[1]

    weights = case_weights(problem)
    along = jax.grad(slope_along_vector)(ones)
    if weights is not None:
        along = weigh(along, 1 / jnp.where(weights > 0, weights, jnp.inf))
    return jax.jvp(lambda f: jax.grad(reweighted(problem, f).cost)(theta), (ones,), (along,))[1]


@record
class _Probe(FitJob):
    problem: Problem
    theta: Array
    kind: str = static()
    exact: bool = static()
    retries = False

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        shape = self.theta.shape
        dtype = self.theta.dtype
        signs = jnp.where(random.uniform(key, shape) < 0.5, -1, 1)
        probe = (jnp.arange(shape[0]) == index if self.exact else signs).astype(dtype)
        return probe * _product(self.problem, self.theta, probe, kind=self.kind), jnp.ones((), bool)

    @property
    def size(self) -> int:
        return self.problem.units * len(self.theta)
