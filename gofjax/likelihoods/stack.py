"""The terms of a sum that differ only in their numbers, as one term that is traced once.

Each is differentiated in its own few parameters, and not in all those of the sum. A stack has only
what a fit and its errors need, so it is made for a solve and never kept.
"""

import collections
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.program_cache import signature
from gofjax.engine.base.records import Array, Number, PyTree, length, record, replace, static
from gofjax.inputs.layout import Layout
from gofjax.likelihoods.constraints import merged
from gofjax.model.capabilities import cases, curvature, reporting, support, tabulation
from gofjax.model.cells import Cells
from gofjax.model.expansion import Expansion
from gofjax.model.model import Model, Point
from gofjax.model.observations import Observations
from gofjax.model.parameters import Space
from gofjax.model.problem import AsVector, Problem, Term

# Fewer like terms are as quick to trace one by one.
_FEWEST = 3


@record
class Stack(
    curvature.Curvature, cases.Cases, reporting.Reporting, support.Support, tabulation.Tabulation
):
    """`model` and `observed` have a first axis for the members, and `params` is the full vector.

    Row i of `entries` says where member i's parameters are in that, and of `free`, in theta.
    """

    model: Model
    observed: Observations
    entries: Array
    free: Array
    layout: Layout = static()
    held: tuple[int, ...] = static()
    factored: bool = static()
    size: int = length()

    separable = exchangeable = False
    edge_parameters = ()

    def log_prob(self, params: Array, values: None) -> Array:
        return self._given(params, lambda model, p, values: model.log_prob(p, values)).ravel()

    def costs(self, params: Array, values: None) -> Array:
        return self._given(params, lambda model, p, values: model.costs(p, values)).ravel()

    def offset(self, params: Array) -> Array:
        return self._given(params, lambda model, p, _: model.offset(p)).sum()

    def units(self, values: None) -> int:
        return self.entries.shape[0] * self.size

    def expand(self, at: Point, stable: bool) -> Expansion:
        own = self._each(at, lambda problem, theta: curvature.expand(problem, theta, stable=stable))
        gradient = jnp.zeros_like(at.theta).at[self.free].add(own.gradient)
        root = None if own.root is None else self._rows(at, own.root)
        return Expansion(own.value.sum(), gradient, self._matrix(at, own.curvature), root)

    def information(self, at: Point) -> Array | None:
        own = self._each(at, curvature.observed_information)
        if own is None:
            return None
        return self._matrix(at, own)

    def magnitude(self, observed: Observations) -> Number:
        def own(model: Any, observed: Observations) -> Number:
            return model.magnitude(observed)

        return jnp.sum(jax.vmap(own)(self.model, self.observed))

    def scores(self, at: Point) -> tuple[Array, Array | None]:
        rows, counts = self._each(at, cases.scores_at)
        return self._rows(at, rows), None if counts is None else counts.ravel()

    def sample_size(self, at: Point) -> Number:
        return self._each(at, lambda problem, _: reporting.sample_size_of(problem)).sum()

    def irregular(self, at: Point) -> Array:
        return jnp.zeros(len(at.theta), bool).at[self.free].max(self._each(at, support.irregular))

    def cells(self, at: Point) -> Cells | None:
        own = self._each(at, tabulation.cells_at)
        return own and replace(jax.tree.map(jnp.ravel, own), constraints=own.constraints.sum())

    def _given(self, params: Array, function: Callable[[Any, PyTree, PyTree], Any]) -> Array:
        def own(model: Model, values: PyTree, entries: Array) -> Any:
            return function(model, self.layout.unflatten(entries), values)

        return jax.vmap(own)(self.model, self.observed.values, params[self.entries])

    def _each(self, at: Point, function: Callable[[Problem, Array], Any]) -> Any:
        """`function` of each member, as a problem by itself."""
        space = at.space

        def own(model: Model, observed: Observations, vectors: list[Array]) -> Any:
            alone = Space(*vectors, self.layout, self.held, space.bounded, space.narrowed)  # type: ignore[call-arg, arg-type]
            return function(Problem.of(model, observed, alone), alone.start)

        whole = (space.fill(at.theta), space.lower, space.upper)
        return jax.vmap(own)(self.model, self.observed, [v[self.entries] for v in whole])

    def _matrix(self, at: Point, blocks: Array) -> Array:
        blank = jnp.zeros((len(at.theta),) * 2, blocks.dtype)
        return blank.at[self.free[:, :, None], self.free[:, None]].add(blocks)

    def _rows(self, at: Point, blocks: Array) -> Array:
        """The members' rows one under another, with a column for each entry of theta."""

        def widened(block: Array, free: Array) -> Array:
            return jnp.zeros((block.shape[0], len(at.theta)), block.dtype).at[:, free].set(block)

        return jax.vmap(widened)(blocks, self.free).reshape(-1, len(at.theta))


def stacked(problem: Problem) -> Problem:
    """The same cost with like terms stacked. It is the problem itself if there are none."""
    if len(problem.terms) < _FEWEST or problem.weighted or problem.space.ties:
        return problem
    groups: dict[Hashable, list[Term]] = collections.defaultdict(list)
    for term in merged(problem.terms):
        groups[_kind(term, problem.space) or id(term)].append(term)
    terms: list[Term] = []
    for kind, group in groups.items():
        alike = len(group) >= _FEWEST and isinstance(kind, tuple)
        terms += [_stack(group, problem.space)] if alike else group
    if len(terms) == len(problem.terms):
        return problem
    return replace(problem, terms=tuple(terms))


def _own(term: Term, space: Space) -> tuple[Layout, np.ndarray, np.ndarray]:
    """A term's parameters by themselves, their places in the full vector, and which are held."""
    layout, entries = term.names.within(space).layout.compacted()
    return layout, entries, np.isin(entries, space.held)


def _kind(term: Term, space: Space) -> Hashable | None:
    """What terms must share to be stacked, or None if this one cannot be."""
    model = term.model
    able = isinstance(model, curvature.Curvature) and isinstance(model, reporting.Reporting)
    edged = isinstance(model, support.Support) and model.edge_parameters
    if not able or edged or model.auxiliary or isinstance(model, Stack):
        return None
    layout, _, held = _own(term, space)
    leaves, structure = jax.tree.flatten((model, term.observed))
    if held.all():
        return None
    return (structure, signature(leaves), layout, held.tobytes())


def _stack(terms: list[Term], space: Space) -> Term:
    def stack(*leaves: Array) -> Array:
        return xp.stack(leaves)

    model, observed = jax.tree.map(stack, *((term.model, term.observed) for term in terms))
    layout, _, held = _own(first := terms[0], space)
    entries = np.array([_own(term, space)[1] for term in terms])
    free = np.searchsorted(space.free, entries[:, ~held])
    factored = curvature.is_factored(Problem((first,), space))
    kind = (layout, tuple(np.flatnonzero(held).tolist()), factored)
    whole = Stack(model, observed, entries, free, *kind, first.model.units(first.observed.values))
    count = None if observed.count is None else observed.count.ravel()
    return Term(whole, Observations(None, frequencies=count), AsVector())
