"""Any log-density that the user writes."""

import functools
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.core import rowwise
from gofjax.core.inputs import refuse_rows, typed_key, with_promoted
from gofjax.core.parameters import Space
from gofjax.core.records import Array, PyTree, is_traced, record, replace, static
from gofjax.core.rowwise import BLOCK
from gofjax.core.tracing import Program, trace
from gofjax.likelihoods.base import SUMMED, Likelihood, float_dtype, picked
from gofjax.likelihoods.expansion import MANY_ROWS
from gofjax.likelihoods.masking import unmasked
from gofjax.likelihoods.rows import Rows
from gofjax.likelihoods.weights import ONCE, Weights


@record
class Custom(Likelihood):
    """`log_prob(params, data)`, one term for each observation. See `gj.mle`."""

    density: Any
    sampler: Any = None
    size: int = static(default=0)
    # The density for a block of rows, where there are many and each stands by itself.
    block_density: Any = None
    summed: bool = static(default=False)

    def prepare(
        self, space: Space, data: Any, missing_allowed: bool = False
    ) -> tuple["Custom", PyTree, Weights]:
        params = space.unpack(space.start)

        def snapshot(data: PyTree) -> tuple[Program, PyTree]:
            def traced(data: PyTree) -> tuple[Program, PyTree]:
                return trace(self.density, params, data, name="log_prob"), data

            return with_promoted("data", data, space.dtype, traced)

        data, present = unmasked(data, params, snapshot)
        for path, leaf in jax.tree.leaves_with_path(data):
            if not (missing_allowed or is_traced(leaf)):
                refuse_rows(
                    np.isnan(leaf).any(tuple(range(1, leaf.ndim))),
                    f"data{jax.tree_util.keystr(path)} is missing (NaN)",
                    "Remove or correct those rows.",
                )
        density, data = snapshot(data)
        output = density.code.output_shapes
        if not hasattr(output, "shape"):
            raise TypeError("log_prob must return one array, with a term for each observation.")
        sampler = self.sampler and _trace_sampler(self.sampler, params, data)
        size = math.prod(output.shape[:1])
        block = _for_block(density, params, data, size) if size >= MANY_ROWS else None
        summed = size == 1 and (
            output.size > 1 or any(leaf.size > 1 for leaf in jax.tree.leaves(data))
        )
        weights = ONCE if present is None else Weights(mask=present.astype(space.dtype))
        return Custom(density, sampler, size, block, summed), data, weights

    def log_prob(self, params: PyTree, data: PyTree) -> Array:
        terms = self.density(params, data).astype(float_dtype(params))
        return terms.reshape(self.size, -1).sum(1)

    def sample(self, key: Array, params: PyTree) -> PyTree:
        if self.sampler is None:
            return super().sample(key, params)
        return self.sampler(jax.random.key_data(key), params)

    @property
    def can_simulate(self) -> bool:
        return self.sampler is not None

    def units(self, data: PyTree) -> int:
        return self.size

    def for_block(self) -> Likelihood | None:
        return self.block_density and Custom(self.block_density, size=BLOCK)

    def capacity(self, data: PyTree) -> float:
        return math.inf  # a term may hold many observations, or a share of a penalty

    def sample_size(self, data: PyTree, weights: Weights) -> Array:
        return math.nan if self.summed else super().sample_size(data, weights)

    def minibatch(
        self, params: PyTree, data: PyTree, weights: Weights, picks: Array, like: Any = None
    ) -> tuple[Self, PyTree, Weights]:
        if self.summed:
            raise ValueError("For minibatches, log_prob must give one term for each row of data.")
        if like is None:
            whole = not Rows((self.size,)).stand_alone(self.density, params, data)
        else:
            whole = like.size != len(picks) or like.size == self.size
        if whole:
            return self, data, weights
        rows, shares = picked(picks, self.size, weights, float_dtype(params))
        data = Rows((self.size,)).take(data, rows)
        density = self.density.for_arguments(params, data) if like is None else like.density
        return replace(self, density=density, size=len(rows), block_density=None), data, shares

    def resample(
        self, key: Array, params: PyTree, data: PyTree, weights: Weights
    ) -> tuple[PyTree, Weights]:
        if self.size == 1:
            raise ValueError(SUMMED)
        return super().resample(key, params, data, weights)


def custom(
    log_prob: Callable[[PyTree, PyTree], Array],
    *,
    sample: Callable[[Array, PyTree], PyTree] | None = None,
) -> Custom:
    """The likelihood with terms `log_prob(params, data)`, for `gj.fit`."""
    if not callable(log_prob):
        raise TypeError(f"log_prob must be a function; got {type(log_prob).__name__}.")
    return Custom(log_prob, sample)


def _for_block(density: Any, params: PyTree, data: PyTree, size: int) -> Any:
    block = jax.tree.map(lambda a: a[:BLOCK] if a.shape[:1] == (size,) else a, data)
    found = rowwise.for_block(density, BLOCK, params, block)
    return found if found and found.code.output_shapes.shape[:1] == (BLOCK,) else None


def _trace_sampler(sample: Callable[[Array, PyTree], PyTree], params: PyTree, data: PyTree) -> Any:
    like = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), data)
    return trace(
        functools.partial(_draw_like, sample, like), np.zeros(2, np.uint32), params, name="sample"
    )


def _draw_like(
    sample: Callable[[Array, PyTree], PyTree], like: PyTree, words: Array, params: PyTree
) -> PyTree:
    wanted, structure = jax.tree.flatten(like)
    drawn = jax.tree.leaves(sample(typed_key(words), params))
    if [np.shape(leaf) for leaf in drawn] != [leaf.shape for leaf in wanted]:
        raise ValueError(
            f"sample returns arrays of shapes {[np.shape(leaf) for leaf in drawn]}, but the "
            f"data have {[leaf.shape for leaf in wanted]}. Return a whole data set like data."
        )
    return jax.tree.unflatten(
        structure, [jnp.asarray(new, old.dtype) for new, old in zip(drawn, wanted, strict=True)]
    )
