"""A kernel: one pass of a job, compiled for a pool of replicates on every device at once."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gofjax.engine.backends.job import Job, Replicate
from gofjax.engine.backends.staging import build_program
from gofjax.engine.backends.xla.nested_graph import NestedGraph
from gofjax.engine.backends.xla.operations import Value, batched
from gofjax.engine.backends.xla.pools import PoolShape
from gofjax.engine.backends.xla.queues import Queue
from gofjax.engine.backends.xla.stages import run_in_stages
from gofjax.engine.backends.xla.substitutes import substitutes_for
from gofjax.engine.backends.xla.vectorising import Vectoriser
from gofjax.engine.background import give_way
from gofjax.engine.base.arrays import widest_float
from gofjax.engine.base.keys import typed_key
from gofjax.engine.base.records import Array
from gofjax.engine.base.settings import note_plain_batch
from gofjax.engine.graph.marks import LAST_DIGIT
from gofjax.engine.graph.rewriting import equations_in, rewritten
from gofjax.engine.graph.traits import TRAITS
from gofjax.engine.progress import activity

Devices = tuple[Any, ...]
_CPU_OPTIONS = {
    # Before JAX 0.12, XLA would drop the barriers that say which values to store.
    "xla_disable_hlo_passes": "cse_barrier_expander",
    # Where the processor has such vectors. By default XLA uses half of each.
    "xla_cpu_prefer_vector_width": 512,
}


def placement(devices: Devices, split: bool = False) -> Any:
    """Where to put an array: a copy on each device, or with `split`, a share of its rows."""
    if len(devices) == 1:
        return devices[0]
    return NamedSharding(_mesh(devices), PartitionSpec(*(["replicates"] if split else [])))


class Kernel:
    """Compiled when first needed. It holds none of the job's data."""

    def __init__(
        self,
        structure: Any,
        operands: Sequence[Array],
        careful: bool,
        shape: PoolShape,
        devices: Devices,
    ) -> None:
        self._structure = structure
        self.careful = careful
        self.shape = shape
        self.devices = devices
        self._operands = [jax.ShapeDtypeStruct(o.shape, o.dtype) for o in operands]
        self._compiled: Any = None
        self._lock = threading.Lock()
        self._x64 = widest_float() == np.float64
        # How many chunks it may be given at once without keeping an interrupt waiting.
        self.pace = 1

    @functools.cached_property
    def in_order(self) -> Array:
        """The indices 0, 1, ... on each device, so that a range need not be sent."""
        indices = np.tile(np.arange(self.shape.capacity, dtype=np.int32), len(self.devices))
        return jax.device_put(indices, placement(self.devices, split=True))

    def traced(self, platform: str | None = None) -> Any:
        function, arguments = self.program(platform)
        return jax.jit(function).trace(*arguments)

    def program(self, platform: str | None = None) -> tuple[Callable[..., Replicate], list[Any]]:
        """A function, and the types of its arguments.

        Each device gets a row of indices, with what to add to them and how many to run.
        """
        width = len(self.devices)
        platform = platform or self.devices[0].platform

        def pool(indices: Array, extent: Array, words: Array, *leaves: Array) -> Replicate:
            job = jax.tree.unflatten(self._structure, leaves)
            first, count = extent[0]
            lanes = self.shape.lanes
            return run_pool(job, words, first + indices, count, self.careful, lanes, platform)

        inner = build_program(pool, "pool")
        if width > 1:
            split = PartitionSpec("replicates")
            whole = PartitionSpec()
            specs = (split, split, *[whole] * len(self._operands))
            mesh = _mesh(self.devices)
            inner = jax.shard_map(
                inner, mesh=mesh, in_specs=specs, out_specs=split, check_vma=False
            )
        indices = jax.ShapeDtypeStruct((width * self.shape.capacity,), np.int32)
        extents = jax.ShapeDtypeStruct((width, 2), np.int32)

        def kernel(*arrays: Array) -> Replicate:
            """A program's outermost function is not lowered as a call, so `lapack` misses it."""
            return inner(*arrays)

        return kernel, [indices, extents, *self._operands]

    def compiled(self) -> Any:
        if self._compiled is not None:
            return self._compiled
        options = _CPU_OPTIONS if self.devices[0].platform == "cpu" else None
        # These settings can be made for one thread, and this may be another.
        with (
            activity("compiling"),
            self._lock,
            jax.enable_x64(self._x64),
            jax.default_device(self.devices[0]),
        ):
            if self._compiled is None:
                lowered = self.traced().lower()
                give_way()
                self._compiled = lowered.compile(options)
        return self._compiled


def _mesh(devices: Devices) -> Mesh:
    return Mesh(np.array(devices), ("replicates",))


def run_pool(
    job: Job, words: Array, indices: Array, count: Array, careful: bool, lanes: int, platform: str
) -> Replicate:
    """Run the first `count` of `indices`, so many `lanes` at a time. Later rows mean nothing.

    The count is an argument, so one program serves every number of replicates.
    """
    leaves, structure = jax.tree.flatten(job)

    def lane(key: Array, index: Array, *leaves: Array) -> Replicate:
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
        graph = NestedGraph(rewritten(traced, substitutes_for(platform, lanes)))
        approximates = LAST_DIGIT.name not in used
        vectoriser = Vectoriser(graph, lanes, platform == "cpu", approximates)
        results = run_in_stages(vectoriser, graph.main, dict(enumerate(given)), queue)
    return jax.tree.unflatten(jax.tree.structure(shapes), queue.spread(results))
