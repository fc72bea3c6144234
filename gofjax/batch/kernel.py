"""The compiled program that runs a job over a list of indices, a cache-sized chunk at a time."""

import abc
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import jaxpr_as_fun

from gofjax.batch.lanes.graph import Graph
from gofjax.batch.lanes.operations import Value, batched
from gofjax.batch.lanes.queues import Queue
from gofjax.batch.lanes.stages import run_in_stages
from gofjax.batch.lanes.substitutes import substitutes_for
from gofjax.batch.lanes.vectorising import Vectoriser
from gofjax.core.compilation import compiled
from gofjax.core.engine import note_plain_batch
from gofjax.core.inputs import typed_key
from gofjax.core.last_digits import MARK
from gofjax.core.records import Array, PyTree
from gofjax.core.rewriting import rewritten
from gofjax.host.primitives import TRAITS, equations_in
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

    @property
    def parameters(self) -> int:
        """The most that one of its fits has."""
        return max((problem.space.size for problem in problems_in(self)), default=0)

    def inputs(self) -> list[Array]:
        """The data, by which a checkpoint tells this run from others."""
        return observations_in(self)


def run_lane(job: Job, words: Array, index: Array, careful: bool) -> Outcome:
    """A lane's key depends on its index and on nothing else."""
    return job.run(jax.random.fold_in(typed_key(words), index), index, careful)


def run_chunk(job: Job, words: Array, indices: Array, careful: bool) -> Outcome:
    """Run the lanes side by side."""
    return jax.vmap(lambda index: run_lane(job, words, index, careful))(indices)


def run_pool(
    job: Job, words: Array, indices: Array, count: Array, careful: bool, lanes: int, platform: str
) -> Outcome:
    """Run the first `count` of `indices`, so many `lanes` at a time. Later rows mean nothing.

    The count is an argument, so one program serves every number of replicates.
    """
    leaves, structure = jax.tree.flatten(job)

    def lane(key: Array, index: Array, *leaves: Array) -> Outcome:
        return jax.tree.unflatten(structure, leaves).run(key, index, careful)

    key = typed_key(words)
    # The last chunk is made up with repeats.
    indices = jnp.where(
        jnp.arange(len(indices)) < count, indices, indices[jnp.maximum(count - 1, 0)]
    )
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, indices)
    traced, shapes = jax.make_jaxpr(lane, return_shape=True)(key, indices[0], *leaves)
    given = [Value(keys, True), Value(indices, True), *(Value(leaf, False) for leaf in leaves)]
    queue = Queue(len(indices), lanes, lanes * -(-count // lanes))
    used = {equation.primitive.name for equation in equations_in({"jaxpr": traced})}
    if foreign := used - TRAITS.keys() - {"pure_callback"}:
        # Such a primitive may act across the lanes, as Equinox's do, in a way that only vmap knows.
        note_plain_batch(f"the operation {min(foreign)}")
        whole = jaxpr_as_fun(traced)
        results = queue.mapped(lambda own: batched(whole, own, lanes), given)
    else:
        graph = Graph(rewritten(traced, substitutes_for(platform, lanes)))
        one = Vectoriser(graph, lanes, platform == "cpu", approximates=MARK.name not in used)
        results = run_in_stages(one, graph.main, dict(enumerate(given)), queue)
    return jax.tree.unflatten(jax.tree.structure(shapes), queue.spread(results))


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
