"""From what a user passes as `method=` to an estimator."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from gofjax.engine.base.records import Array, PyTree, replace
from gofjax.engine.base.shell import holds
from gofjax.engine.snapshots.program import trace
from gofjax.fitting.core.estimators import Estimator, External, MaximumLikelihood
from gofjax.fitting.estimators.alternatives import FromFunction, MinimumChi2, Moments, OneStep
from gofjax.fitting.estimators.m_estimates import LOSSES, Resistant, require_plain_errors, resistant
from gofjax.inputs.arrays import join, require_choice
from gofjax.model.capabilities.drawing import for_simulation, raw_data
from gofjax.model.capabilities.moments import SampleMoments
from gofjax.model.capabilities.tabulation import cells_at
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem
from gofjax.numerics.linalg import MOST_DENSE
from gofjax.solvers import external

# Up to this many parameters, Newton's method finishes what an external optimiser began.
_MOST_FINISHED = 100


@dataclasses.dataclass(frozen=True)
class Corrected:
    """A method followed by one scoring step."""

    first: Any


def with_loss(loss: Any) -> Any:
    """The method for `loss=`."""
    return "mle" if loss is None else resistant(loss)


def choose(method: Any, problem: Problem, solver: Any = None) -> Estimator:
    size = problem.space.size
    if isinstance(method, str) and method in LOSSES:
        method = resistant(method)
    if isinstance(method, Resistant) and solver is None:
        require_plain_errors(problem)
        return method if size else MaximumLikelihood()
    if solver is not None and method != "mle":
        raise ValueError(
            'solver= maximises a likelihood, so it goes only with method="mle" and no loss.'
        )
    if size and (solver is not None or (size > MOST_DENSE and method == "mle")):
        if solver is None:
            solver = external.default_for_large_models()
        return External(external.adapt(solver, problem), size <= _MOST_FINISHED)
    if problem.weighted and method not in ("mle", "moments"):
        raise ValueError('Weighted events can be fitted only by method="mle" or "moments".')
    if isinstance(method, Corrected):
        return OneStep(choose(method.first, problem))
    if callable(method):
        return _from_function(method, problem)
    require_choice("method", method, ("mle", "min_chi2", "moments", *LOSSES))
    if method == "mle" or not problem.space.size:
        return MaximumLikelihood()
    if method == "moments":
        return _moments(problem)
    if jax.eval_shape(cells_at, problem, problem.space.start) is None:
        raise ValueError('method="min_chi2" needs counts in cells. Use gj.fit_histogram.')
    return MinimumChi2()


def _moments(problem: Problem) -> Moments:
    at = problem.sole(SampleMoments)
    family = at.model.family
    names = at.space.names
    if not set(names) <= set(family.limits):
        raise ValueError(f"Moments fit the family's parameters alone, not {join(names)}.")
    orders = family.moment_orders(names)
    if max(orders) > 4:
        raise ValueError(f'method="moments" fits at most 4 parameters, not {len(names)}.')
    if family.tail_parameter in names:
        return Moments(orders, names.index(family.tail_parameter))
    limit = family.moment_limit(at.params)
    if holds(limit <= max(orders)):
        raise ValueError(
            f"The moment of order {max(orders)} of this {family.name} distribution does not "
            'exist, so it cannot be matched. Use method="mle".'
        )
    return Moments(orders, None)


def _from_function(function: Callable[[PyTree], PyTree], problem: Problem) -> FromFunction:
    space = problem.space
    simulated = for_simulation(problem, space.start, raw=True)
    raw = raw_data(simulated, simulated.units)
    shape = replace(space, values=None, lower=None, upper=None)
    program = trace(
        functools.partial(_to_theta, function, shape, space.dtype), raw, name="method", parameters=0
    )
    label = getattr(function, "__name__", "<lambda>").replace("<lambda>", "given")
    return FromFunction(program, simulated, simulated.units, label)


def _to_theta(
    function: Callable[[PyTree], PyTree], shape: Space, dtype: Any, data: PyTree
) -> Array:
    found = function(data)
    wrong = f"method must return the parameters {join(shape.names)}, by name or in order."
    if isinstance(found, Mapping):
        wanted = [leaf.name for leaf in shape.layout.leaves if leaf.offset not in shape.held]
        if not set(wanted) <= set(found):
            raise ValueError(wrong)
        found = [found[name] for name in wanted]
    values = jnp.concatenate([jnp.ravel(value) for value in jax.tree.leaves(found)])
    if len(values) not in (shape.size, shape.layout.size):
        raise ValueError(wrong)
    return (values if len(values) == shape.size else shape.restrict(values)).astype(dtype)
