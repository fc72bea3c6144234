"""The compiled program that runs a job over a list of indices, a cache-sized chunk at a time."""

import abc
import dataclasses
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.core.compilation import compiled
from gofjax.core.inputs import typed_key
from gofjax.core.records import Array, PyTree
from gofjax.likelihoods.capabilities.curvature import working_size
from gofjax.likelihoods.problem import observations_in, problems_in

Outcome = tuple[PyTree, Array]


class Job(abc.ABC):
    """A pure function of a key and an index, as a pytree that holds everything it reads."""

    # Whether a replicate is made from its key, and not looked up by its index.
    random: ClassVar[bool] = True

    @property
    def retries(self) -> bool:
        """Whether a replicate that fails should be run again with `careful`."""
        return True

    @abc.abstractmethod
    def run(self, key: Array, index: Array, careful: bool) -> Outcome:
        """One replicate's result, and whether it succeeded."""

    @property
    def size(self) -> int:
        """Roughly how many numbers one replicate works on, which sizes the chunks."""
        return working_size(problems_in(self)[0])

    def inputs(self) -> list[Array]:
        """The data, by which a checkpoint tells this run from others."""
        return observations_in(self)


def run_lane(job: Job, words: Array, index: Array, careful: bool) -> Outcome:
    """A lane's key depends on its index and on nothing else."""
    return job.run(jax.random.fold_in(typed_key(words), index), index, careful)


def run_chunk(job: Job, words: Array, indices: Array, careful: bool) -> Outcome:
    """Run the lanes side by side."""
    return jax.vmap(lambda index: run_lane(job, words, index, careful))(indices)


@dataclasses.dataclass(frozen=True)
class Shape:
    """One call runs up to `chunks` chunks of `lanes` replicates."""

    lanes: int
    chunks: int

    @property
    def capacity(self) -> int:
        return self.lanes * self.chunks


def make_kernel(chunk: Callable[..., Outcome], shape: Shape) -> Callable[..., Outcome]:
    """`kernel(indices, count, *operands)`, whose first `count[0]` rows of output are meaningful.

    The count is an argument, so one program serves every number of replicates.
    """

    def kernel(indices: Array, count: Array, *operands: Array) -> Outcome:
        indices = indices.reshape(shape.chunks, shape.lanes)
        outputs = jax.eval_shape(chunk, indices[0], *operands)
        empty = jax.tree.map(lambda o: jnp.zeros((shape.chunks, *o.shape), o.dtype), outputs)

        def fill(i: Array, results: Outcome) -> Outcome:
            def store(whole: Array, part: Array) -> Array:
                return lax.dynamic_update_index_in_dim(whole, part, i, 0)

            return jax.tree.map(store, results, chunk(indices[i], *operands))

        results = lax.fori_loop(np.int32(0), -(-count[0] // shape.lanes), fill, empty)
        return jax.tree.map(lambda r: r.reshape(shape.capacity, *r.shape[2:]), results)

    return kernel


@compiled
def run_traced(job: Job, words: Array, indices: Array, *, lanes: int) -> Outcome:
    """The same results inside a caller's `jit`, where there are no threads to hand work to."""

    def chunk(indices: Array) -> Outcome:
        results, ok = run_chunk(job, words, indices, False)
        if not job.retries:
            return results, ok

        def retry() -> Outcome:
            def keep(old: Array, new: Array) -> Array:
                return jnp.where(ok.reshape(-1, *[1] * (old.ndim - 1)), old, new)

            return jax.tree.map(keep, (results, ok), run_chunk(job, words, indices, True))

        return lax.cond(ok.all(), lambda: (results, ok), retry)

    padded = jnp.pad(indices, (0, -len(indices) % lanes), mode="edge").reshape(-1, lanes)
    outcome = lax.map(chunk, padded)
    return jax.tree.map(lambda r: r.reshape(padded.size, *r.shape[2:])[: len(indices)], outcome)
