"""Every private name of JAX's that is relied on, and each way in which its releases differ.

A new release that breaks the engine should need a change here and in the table of traits alone.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax._src.interpreters import partial_eval

_RELEASE = tuple(map(int, jax.__version__.split(".")[:2]))
LAPACK_DEADLOCKS = _RELEASE < (0, 12)
# These have no derivative rule but that of their expansion.
_PLAIN_COMPOSITES = frozenset({"SearchSorted", "Einsum", "Nonzero"})
# A release without this cache is left to grow, and the tests say so.
_trace_cache = getattr(partial_eval, "trace_to_jaxpr", None)


def bind(primitive: Any, options: Mapping[str, Any], operands: Sequence[Any]) -> list[Any]:
    """The results of a primitive, given its options as they stand in a jaxpr."""
    results = primitive.bind(*operands, **primitive.get_bind_params(options))
    if primitive.multiple_results:
        return results
    return [results]


def evaluate_size(size: Any, lengths: Mapping[str, int]) -> int:
    """The value of a symbolic size, which is a polynomial in named lengths."""
    return int(size._evaluate(lengths))


def scan_layout(options: Mapping[str, Any]) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many are carried."""
    if "num_consts" in options:
        return options["num_consts"], options["num_carry"]
    constants, carried, _ = options["ft_in"].unpack()
    return len(constants), len(carried)


def expansion_of(equation: Any) -> Any:
    """The jaxpr of a composite: a function that, from JAX 0.12, is one primitive until lowered."""
    lowered = functools.partial(equation.primitive.to_lojax, **equation.params)
    return jax.make_jaxpr(lowered)(*(atom.aval for atom in equation.invars))


def is_plain_composite(equation: Any) -> bool:
    """Whether its expansion may stand in for it before it is differentiated."""
    return type(equation.params.get("_prim")).__name__ in _PLAIN_COMPOSITES


def derivative_rule(equation: Any) -> Any:
    """The object that holds the rule of a call with a custom derivative."""
    options = equation.params
    return options.get("jvp_jaxpr_fun") or options.get("bwd") or options["_prim"]


def cached_traces() -> int:
    """How many traces of functions JAX is keeping."""
    info = getattr(_trace_cache, "cache_info", None)
    if info is None:
        return 0
    return info().currsize


def clear_cached_traces() -> None:
    """The public `jax.clear_caches` would also throw away the caller's compiled programs."""
    if _trace_cache is not None:
        _trace_cache.cache_clear()


# The two below are called only for releases in which LAPACK deadlocks, and those will not change.


def is_staging() -> bool:
    """Whether some `jit` is tracing, beneath any other transforms."""
    from jax._src.core import trace_ctx

    trace = trace_ctx.trace
    while trace is not None and not isinstance(trace, partial_eval.DynamicJaxprTrace):
        trace = getattr(trace, "parent_trace", None)
    return trace is not None


def rewrite_calls_on_cpu(rewrite: Callable[[Any], Any]) -> None:
    """Pass the body of each inner `jit` through `rewrite` as it is lowered for a CPU."""
    from jax._src.interpreters.mlir import register_lowering
    from jax._src.pjit import _pjit_lowering
    from jax.extend.core.primitives import jit_p

    def lower(context: Any, *args: Any, jaxpr: Any, **options: Any) -> Any:
        return _pjit_lowering(context, *args, jaxpr=rewrite(jaxpr), **options)

    register_lowering(jit_p, lower, platform="cpu", cacheable=False)
