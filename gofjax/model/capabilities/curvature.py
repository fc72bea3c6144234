"""A better curvature than the Hessian. Curvatures add, and the Hessian stands in for any."""

import abc
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.machine import MOST_UNROLLED
from gofjax.engine.base.records import Array, Number, PyTree, replace
from gofjax.engine.compilation import compiled
from gofjax.engine.snapshots.program import may_have_kinks
from gofjax.model import expansion
from gofjax.model.arrow import Grouping
from gofjax.model.expansion import Expansion
from gofjax.model.model import Model, Point
from gofjax.model.observations import Observations
from gofjax.model.problem import Problem, total
from gofjax.numerics.linalg import LARGE


class Curvature(Model):
    # Whether a stable `expand` comes with a root of the curvature.
    factored: bool = False
    # Whether the cost is exactly quadratic, so that one undamped step solves it.
    quadratic: ClassVar[bool] = False

    @abc.abstractmethod
    def expand(self, at: Point, stable: bool) -> Expansion:
        """The quadratic model that the solver steps by."""

    def cost_and_gradient(self, at: Point) -> tuple[Array, Array]:
        """The same without the curvature."""
        return jax.value_and_grad(at.cost)(at.theta)

    def information(self, at: Point) -> Array | None:
        """The matrix that errors come from, if that is not the curvature of `expand`."""
        return None

    def information_along(self, at: Point, directions: Array) -> Array | None:
        """`information` between these columns, if that keeps digits which the matrix would lose."""
        return None

    def is_endless(self, at: Point) -> Array | None:
        """Whether the cost is seen to fall for ever from here, if the model has a way to tell."""
        return None

    @property
    def ignores_data(self) -> bool:
        """Whether most of an expansion's work is the same for any data, at one point."""
        return self.factored

    @property
    def one_optimum(self) -> bool:
        """Whether its cost is least wherever its gradient vanishes, as a convex one is."""
        return self.quadratic

    @property
    def kinked(self) -> bool:
        """Whether its own cost has kinks. Those of a user's function are found from its trace."""
        return False

    @property
    def has_stiff_penalty(self) -> bool:
        """Whether its cost has a stiff penalty, whose curvature ends where the penalty does."""
        return False

    @property
    def costly_curvature(self) -> bool:
        """Whether its curvature costs several times what its gradient does."""
        return False

    def magnitude(self, observed: Observations) -> Number:
        """The squared size of the data in standard errors, which sets the rounding error."""
        return self.units(observed.values)

    @property
    def convention(self) -> str:
        """Where standard errors come from, for the printout."""
        return _OBSERVED


class Summed(Curvature):
    """A curvature that is a sum of squares: one for each unit, or else a diagonal."""

    @abc.abstractmethod
    def low_rank(self, at: Point) -> Expansion:
        """`expand`, with the curvature as a `LowRank`."""

    def constrained(self, at: Point) -> np.ndarray:
        """The entries of theta on its diagonal, if it has one in place of the squares."""
        return np.zeros(0, int)


class Grouped(Curvature):
    """Its rows may fall into groups, each of which depends on few of the parameters."""

    def grouping(self, at: Point) -> Grouping | None:
        """Which those are, if it has groups."""
        return None

    @abc.abstractmethod
    def arrow(self, at: Point, grouping: Grouping) -> Expansion:
        """`expand`, with the curvature as an `Arrow`."""


_OBSERVED = "observed information"
# With more measurements than this for each constraint, a dense step is as quick.
_ROWS_FOR_EACH = 8


@compiled  # so that a fit and its analyses share one trace
def expand(problem: Problem, theta: Array, *, stable: bool) -> Expansion:
    theta, restore_nan = problem.safe_point(theta)
    if problem.fixed_curvature is not None and not stable:
        values, gradients = zip(*map(_cost_and_gradient, problem.at(theta)), strict=True)
        local = Expansion(total(values), total(gradients), problem.fixed_curvature.matrix)
    else:
        factored = stable and is_factored(problem)
        local = Expansion.total([expand_term(at, factored) for at in problem.at(theta)])
    return replace(local, value=restore_nan(local.value))


def is_low_rank(problem: Problem) -> bool:
    """Whether constraints are a large share of the rows, so that steps need form no matrix."""
    if problem.fixed_curvature is not None or not problem.offers(Summed):
        return False
    own = [(at.model.constrained(at), at.units) for at in problem.each(Summed)]
    count = len({i for places, _ in own for i in places.tolist()})
    rows = sum(units for places, units in own if not len(places))
    return count > MOST_UNROLLED and 0 < rows < _ROWS_FOR_EACH * count


def many_groups(at: Point) -> Grouping | None:
    """A term's groups, if it has so many parameters that they are worth keeping apart."""
    own = at.offering(Grouped)
    if own is None or at.space.size < LARGE:
        return None
    return own.model.grouping(at)


def is_structured(problem: Problem) -> bool:
    """Whether its steps need form no matrix."""
    return is_low_rank(problem) or _has_arrow(problem)


def _has_arrow(problem: Problem) -> bool:
    plain = problem.fixed_curvature is None and problem.alone and not problem.space.ties
    return plain and many_groups(problem.at()[0]) is not None


def working_size(problem: Problem) -> int:
    """Roughly how many numbers a step works on."""
    size = problem.space.size
    if is_low_rank(problem):
        return size * sum(t.model.units(t.observed.values) for t in problem.data_terms)
    if size < LARGE or _has_arrow(problem):
        return problem.units
    return max(problem.units, size**2)


@compiled
def expand_structured(problem: Problem, theta: Array) -> Expansion:
    """With a curvature that is a `LowRank` or an `Arrow`."""
    at = problem.at(theta)[0]
    if not is_low_rank(problem) and (grouping := many_groups(at)):
        return at.requiring(Grouped).model.arrow(at, grouping)
    return Expansion.total([at.model.low_rank(at) for at in problem.each(Summed, theta)])


def expand_term(at: Point, stable: bool = False) -> Expansion:
    own = at.offering(Curvature)
    if own:
        return own.model.expand(at, stable)
    return expansion.exact(at.cost, at.theta)


def by_blocks(at: Point, block: Model | None) -> Expansion:
    """The exact expansion. `block` is the model of any `BLOCK` rows, if each stands by itself."""
    if block is None or at.units < expansion.MANY_ROWS:
        return expansion.exact(at.cost, at.theta)
    theta = at.theta
    if at.units <= expansion.rows_at_once(len(theta)):
        return expansion.of_many_rows(at.cost, theta)
    unpack = at.space.unpack
    rest = expansion.exact(lambda t: jnp.asarray(at.model.offset(unpack(t)), t.dtype), theta)

    def costs(theta: Array, values: PyTree) -> Array:
        return block.costs(unpack(theta), values)

    return rest + expansion.in_blocks(costs, theta, at.values, at.observed.factor, at.units)


def observed_information(problem: Problem, theta: Array) -> Array | None:
    """The matrix that errors come from, or None if that is the curvature of `expand`."""
    points = problem.at(theta)
    own = list(map(_own_information, points))
    if all(matrix is None for matrix in own):
        return None
    return total(
        expand_term(at).curvature if m is None else m for m, at in zip(own, points, strict=True)
    )


def observed_along(problem: Problem, theta: Array, directions: Array) -> Array | None:
    """`observed_information` between these columns, if some term knows it better that way."""
    points = problem.at(theta)
    offers = (at.offering(Curvature) for at in points)
    own = [None if at is None else at.model.information_along(at, directions) for at in offers]
    if all(matrix is None for matrix in own):
        return None
    pairs = zip(own, points, strict=True)
    return total(
        directions.T @ information_in(at) @ directions if m is None else m for m, at in pairs
    )


def information_in(at: Point) -> Array:
    own = _own_information(at)
    if own is None:
        return expand_term(at).curvature
    return own


def auxiliary_information(problem: Problem, theta: Array) -> Array:
    """The information in constraints and priors, which have no rows to show their scatter."""
    own = (information_in(at) for at in problem.at(theta) if at.model.auxiliary)
    return sum(own, jnp.zeros((len(theta), len(theta)), theta.dtype))


def is_endless(problem: Problem, theta: Array) -> Array | None:
    """Any other term might stop the fall."""
    lone = problem.offering(Curvature, theta) if len(problem.terms) == 1 else []
    return next((at.model.is_endless(at) for at in lone), None)


def is_factored(problem: Problem) -> bool:
    return all(isinstance(t.model, Curvature) and t.model.factored for t in problem.terms)


def shares_expansion(problem: Problem) -> bool:
    """Whether replicates that start from one point can share the work of their first step."""
    own = (isinstance(t.model, Curvature) and t.model.ignores_data for t in problem.terms)
    return is_factored(problem) and all(own)


def has_kinks(problem: Problem) -> bool:
    own = (isinstance(t.model, Curvature) and t.model.kinked for t in problem.terms)
    return may_have_kinks(problem) or any(own)


def has_stiff_penalty(problem: Problem) -> bool:
    return any(isinstance(t.model, Curvature) and t.model.has_stiff_penalty for t in problem.terms)


def has_costly_curvature(problem: Problem) -> bool:
    models = (term.model for term in problem.data_terms)
    return any(not isinstance(model, Curvature) or model.costly_curvature for model in models)


def has_one_optimum(problem: Problem) -> bool:
    """A sum of such costs need not have."""
    own = problem.offering(Curvature) if len(problem.terms) == 1 else []
    return is_quadratic(problem) or any(at.model.one_optimum for at in own)


def is_quadratic(problem: Problem) -> bool:
    return all(isinstance(t.model, Curvature) and t.model.quadratic for t in problem.terms)


def magnitude_of(problem: Problem) -> Array:
    sizes = (
        own.model.magnitude(at.observed) if (own := at.offering(Curvature)) else at.units
        for at in problem.at()
    )
    return jnp.asarray(sum(sizes), problem.space.dtype)


def convention_of(problem: Problem) -> str:
    models = (term.model for term in problem.data_terms)
    own = (model.convention if isinstance(model, Curvature) else _OBSERVED for model in models)
    return "; ".join(dict.fromkeys(own))


def _cost_and_gradient(at: Point) -> tuple[Array, Array]:
    if own := at.offering(Curvature):
        return own.model.cost_and_gradient(at)
    return jax.value_and_grad(at.cost)(at.theta)


def _own_information(at: Point) -> Array | None:
    if own := at.offering(Curvature):
        return own.model.information(at)
    return None
