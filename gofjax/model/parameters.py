"""Parameters with their bounds, and which of them are held."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.batch.provenance import Stated
from gofjax.engine.base.arrays import assigned, is_traced, widest_float, xp
from gofjax.engine.base.records import Array, Number, PyTree, record, replace, static
from gofjax.engine.base.shell import check, holds
from gofjax.inputs.arrays import as_array, join
from gofjax.inputs.layout import Layout, Leaf, labels_of
from gofjax.results.result import Stored

# Up to so many entries are unpacked one by one: in several arrays, and in a single one.
_FEW_NAMED = 64
_FEW_IN_ONE = 8


@record
class Space(Stored, Stated):
    """Where a fit may search. Solvers see only `theta`, the vector of the free entries.

    `values`, `lower` and `upper` cover every entry of the layout, free or held.
    """

    values: Array
    lower: Array
    upper: Array
    layout: Layout = static()
    held: tuple[int, ...] = static(default=())
    bounded: bool = static(default=False)
    # Whether any bound is narrower than the model itself demands.
    narrowed: bool = static(default=False)
    # Pairs of a held entry and the free one whose value it takes.
    ties: tuple[tuple[int, int], ...] = static(default=())

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def size(self) -> int:
        """The number of free parameters."""
        return self.layout.size - len(self.held)

    @property
    def free(self) -> np.ndarray:
        """The positions of the free entries in the full vector."""
        return np.delete(np.arange(self.layout.size), self.held)

    @property
    def sources(self) -> np.ndarray:
        """For each entry of the full vector, the entry of `theta` that it takes, or else -1."""
        found = np.full(self.layout.size, -1)
        found[self.free] = np.arange(self.size)
        for follower, leader in self.ties:
            found[follower] = found[leader]
        return found

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.layout.names[i] for i in self.free)

    @property
    def start(self) -> Array:
        return self.restrict(self.values)

    @property
    def box(self) -> tuple[Array, Array]:
        """The bounds on `theta`."""
        return self.restrict(self.lower), self.restrict(self.upper)

    def stated(self) -> PyTree:
        """The bounds and the held values. A start is no part of the model."""
        return self.lower, self.upper, self.values[np.array(self.held, int)]

    def restrict(self, full: Array) -> Array:
        """The free entries of a full vector."""
        if self.held:
            return full[..., self.free]
        return full

    def fill(self, theta: Array, held: Number | np.bool_ | None = None) -> Array:
        """The full vector for `theta`, with held entries at their values, or at `held`."""
        if not self.held:
            return theta
        if held is None:
            held = self.values
        if not self.size:
            return xp.broadcast_to(held, (*theta.shape[:-1], self.layout.size))
        sources = self.sources
        return xp.where(sources >= 0, theta[..., np.maximum(sources, 0)], held)

    def gathered(self, slopes: Array, places: Array) -> Array:
        """From derivatives in some `places` of the full vector, along the last axis, theta's."""
        sources = xp.take(self.sources, places)
        blank = jnp.zeros((*slopes.shape[:-1], self.size + 1), slopes.dtype)
        return blank.at[..., sources].add(slopes)[..., :-1]  # which is where held ones go

    def of_theta(self, slopes: Array) -> Array:
        """The same, from derivatives in the whole of it."""
        if self.ties:
            return self.gathered(slopes, np.arange(self.layout.size))
        return self.restrict(slopes)

    def unpack(self, theta: Array | list[Array]) -> PyTree:
        """The user's parameters for `theta`.

        A list of scalars is taken entry by entry, so that a derivative in one of them skips
        the parts of a model that do not depend on it.
        """
        if not isinstance(theta, list):
            few = self.layout.size <= (_FEW_NAMED if len(self.layout.leaves) > 1 else _FEW_IN_ONE)
            if not (self.held and is_traced(theta) and theta.ndim == 1 and few):
                return self.layout.unflatten(self.fill(theta))
            theta = list(theta)  # keeps held entries out of batching and differentiation
        entries = [self.values[i] if k < 0 else theta[k] for i, k in enumerate(self.sources)]

        def gathered(leaf: Leaf) -> Array:
            if leaf.shape:
                return jnp.stack(entries[leaf.span]).reshape(leaf.shape)
            return entries[leaf.offset]

        return self.layout.build(list(map(gathered, self.layout.leaves)))

    def on_bound(self, theta: Array) -> Array:
        lower, upper = self.box
        return (theta <= lower) | (theta >= upper)

    def at(self, theta: Array) -> "Space":
        """The same space, starting from `theta`."""
        return replace(self, values=self.fill(theta))

    def holding(
        self, positions: Sequence[int] | np.ndarray, values: Array | None = None
    ) -> "Space":
        """The space with these entries of the full vector held too, at `values` if given."""
        full = self.values if values is None else assigned(self.values, np.array(positions), values)
        return replace(self, values=full, held=tuple(sorted({*self.held, *map(int, positions)})))

    def under(self, null: PyTree) -> "Space":
        """The space with the values that `null` holds. A name as a value ties two parameters."""
        given = dict(null) if isinstance(null, Mapping) else {}
        named = {name: other for name, other in given.items() if isinstance(other, str)}
        numbers = {name: v for name, v in given.items() if name not in named} if named else null
        positions, values = self.entries("null", numbers)
        if not (len(positions) or named) or np.isin(positions, self.held).any():
            raise ValueError(f"null must hold some of the free parameters, {join(self.names)}.")
        space = self.holding(positions, values) if len(positions) else self
        leaders: dict[int, int] = {}
        for name, other in named.items():
            firsts, seconds = (space.free[space.positions("null", k)] for k in (name, other))
            if len(seconds) not in (1, len(firsts)):
                raise ValueError(
                    f"null cannot make {name} equal {other}, which is of another size."
                )
            for pair in zip(firsts.tolist(), np.resize(seconds, len(firsts)).tolist(), strict=True):
                follower, leader = (leaders.get(i, i) for i in pair)
                if follower != leader:
                    leaders = {k: leader if v == follower else v for k, v in leaders.items()}
                    leaders[follower] = leader
        if named and not leaders:
            raise ValueError("null makes a parameter equal only to itself. Name another.")
        lower = space.lower
        upper = space.upper
        values = space.values
        for follower, leader in leaders.items():
            place = np.array([leader])
            both = np.array([follower, leader])
            lower = assigned(lower, place, lower[both].max())
            upper = assigned(upper, place, upper[both].min())
            values = assigned(
                values, place, xp.clip(values[both].mean(), lower[leader], upper[leader])
            )
        if not leaders:
            return space
        space = replace(
            space.holding(list(leaders)),
            values=values,
            lower=lower,
            upper=upper,
            ties=tuple(leaders.items()),
        )
        return space.at(space.start)

    def tested_by(self, null: "Space") -> np.ndarray:
        """A row for each combination of `theta` that the narrower space `null` holds."""
        rows = np.eye(self.layout.size, dtype=self.dtype)
        leaders = dict(null.ties)
        held = np.setdiff1d(null.held, self.held).astype(int)
        return np.array([rows[i] - rows[leaders[i]] if i in leaders else rows[i] for i in held])[
            :, self.free
        ]

    def pinned(self, chosen: Array, theta: Array) -> "Space":
        """The space with the `chosen` entries of `theta` held by their bounds.

        Unlike `holding`, this lets each lane of a batch choose differently.
        """
        lower, upper = (
            self.fill(xp.where(chosen, theta, end), full)
            for end, full in zip(self.box, (self.lower, self.upper), strict=True)
        )
        return replace(self, lower=lower, upper=upper, bounded=True, narrowed=True)

    def positions(self, argument: str, names: Sequence[str] | str) -> np.ndarray:
        """Where the named free parameters are in `theta`."""
        found = []
        for name in [names] if isinstance(names, str) else names:
            where = self.layout.locate(name)
            if where is None or np.isin(where, self.held).any():
                raise ValueError(
                    f"{argument} names {name!r}, but the free parameters are {join(self.names)}."
                )
            found.append(np.searchsorted(self.free, where))
        return np.concatenate(found)

    def named(self, argument: str, bounds: PyTree) -> np.ndarray:
        """Which entries of the full vector some `bounds` speak of."""
        found = np.zeros(self.layout.size, bool)
        for _, where, _ in _walk(self.layout, argument, bounds, _is_pair):
            found[where] = True
        return found

    def entries(self, name: str, given: PyTree) -> tuple[np.ndarray, Array]:
        """The positions and values that a dict by name, or a tree like the parameters, sets."""
        found = list(_walk(self.layout, name, given, _is_value))
        if not found:
            return np.zeros(0, int), np.zeros(0, self.dtype)
        values = [spread(self.layout, f"{name}[{at!r}]", v, where) for at, where, v in found]
        positions = np.concatenate([where for _, where, _ in found])
        return positions, xp.concatenate(values).astype(self.dtype)


def make_space(p0: PyTree, fixed: PyTree = None) -> Space:
    """The unbounded space for a start and fixed values as users write them."""
    layout = _interned(Layout.of(p0))
    for _, value in layout.constants:
        if isinstance(value, str | complex):
            raise TypeError(f"p0 must hold real numbers; got {value!r}.")
    if not layout.size:
        raise ValueError("p0 holds no parameters. Give a starting value for each.")
    dtype = _dtype(layout.arrays(p0))
    infinite = np.full(layout.size, np.inf, dtype)
    space = Space(layout.flatten(p0, dtype), -infinite, infinite, layout)
    if fixed is None:
        return space
    return space.holding(*space.entries("fixed", fixed))


def narrow(space: Space, bounds: PyTree) -> Space:
    """The space with `bounds` laid over those that it has."""
    lower = space.lower
    upper = space.upper
    bounded = space.bounded
    for at, where, pair in _walk(space.layout, "bounds", bounds, _is_pair):
        if not _is_pair(pair):
            raise ValueError(f"bounds[{at!r}] must be (low, high), with None for no limit.")
        low, high = (
            spread(space.layout, f"bounds[{at!r}]", default if end is None else end, where)
            for end, default in zip(pair, (-np.inf, np.inf), strict=True)
        )
        if holds(~(low < high)):
            raise ValueError(
                f"bounds[{at!r}] is {tuple(pair)!r}, but low must be below high. To hold a "
                "parameter at one value, use fixed=."
            )
        lower = assigned(lower, where, xp.maximum(lower[where], low))
        upper = assigned(upper, where, xp.minimum(upper[where], high))
        bounded = True
    return replace(space, lower=lower, upper=upper, bounded=bounded)


@check
def check_start(space: Space, held_by: str = "fixed") -> None:
    """Refuse a start, or a fixed value, that is not finite or is outside its bounds."""

    values = space.values
    lower = space.lower
    upper = space.upper
    for i in np.flatnonzero(~(np.isfinite(values) & (values >= lower) & (values <= upper))):
        where = f"{held_by if i in space.held else 'p0'}[{space.layout.names[i]!r}]"
        if not np.isfinite(values[i]):
            raise ValueError(f"{where} is {values[i]}. Give a finite value.")
        raise ValueError(
            f"{where} is {values[i]:g}, outside its bounds [{lower[i]:g}, {upper[i]:g}]. Start "
            "inside them or on one, or widen them."
        )


@functools.lru_cache(maxsize=64)
def _interned(layout: Layout) -> Layout:
    """One object for equal layouts, so that their names are spelled out once."""
    return layout


def _dtype(arrays: list[Array]) -> np.dtype:
    """float32 if every floating-point array is narrow; Python numbers follow the arrays."""
    typed = [a for a in arrays if hasattr(a, "dtype") and not getattr(a, "weak_type", False)]
    sizes = [a.dtype.itemsize for a in typed if jnp.issubdtype(a.dtype, jnp.floating)]
    if sizes and max(sizes) <= 4:
        return np.dtype(np.float32)
    return widest_float()


def _is_value(node: Any) -> bool:
    return np.isscalar(node) or hasattr(node, "shape")


def _is_pair(node: Any) -> bool:
    if hasattr(node, "shape"):
        return node.shape[:1] == (2,)
    two = isinstance(node, tuple | list) and len(node) == 2
    return two and all(end is None or _is_value(end) or isinstance(end, list) for end in node)


def _walk(
    layout: Layout, argument: str, given: PyTree, is_leaf: Callable[[Any], bool]
) -> Iterator[tuple[str, np.ndarray, Any]]:
    """Each (name, positions, value) that a partial tree gives; None skips a parameter."""
    whole = len(layout.leaves) == 1 and not layout.keys

    def visit(name: str, node: Any) -> Iterator[tuple[str, np.ndarray, Any]]:
        if node is None:
            return
        where = layout.locate(name or "p")
        one_array = any(leaf.name == name for leaf in layout.leaves) and not isinstance(node, dict)
        if (name or whole) and (is_leaf(node) or one_array):
            if where is None:
                known = join(leaf.name for leaf in layout.leaves)
                raise ValueError(f"{argument} names {name!r}, but the parameters are {known}.")
            yield name or "p", where, node
        elif isinstance(node, Mapping):
            for key, child in node.items():
                yield from visit(f"{name}.{key}" if name else str(key), child)
        elif not name and layout.keys:
            raise TypeError(
                f"{argument} must be a dict by parameter name, with keys among {join(layout.keys)}."
            )
        elif _is_value(node):
            raise ValueError(f"{argument} has {node!r} at {name!r}, where it needs a pair.")
        elif not callable(node) or jax.tree.leaves(node) != [node]:
            children = jax.tree.flatten_with_path(node, is_leaf=lambda n: n is not node)[0]
            for (step,), child in children:
                label = getattr(step, "name", getattr(step, "idx", getattr(step, "key", None)))
                inner = f"{name or 'p'}[{label}]" if isinstance(label, int) else f"{name}.{label}"
                yield from visit(inner.lstrip("."), child)

    return visit("", given)


def spread(layout: Layout, name: str, value: Any, where: np.ndarray) -> Array:
    """`value` broadcast over the flat positions `where`, and matched to them by any labels."""
    own = next((leaf.labels for leaf in layout.leaves if leaf.offset == where[0]), ())
    if len(own) == len(where) and (given := labels_of(value)):
        if set(given) != set(own):
            raise ValueError(
                f"{name} has the labels {join(given)}, but the entries are {join(own)}."
            )
        value = value[list(own)]
    array = as_array(name, value)
    shapes = [leaf.shape for leaf in layout.leaves if leaf.offset == where[0]]
    shape = shapes[0] if shapes and np.prod(shapes[0]) == len(where) else where.shape
    try:
        return xp.broadcast_to(array, shape).ravel()
    except ValueError:
        raise ValueError(f"{name} has shape {array.shape} but the parameter has {shape}.") from None
