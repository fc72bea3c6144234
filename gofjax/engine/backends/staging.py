"""The front end: tracing a function once, for whichever back end will run it."""

import dataclasses
import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import jax

from gofjax.engine.base.collector import collector_paused
from gofjax.engine.base.program_cache import remember, signature
from gofjax.engine.base.promotion import in_full_precision
from gofjax.engine.base.records import Array, PyTree
from gofjax.engine.base.settings import chosen_engine, settings
from gofjax.engine.base.trace_cache import TraceBudget
from gofjax.engine.graph import lapack
from gofjax.engine.graph.graph import Graph, live_nodes
from gofjax.engine.graph.lengths import holds_names, with_named_lengths
from gofjax.engine.graph.marks import is_uneven
from gofjax.engine.graph.rewriting import equations_in
from gofjax.engine.graph.sizes import Lengths, resolved
from gofjax.engine.graph.traits import Unsupported

T = TypeVar("T")

# A solver adds some hundreds of traces to JAX's cache, many of which the next one uses.
_PROGRAMS = TraceBudget(16_384)


class Source(NamedTuple):
    """A function of pytrees, with the values of its static keywords."""

    function: Callable[..., Any]
    options: tuple[tuple[str, Any], ...] = ()

    def jitted(self, structure: Any) -> Callable[..., Any]:
        """As a function of the leaves of arguments that have this structure."""

        def call(*leaves: Array) -> Any:
            return self.function(*jax.tree.unflatten(structure, leaves), **dict(self.options))

        return build_program(call, self.function.__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Trace:
    """A closed jaxpr, and the types of its results. With named lengths, it serves any length."""

    jaxpr: Any
    results: PyTree
    # What each back end has made of it.
    prepared: dict[Hashable, Any] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def inputs_read(self) -> list[bool]:
        """Whether the results depend on each input."""
        graph = Graph(self.jaxpr)
        _, read = live_nodes(graph.nodes, graph.outputs, keep_effects=True)
        return [number in read for number in graph.inputs]

    @functools.cached_property
    def has_uneven_loop(self) -> bool:
        return any(map(is_uneven, equations_in({"jaxpr": self.jaxpr})))


class Staged:
    """A function, traced for arguments of one signature. It holds none of their values."""

    def __init__(self, source: Source, args: PyTree) -> None:
        leaves, structure = jax.tree.flatten(args)
        self.jitted = source.jitted(structure)
        self.name: str = self.jitted.__name__
        trace, self.lengths = _for_any_length(source, args)
        self.trace = trace or _trace(self.jitted, leaves)
        # What each back end has learnt from running it.
        self.history: dict[Hashable, Any] = {}

    @functools.cached_property
    def results(self) -> PyTree:
        """Their shapes and types."""

        def sized(result: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(resolved(result.shape, self.lengths), result.dtype)

        return jax.tree.map(sized, self.trace.results)


def build_program(function: Callable[..., T], name: str) -> Callable[..., T]:
    """`jit`, as every program here is built: in full precision, and safe from deadlock."""
    body = in_full_precision(lapack.guarded(function))
    body.__name__ = f"gofjax_{name}"  # for profiles and logs
    return jax.jit(body)


def _for_any_length(source: Source, args: PyTree) -> tuple[Trace | None, Lengths]:
    if chosen_engine() == "xla":  # which compiles for each length
        return None, ()
    try:
        named, lengths = with_named_lengths(args)
    except Unsupported:
        return None, ()
    if not lengths:
        return None, ()
    leaves, structure = jax.tree.flatten(named)

    def attempt() -> Trace | None:
        try:
            trace = _trace(source.jitted(structure), leaves)
        except Exception:  # if a name is not the cause, the plain trace will raise it again
            return None
        if holds_names(trace.results):
            return None
        return trace

    trace = remember((Trace, source, structure, signature(leaves), settings()), attempt)
    if trace is None:
        return None, ()
    return trace, lengths


@collector_paused()
def _trace(function: Callable[..., Any], leaves: list[Any]) -> Trace:
    with _PROGRAMS.counting():
        return Trace(*jax.make_jaxpr(function, return_shape=True)(*leaves))
