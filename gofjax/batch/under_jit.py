"""Replicates inside a caller's `jit`, where there are no threads to hand work to."""

import jax
import jax.numpy as jnp
from jax import lax

from gofjax.engine.backends.job import Job, Replicate, run_lane
from gofjax.engine.base.records import Array
from gofjax.engine.compilation import compiled


def _run_chunk(job: Job, words: Array, indices: Array, careful: bool) -> Replicate:
    """Run the lanes side by side."""
    return jax.vmap(lambda index: run_lane(job, words, index, careful))(indices)


@compiled
def run_traced(job: Job, words: Array, indices: Array, *, lanes: int) -> Replicate:
    """The same results as a direct run gives, so many `lanes` at a time."""

    def chunk(indices: Array) -> Replicate:
        results, ok = _run_chunk(job, words, indices, False)
        if not job.retries:
            return results, ok

        def retry() -> Replicate:
            def keep(old: Array, new: Array) -> Array:
                return jnp.where(ok.reshape(-1, *[1] * (old.ndim - 1)), old, new)

            return jax.tree.map(keep, (results, ok), _run_chunk(job, words, indices, True))

        return lax.cond(ok.all(), lambda: (results, ok), retry)

    padded = jnp.pad(indices, (0, -len(indices) % lanes), mode="edge").reshape(-1, lanes)
    outcome = lax.map(chunk, padded)
    return jax.tree.map(lambda r: r.reshape(padded.size, *r.shape[2:])[: len(indices)], outcome)
