"""The graph's passes, and marks and intrinsics under transforms."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.graph.graph import Graph, live_nodes
from gofjax.engine.graph.intrinsics import intrinsic_label
from gofjax.engine.graph.marks import is_uneven, uneven_loop
from gofjax.engine.graph.sizes import resolved
from gofjax.engine.graph.vector_math import log
from gofjax.numerics.linalg import triangle

X = np.arange(1.0, 5.0)


def equations(function, *args):
    return jax.make_jaxpr(function)(*args).eqns


def test_calls_are_inlined_and_repeated_or_dead_operations_dropped():
    def function(x):
        jnp.cos(x)
        return jax.jit(jnp.sin)(x) * jnp.sin(lax.stop_gradient(x))

    graph = Graph(jax.make_jaxpr(function)(X))
    assert [node.name for node in live_nodes(graph.nodes, graph.outputs)[0]] == ["sin", "mul"]


def test_an_intrinsic_is_known_only_as_that_function_of_its_own_operands():
    tall = np.arange(6.0).reshape(3, 2) ** 2
    assert [intrinsic_label(own) for own in equations(log, X)] == ["log"]
    assert [intrinsic_label(own) for own in equations(jax.vmap(log), tall)] == ["log"]
    assert [intrinsic_label(own) for own in equations(triangle, tall)] == ["qr_triangle"]
    doubled = jax.jit(lambda x: triangle.__wrapped__(2 * x))
    for other in (doubled, lambda x: jax.jvp(triangle, (x,), (x,))):
        assert not any(map(intrinsic_label, equations(other, tall)))


def test_a_users_function_of_the_same_name_is_not_taken_for_ours():
    def lane_goes_on(count):
        return count < 3

    (theirs,) = equations(lambda: lax.while_loop(lane_goes_on, lambda count: count + 1, 0))
    (ours,) = equations(lambda: uneven_loop(lane_goes_on, lambda count: count + 1, 0))
    assert is_uneven(ours) and not is_uneven(theirs)

    def gofjax_mine(matrices):
        return jnp.linalg.cholesky(matrices)

    program = jax.jit(lambda x: jax.jit(gofjax_mine)(x)).lower(np.zeros((64, 40, 40)))
    assert "while" not in program.as_text()


def test_symbolic_sizes_are_evaluated():
    (n,) = jax.export.symbolic_shape("n0", constraints=["n0 >= 8"])
    assert resolved((n * n, (n // 3, n % 4 + 1), 5), (("n0", 70_000),)) == (
        49 * 10**8,
        (23333, 1),
        5,
    )
