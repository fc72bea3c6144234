import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gofjax as gj
from gofjax.engine.snapshots.program import trace
from gofjax.results.formatting import exponential, rounded_like

X = np.arange(1.0, 9.0)
TEMPLATE = X.copy()


def reads_a_global(x, a):
    return a * TEMPLATE


def test_a_global_is_read_afresh_and_a_fit_keeps_its_snapshot(
    compilations, always_compiled, on_a_cpu
):
    global TEMPLATE
    TEMPLATE = X.copy()
    first = gj.curve_fit(reads_a_global, X, 6 * X, [1], sigma=0.01)
    gj.bootstrap(first, 100, kind="parametric")
    compiled = len(compilations)
    assert compiled > 0
    TEMPLATE *= 2
    assert_allclose(gj.curve_fit(reads_a_global, X, 6 * X, [1], sigma=0.01).theta, 3)
    TEMPLATE = 3 * X
    third = gj.curve_fit(reads_a_global, X + 1, 3 * X, [2], sigma=0.02)
    assert_allclose(third.theta, 1)
    assert_allclose(gj.bootstrap(first, 3000, kind="parametric").samples["a"], 6, atol=0.01)
    assert_allclose(gj.bootstrap(third, 500, kind="parametric", key=5).samples["a"], 1, atol=0.01)
    assert len(compilations) == compiled


@pytest.mark.parametrize(
    "make",
    [
        lambda c: lambda x: x * c,
        lambda c: lambda x: x ** int(c),
        lambda c: lambda x: jax.lax.fori_loop(0, 2, lambda i, v: v * c, x),
        lambda c: lambda x: jax.jit(lambda v: v * np.full(8, c))(x),
        lambda c: lambda x: jax.lax.cond(x[0] > 0, lambda: jax.nn.relu(x) * c, lambda: x),
    ],
)
def test_programs_are_equal_only_when_they_compute_the_same(make):
    one, same, other = trace(make(2.0), X), trace(make(2.0), X), trace(make(3.0), X)
    assert one.code == same.code
    swapped = jax.tree.structure(one).unflatten(jax.tree.leaves(other))
    assert one.code != other.code or np.allclose(swapped(X), make(3.0)(jnp.asarray(X)))
    assert_allclose(other(X), make(3.0)(jnp.asarray(X)))


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (212.68374, 6.947, "212.7"),
        (0.0641213, 0.00828, "0.0641"),
        (1234.5, 99.7, "1230"),
        (3.00683e-12, 4.04e-14, "3.007e-12"),
        (2007361139.0, 16336199.0, "2.007e+09"),
        (-1e-9, 0.5, "0.00"),
        (1700000000.123, 0.5, "1700000000.12"),
    ],
)
def test_values_are_rounded_by_their_errors(value, error, text):
    assert rounded_like(value, error) == text


def test_a_pvalue_below_the_smallest_float_prints():
    assert exponential(np.log(2.5) - 1000 * np.log(10)) == "2.5e-1000"
