"""Data sets of unequal length in one batch: padded if that changes nothing, else by length."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import to_host, xp
from gofjax.engine.base.records import Array, record, replace, static
from gofjax.engine.base.shell import inspects
from gofjax.engine.compilation import compiled
from gofjax.engine.snapshots import rowwise
from gofjax.engine.snapshots.program import Program
from gofjax.fitting.core.result import Fit
from gofjax.model.capabilities.cases import case_count, reweighted
from gofjax.model.problem import Problem
from gofjax.numerics import tolerances

# So many data sets are checked to fit alike with padding and without.
_MOST_CHECKED = 256


def padded(rows: Array, lengths: Array) -> Array:
    """From all the data sets end to end, one array with each one's last row repeated."""
    firsts = np.cumsum(lengths) - lengths
    return rows[firsts[:, None] + np.minimum(np.arange(int(lengths.max())), lengths[:, None] - 1)]


def pose_padded(program: Program, data: list[Array], length: Array) -> tuple[Problem, Any]:
    problem, estimator = program(*data)
    return reweighted(problem, jnp.arange(case_count(problem)) < length, "mask"), estimator


@record
class Ragged:
    """`arrays` have an entry for each fit. Those that are `uneven` are padded from `lengths`."""

    arrays: list[Array]
    uneven: list[bool] = static()
    lengths: Array

    @inspects(otherwise=False)
    def padding_is_idle(self, pose: Callable[..., Program], program: Program) -> bool:
        """Whether padded data sets pose the very problems that they would unpadded.

        They do not if the model or the function round it combines rows, or counts them. So a few
        are compared with their unpadded selves, and many with themselves padded in another way.
        """
        problem, estimator = program.code.output_shapes
        longest = int(self.lengths.max())
        if estimator.needs_rows or case_count(problem) != longest:
            return False
        short = np.argsort(self.lengths)[: np.sum(self.lengths < longest)]
        short = short[:: -(-len(short) // _MOST_CHECKED)]
        some = [array[short] for array in self.arrays]
        sizes = self.lengths[short]
        cyclic = self._rows(short[:, None], np.arange(longest) % sizes[:, None], short)
        starts = to_host(_starts(program, some))
        figures, others = (_each_figures(program, d, sizes, starts) for d in (some, cyclic))
        usable = np.flatnonzero(np.isfinite(figures[:, :2]).any(1))
        if not len(usable) or not _same(figures, others):
            return False
        for i in {usable[0], usable[len(usable) // 2]}:
            own = self._rows(short[i], slice(sizes[i]), short[i])
            if not _same(_figures(pose(*own), own, sizes[i], starts[i]), figures[i]):
                return False
        return True

    def by_length(self, fit_all: Callable[[list[Array], int], Fit]) -> Fit:
        """One batch of fits from a batch for each length."""
        lengths = self.lengths
        parts = []
        for length in np.unique(lengths).tolist():
            fits = fit_all(self._rows(lengths == length, slice(length), lengths == length), length)
            parts.append(fits.saved())
        parts = [replace(part, traits=parts[0].traits) for part in parts]
        if len({jax.tree.structure(part) for part in parts}) > 1:
            raise ValueError("fit_one must fit the same parameters to data sets of every length.")
        order = np.argsort(np.argsort(lengths, kind="stable"))
        joined = jax.tree.map(lambda *rows: xp.concatenate(rows)[order], *parts)
        return joined.restored()

    def _rows(self, entries: Any, rows: Any, whole: Any) -> list[Array]:
        """These rows of these entries; from an array that is not uneven, the entries `whole`."""
        pairs = zip(self.arrays, self.uneven, strict=True)
        return [array[entries, rows] if uneven else array[whole] for array, uneven in pairs]


def _same(first: Array, second: Array) -> bool:
    return np.allclose(
        first, second, np.finfo(first.dtype).eps ** tolerances.AGREEMENT, 0, equal_nan=True
    )


@compiled
def _starts(program: Program, arrays: list[Array]) -> Array:
    return jax.vmap(lambda data: program(*data)[0].space.start)(arrays)


@compiled
def _figures(program: Program, data: list[Array], length: Array, start: Array) -> Array:
    """The cost at the start and nearby, and all else that a fit depends on."""
    problem = pose_padded(program, data, length)[0]
    space = problem.space
    nearby = jnp.clip(rowwise.nudged(start), *space.box)
    costs = [problem.cost(start), problem.cost(nearby)]
    scalars = [*costs, problem.log_likelihood(nearby), problem.rows]
    return jnp.concatenate([jnp.array(scalars, start.dtype), space.fill(start), *space.box])


@compiled
def _each_figures(program: Program, arrays: list[Array], lengths: Array, starts: Array) -> Array:
    return jax.vmap(_figures, (None, 0, 0, 0))(program, arrays, lengths, starts)
