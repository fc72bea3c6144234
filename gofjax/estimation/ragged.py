"""Data sets of unequal length in one batch: padded if that changes nothing, else by length."""

import dataclasses
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.core import rowwise
from gofjax.core.compilation import compiled
from gofjax.core.records import (
    Array,
    is_traced,
    namespace,
    record,
    replace,
    static,
    to_host,
)
from gofjax.core.tracing import Program
from gofjax.estimation.fit import Fit
from gofjax.likelihoods.base import Likelihood
from gofjax.likelihoods.problem import Problem
from gofjax.likelihoods.weights import ONCE

_MOST_CHECKED = 256


def padded(rows: Array, lengths: np.ndarray) -> Array:
    """From all the data sets end to end, one array with each one's last row repeated."""
    firsts = np.cumsum(lengths) - lengths
    return rows[firsts[:, None] + np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)]


def pose_padded(program: Program, data: list[Array], length: Array) -> tuple[Problem, Any]:
    problem, estimator = program(*data)
    return problem.masked(jnp.arange(problem.likelihood.cases(problem.data)) < length), estimator


@dataclasses.dataclass
class Ragged:
    """`arrays` have an entry for each fit. Those that are `uneven` are padded from `lengths`."""

    arrays: list[Array]
    uneven: list[bool]
    lengths: np.ndarray

    def padding_is_idle(self, pose: Callable[..., Program | None], program: Program) -> bool:
        """Whether padded data sets pose the very problems that they would unpadded.

        They do not if the model or the function round it combines rows, or counts them. So a few
        are compared with their unpadded selves, and many with themselves padded in another way.
        """
        (problem, estimator), longest = program.code.output_shapes, self.lengths.max()
        if is_traced(program, self.arrays) or estimator.needs_rows:
            return False
        if problem.likelihood.cases(problem.data) != longest:
            return False
        short = np.argsort(self.lengths)[: np.sum(self.lengths < longest)]
        short = short[:: -(-len(short) // _MOST_CHECKED)]
        some, sizes = [array[short] for array in self.arrays], self.lengths[short]
        cyclic = self._rows(short[:, None], np.arange(longest) % sizes[:, None], short)
        with jax.core.eval_context():
            starts = to_host(_starts(program, some))
            figures, others = (_each_figures(program, d, sizes, starts) for d in (some, cyclic))
            usable = np.flatnonzero(np.isfinite(figures[:, :2]).any(1))
            if not len(usable) or not _same(figures, others):
                return False
            for i in {usable[0], usable[len(usable) // 2]}:
                own = self._rows(short[i], slice(sizes[i]), short[i])
                exact = pose(*own)
                if exact is None or not _same(
                    _figures(exact, own, sizes[i], starts[i]), figures[i]
                ):
                    return False
        return True

    def by_length(self, fit_all: Callable[[list[Array], int], Fit]) -> Fit:
        """One batch of fits from a batch for each length."""
        lengths, parts = self.lengths, []
        for length in np.unique(lengths).tolist():
            fits = fit_all(self._rows(lengths == length, slice(length), lengths == length), length)
            own = fits.problem.likelihood
            own.require_whole(fits.problem.data, fits.problem.weights)
            unkept = Unkept(
                own.title, own.convention, own.estimates_scale, own.quadratic, own.weighted_events
            )
            parts.append(
                replace(fits, problem=Problem(unkept, None, ONCE, fits.space), estimator=None)
            )
        if len({jax.tree.structure(part) for part in parts}) > 1:
            raise ValueError("fit_one must fit the same parameters to data sets of every length.")
        order = np.argsort(np.argsort(lengths, kind="stable"))
        joined = jax.tree.map(lambda *rows: namespace(rows).concatenate(rows)[order], *parts)
        return replace(joined, estimator=jax.tree.map(lambda a: a[0 * order], fits.estimator))

    def _rows(self, entries: Any, rows: Any, whole: Any) -> list[Array]:
        """These rows of these entries; from an array that is not uneven, the entries `whole`."""
        pairs = zip(self.arrays, self.uneven, strict=True)
        return [array[entries, rows] if uneven else array[whole] for array, uneven in pairs]


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return np.allclose(first, second, np.finfo(first.dtype).eps ** 0.6, 0, equal_nan=True)


@compiled
def _starts(program: Program, arrays: list[Array]) -> Array:
    return jax.vmap(lambda data: program(*data)[0].space.start)(arrays)


@compiled
def _figures(program: Program, data: list[Array], length: Array, start: Array) -> Array:
    """The cost at the start and nearby, and all else that a fit depends on."""
    problem = pose_padded(program, data, length)[0]
    space = problem.space
    nearby = jnp.clip(rowwise.nudged(start), *space.box)
    scalars = [
        problem.cost(start),
        problem.cost(nearby),
        problem.log_likelihood(nearby),
        problem.rows,
    ]
    return jnp.concatenate([jnp.array(scalars, start.dtype), space.fill(start), *space.box])


@compiled
def _each_figures(program: Program, arrays: list[Array], lengths: Array, starts: Array) -> Array:
    return jax.vmap(_figures, (None, 0, 0, 0))(program, arrays, lengths, starts)


@record
class Unkept(Likelihood):
    """Stands in for likelihoods of different shapes, which one batch cannot hold."""

    title: str = static(default="")
    convention: str = static(default="")
    estimates_scale: bool = static(default=False)
    quadratic: bool = static(default=False)
    weighted_events: bool = static(default=False)

    def log_prob(self, *_: Any) -> NoReturn:
        raise ValueError(
            "These fits were made one length at a time, so the batch has their estimates and "
            "errors but not their data. For further analysis, fit the data set by itself."
        )

    units = sample = log_prob  # type: ignore[assignment]
