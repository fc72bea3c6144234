"""Groups of rows that each have parameters of their own, and share the rest.

Their curvature is shaped like an arrow: a block for each group along the diagonal, and a border for
what they share. It takes a few derivatives to find, and a few small factorisations to solve,
however many groups there are.
"""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.records import Array, record, replace, static
from gofjax.model.expansion import Expansion
from gofjax.model.parameters import Space
from gofjax.numerics.linalg import solve_definite, triangle


@record
class Arrow:
    """`blocks` and `border` have a first axis for the groups, and `corner` is what they share.

    Row g of `own` says where group g's parameters are in theta, and `shared` where the rest are.
    A parameter that is held has -1 there, and its entries are ignored.
    """

    blocks: Array
    border: Array
    corner: Array
    own: tuple[tuple[int, ...], ...] = static()
    shared: tuple[int, ...] = static()

    def __matmul__(self, vector: Array) -> Array:
        own, shared = self._split(vector)
        of_own = jnp.sum(self.blocks * own[:, None], 2) + jnp.sum(self.border * shared, 2)
        of_shared = jnp.sum(self.border * own[:, :, None], (0, 1)) + self.corner @ shared
        return self._joined(of_own, of_shared)

    def diagonal(self) -> Array:
        return self._joined(jnp.diagonal(self.blocks, 0, 1, 2), jnp.diag(self.corner))

    def scaled(self, unit: Array, added: Array) -> "Arrow":
        """With each row and column multiplied by `unit`, and then more `added` to the diagonal."""
        own, shared = self._split(unit)
        to_own, to_shared = self._split(added, held=1)
        identity = np.eye(own.shape[1], dtype=unit.dtype)
        return replace(
            self,
            blocks=self.blocks * own[:, :, None] * own[:, None] + to_own[:, None] * identity,
            border=self.border * own[:, :, None] * shared,
            corner=self.corner * shared[:, None] * shared + jnp.diag(to_shared),
        )

    def solve(self, vector: Array) -> tuple[Array, Array]:
        """As `solve_definite`: each group is eliminated, which leaves Schur's complement."""
        own, shared = self._split(vector)
        columns = jnp.concatenate([own[:, :, None], self.border], 2)
        solved, pivots = jax.vmap(solve_definite)(self.blocks, columns)
        if not self.shared:
            return self._joined(solved[:, :, 0], shared), pivots.min()
        taken = jnp.einsum("gis,gic->sc", self.border, solved)
        of_shared, pivot = solve_definite(self.corner - taken[:, 1:], shared - taken[:, 0])
        of_own = solved[:, :, 0] - jnp.sum(solved[:, :, 1:] * of_shared, 2)
        return self._joined(of_own, of_shared), jnp.minimum(pivots.min(), pivot)

    def _split(self, vector: Array, held: float = 0) -> tuple[Array, Array]:
        padded = jnp.append(vector, jnp.asarray(held, vector.dtype))
        return padded[np.array(self.own)], padded[np.array(self.shared, int)]

    def _joined(self, own: Array, shared: Array) -> Array:
        places = np.append(self.own, np.array(self.shared, int))
        return jnp.append(own, shared)[np.argsort(places)[np.sum(places < 0) :]]


@record
class Members:
    """Which rows each group has. Groups of about one size share an array, a row each.

    Each array is padded with -1. `order` puts the groups, as they come there, in their own order.
    """

    rows: tuple[Array, ...]
    order: Array

    @staticmethod
    def of(codes: np.ndarray, count: int) -> "Members":
        """For so many groups, from each row's."""
        sizes = np.bincount(codes, minlength=count)
        in_turn = np.append(np.argsort(codes, kind="stable"), -1)
        firsts = np.cumsum(sizes) - sizes
        # Sizes within a factor of 4 go together.
        classes = np.log2(np.maximum(sizes, 1)).astype(int) // 2
        rows = []
        for own in (classes == one for one in np.unique(classes)):
            places = np.arange(max(sizes[own].max(), 1))
            rows.append(
                in_turn[np.where(places < sizes[own, None], firsts[own, None] + places, -1)]
            )
        return Members(tuple(rows), np.argsort(np.argsort(classes, kind="stable")))

    def of_each(self, function: Callable[[Array], Array], table: Array) -> Array:
        """A function of each group's rows of a table, to which rows of zeros add nothing."""
        padded = jnp.pad(table, ((0, 1), (0, 0)))
        found = [jax.vmap(function)(padded[rows]) for rows in self.rows]
        return jnp.concatenate(found)[self.order]


@dataclasses.dataclass(frozen=True)
class Grouping:
    """Row g of `own` has group g's places in a space's full vector, and `shared` the others'."""

    members: Members
    own: np.ndarray
    shared: np.ndarray

    def slopes(
        self, predict: Callable[[Array], Array], space: Space, theta: Array
    ) -> tuple[Array, Array]:
        """A function of the full vector; and each row's derivatives in its group's parameters.

        No row depends on two groups, so one direction moves a parameter of every group at once
        (Curtis, Powell and Reid 1974).
        """
        directions = np.zeros((self._places.shape[1], space.layout.size), theta.dtype)
        np.put_along_axis(directions, self._places.T, 1, 1)
        directions *= space.sources >= 0
        full = space.fill(theta)
        along = jax.vmap(lambda direction: jax.jvp(predict, (full,), (direction,)), 0, (None, 1))
        return along(directions)

    def arrow(self, space: Space, value: Array, rows: Array, pulls: Array) -> Expansion:
        """That of least squares, with the gradient `pulls` and the curvature `rows`ᵀ `rows`."""
        gradient, products = self._sums(space, rows, pulls)
        width = self.own.shape[1]
        curvature = Arrow(
            blocks=products[:, :width, :width],
            border=products[:, :width, width:],
            corner=products[:, width:, width:].sum(0),
            own=tuple(map(tuple, space.sources[self.own].tolist())),
            shared=tuple(space.sources[self.shared].tolist()),
        )
        return Expansion(value, gradient, curvature)  # type: ignore[arg-type]

    def dense(
        self, space: Space, value: Array, rows: Array, pulls: Array, stable: bool
    ) -> Expansion:
        """The same with a whole matrix, and if `stable` a root of that."""
        gradient, products = self._sums(space, rows, pulls)
        places = space.sources[self._places]
        blank = jnp.zeros((space.size + 1, space.size + 1), rows.dtype)
        curvature = blank.at[places[:, :, None], places[:, None]].add(products)[:-1, :-1]
        return Expansion(value, gradient, curvature, self._root(space, rows) if stable else None)

    @property
    def _places(self) -> np.ndarray:
        """Of all that each group depends on."""
        return np.hstack([self.own, np.tile(self.shared, (len(self.own), 1))])

    def _sums(self, space: Space, rows: Array, pulls: Array) -> Sequence[Array]:
        """The gradient in theta, and each group's products."""
        width = rows.shape[1]

        def sums(own: Array) -> Array:
            products = jnp.sum(own[:, :width, None] * own[:, None, :width], 0)
            return jnp.vstack([own[:, width:].sum(0), products])

        each = self.members.of_each(sums, jnp.hstack([rows, pulls]))
        return space.gathered(each[:, 0].ravel(), self._places.ravel()), each[:, 1:]

    def _root(self, space: Space, rows: Array) -> Array:
        """By a QR factorisation of each group, and then of what is left of the shared columns."""
        count, width = self.own.shape
        factors = self.members.of_each(triangle, rows)
        blank = jnp.zeros((count * width + len(self.shared), space.size + 1), rows.dtype)
        lines = np.arange(count * width).reshape(count, width, 1)
        root = blank.at[lines, space.sources[self._places][:, None]].add(factors[:, :width])
        if len(self.shared):
            left = triangle(factors[:, width:, width:].reshape(-1, len(self.shared)))
            root = root.at[count * width :, space.sources[self.shared]].add(left)
        return root[:, :-1]
