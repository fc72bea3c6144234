"""The degree of a program is never understated, and is exact for plain polynomials."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gofjax.engine.graph.degree import polynomial_degree


@jax.custom_jvp
def with_other_slope(p):
    return p


with_other_slope.defjvps(lambda change, *_: 2 * change)


@pytest.mark.parametrize(
    ("function", "degree"),
    [
        (lambda p, x: jnp.exp(x), 0),
        (lambda p, x: p[0] * jnp.sin(x) - p[1] / x + jnp.cumsum(p), 1),
        (lambda p, x: jnp.where(x > 1, p[jnp.argsort(x)], x @ p), 1),
        (lambda p, x: jnp.polyval(x, 2.0) * p[jnp.searchsorted(x, x)], 1),
        (lambda p, x: jnp.sum((x - p) ** 2) + p @ p, 2),
        (lambda p, x: p[0] * p[1] * p[2], 3),
        (lambda p, x: x / p, np.inf),
        (lambda p, x: p**-1, np.inf),
        (lambda p, x: jnp.abs(p), np.inf),
        (lambda p, x: jnp.where(p > 0, p, 0), np.inf),
        (lambda p, x: p.astype(int) * x, np.inf),
        (lambda p, x: x[p.argmax()], np.inf),
        (lambda p, x: jax.lax.stop_gradient(p) + p, np.inf),
        (lambda p, x: with_other_slope(p), np.inf),
        (lambda p, x: jax.lax.fori_loop(0, 3, lambda _, s: s * p, x), np.inf),
    ],
)
def test_the_degree_in_the_parameters(function, degree):
    assert polynomial_degree(jax.make_jaxpr(function)(np.ones(3), np.ones(3)), [0]) == degree
