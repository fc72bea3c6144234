"""Optimisers from optax and jaxopt, for models too large or too rough for Newton's method."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from gofjax.engine.base.arrays import epsilon
from gofjax.engine.base.keys import as_key, typed_key
from gofjax.engine.base.records import Array, record, replace, static
from gofjax.inputs.arrays import as_count
from gofjax.model.capabilities.cases import minibatch
from gofjax.model.capabilities.expectation import curvature_product
from gofjax.model.capabilities.residuals import residuals_at
from gofjax.model.capabilities.scale import dispersion_of
from gofjax.model.model import Model
from gofjax.model.problem import Problem
from gofjax.numerics import random
from gofjax.numerics.linalg import conjugate_gradients
from gofjax.results.status import Status
from gofjax.solvers.solution import Solution

# The default length of a run, and the steps with no change in the loss that end it sooner.
_STEPS = 5000
_PATIENCE = 20
# Without a matrix, an optimum is accepted within this many standard errors for each parameter.
_CLOSE_ENOUGH = 0.03
_CHECKING_STEPS = 200


@dataclasses.dataclass(frozen=True)
class Training:
    """An optax optimiser with its schedule. With `batch_size`, each step sees that many rows."""

    optimizer: Any
    steps: int = _STEPS
    batch_size: int | None = None
    key: int = 0


class _Run(NamedTuple):
    """The state of an optax run. `memory` is the optimiser's own."""

    step: Array
    theta: Array
    memory: Any
    loss: Array
    idle: Array


@record
class Optax:
    """`small` has the models traced for one minibatch."""

    training: Training = static()
    small: tuple[Model, ...] = ()

    def __call__(self, problem: Problem, start: Array) -> tuple[Array, Array]:
        import optax

        training = self.training
        box = problem.space.box
        optimizer = optax.with_extra_args_support(training.optimizer)
        per_row = 1 / max(problem.units, 1)  # optimisers are tuned for a mean loss

        def seen(step: Array, theta: Array) -> Problem:
            if training.batch_size is None:
                return problem
            picks = random.uniform(typed_key(as_key(training.key)), (training.batch_size,), step)
            return minibatch(problem, theta, picks, self.small)

        def advance(state: _Run) -> _Run:
            step, theta, memory, last, idle = state
            batch = seen(step, theta)

            def loss(theta: Array) -> Array:
                value = per_row * batch.cost(_inside(theta.astype(start.dtype), *box))
                return jnp.where(jnp.isnan(value), jnp.inf, value)

            value, slope = jax.value_and_grad(loss)(theta)
            extras = {"value": value, "grad": slope, "value_fn": loss}
            change, new = optimizer.update(slope, memory, theta, **extras)
            new = jax.tree.map(lambda a, b: jnp.asarray(a, b.dtype), new, memory)
            moved = jnp.clip(theta + change.astype(theta.dtype), *box)
            broken = ~jnp.isfinite(moved).all()
            still = jnp.abs(value - last) <= 2 * epsilon(theta) * jnp.abs(value)
            idle = jnp.where(broken, _PATIENCE, jnp.where(still, idle + 1, 0))
            theta = jnp.where(broken, theta, moved)
            return _Run(step=step + 1, theta=theta, memory=new, loss=value, idle=idle)

        def going(state: _Run) -> Array:
            return (state.step < training.steps) & (state.idle < _PATIENCE)

        memory = jax.tree.map(jnp.asarray, optimizer.init(start))
        unknown = jnp.full((), jnp.inf, start.dtype)
        first = _Run(step=jnp.int32(0), theta=start, memory=memory, loss=unknown, idle=jnp.int32(0))
        last = lax.while_loop(going, advance, first)
        return last.theta, last.step


@record
class Jaxopt:
    """`solver` is a jaxopt class, a partial of one, or an instance whose function is replaced."""

    solver: Any = static()

    def __call__(self, problem: Problem, start: Array) -> tuple[Array, Array]:
        given = self.solver.value
        box = problem.space.box
        is_class = isinstance(given, type | functools.partial)
        make = given if is_class else functools.partial(dataclasses.replace, given)
        kind = getattr(given, "func", given)
        if "residual_fun" in {field.name for field in dataclasses.fields(kind)}:
            if len(problem.data_terms) < len(problem.terms):
                raise ValueError("A least-squares solver would miss the constraint or the prior.")
            solver = make(residual_fun=lambda t: residuals_at(problem, _inside(t, *box)))
        else:
            solver = make(fun=lambda t: problem.cost(_inside(t, *box)))
        bounds = [box] if type(solver).__name__ == "LBFGSB" else []
        theta, state = solver.run(start, *bounds)
        return jnp.clip(theta, *box), jnp.asarray(state.iter_num, jnp.int32)


@dataclasses.dataclass(frozen=True, eq=False)
class _ByIdentity:
    """jaxopt's solvers compare equal field by field, and cannot be hashed."""

    value: Any


def adapt(solver: Any, problem: Problem) -> Callable[[Problem, Array], tuple[Array, Array]]:
    """The user's `solver=`, as a pytree that maps a start to an end and a step count."""
    kinds = (type(solver), getattr(solver, "func", solver))
    if any(getattr(kind, "__module__", "").startswith("jaxopt") for kind in kinds):
        return Jaxopt(_ByIdentity(solver))
    training = solver if isinstance(solver, Training) else Training(solver)
    if not (hasattr(training.optimizer, "init") and hasattr(training.optimizer, "update")):
        raise TypeError(
            "solver must be an optax optimiser such as optax.lbfgs(), a gj.Training, or a jaxopt "
            f"solver such as jaxopt.LBFGS; got {solver!r}."
        )
    training = replace(training, steps=as_count("steps", training.steps))
    if training.batch_size is None:
        return Optax(training)
    picks = jnp.zeros(as_count("batch_size", training.batch_size))
    small = minibatch(problem, problem.space.start, picks)
    return Optax(training, tuple(term.model for term in small.terms))


@functools.cache
def default_for_large_models() -> Any:
    import optax

    return optax.lbfgs()


def verdict_without_matrix(problem: Problem, theta: Array, steps: Array) -> Solution:
    """Judge the distance to the optimum by conjugate gradients on the curvature."""
    cost, gradient = jax.value_and_grad(problem.cost)(theta)
    lower, upper = problem.space.box
    free = ~((theta <= lower) & (gradient >= 0) | (theta >= upper) & (gradient <= 0))
    gradient = jnp.where(free, gradient, 0)

    def curved(vector: Array) -> Array:
        return jnp.where(free, curvature_product(problem, theta, vector), 0)

    step, definite, _ = conjugate_gradients(curved, gradient, 1e-2, _CHECKING_STEPS)
    allowed = _CLOSE_ENOUGH**2 * len(theta) * dispersion_of(problem, cost, len(theta))
    close = definite & (gradient @ step <= allowed)
    status = jnp.where(
        close, Status.CONVERGED, jnp.where(definite, Status.ITERATION_LIMIT, Status.SADDLE)
    )
    status = jnp.where(jnp.isfinite(cost + gradient.sum()), status, Status.NOT_FINITE)
    return Solution(theta, cost, status.astype(jnp.int32), steps, jnp.int32(len(theta)))


def _inside(theta: Array, lower: Array, upper: Array) -> Array:
    """A clip that keeps the whole derivative of a value that is exactly on a bound."""
    return jnp.where(theta < lower, lower, jnp.where(theta > upper, upper, theta))
