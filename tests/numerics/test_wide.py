"""Derivatives in many parameters, and curvatures of low rank."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gofjax.engine.compilation import evaluated
from gofjax.numerics import jacobians
from gofjax.numerics.low_rank import LowRank


@pytest.mark.parametrize("rows", [3, 90])
def test_either_direction_in_any_batches(rows, monkeypatch):
    monkeypatch.setattr(jacobians, "_ELEMENTS", 7 * rows * 40)
    table, theta = np.random.default_rng(0).normal(size=(rows, 40)), np.linspace(0, 1, 40)

    def waves(theta):
        return jnp.sin(table * theta).sum(1)

    slopes, bends = evaluated(
        lambda: (
            jacobians.jacobian(waves, theta)[1],
            jacobians.hessian(lambda t: waves(t).sum(), theta),
        )
    )
    assert_allclose(slopes, (table * np.cos(table * theta)).T)
    assert_allclose(bends, np.diag(-(table**2 * np.sin(table * theta)).sum(0)), atol=1e-14)


def test_a_loop_of_unknown_length_is_differentiated_forwards():
    def doubled(theta):
        return jax.lax.while_loop(lambda v: v < 100, lambda v: 2 * v, theta.sum())

    assert_allclose(evaluated(lambda: jacobians.jacobian(doubled, np.ones(20))[1]), 8)


@given(st.integers(0, 1000), st.sampled_from([(3, ()), (4, (0, 7)), (19, (2,))]))
def test_a_low_rank_solve_is_the_dense_one(seed, kind):
    rng, (count, loose) = np.random.default_rng(seed), kind
    weights, rows = rng.uniform(0.01, 2, 20), rng.normal(size=(count, 20))
    weights[list(loose)] = 0
    matrix, dense, vector = (
        LowRank(weights, rows, loose),
        np.diag(weights) + rows.T @ rows,
        rng.normal(size=20),
    )
    solved, pivot = jax.jit(LowRank.solve)(matrix, vector)
    assert pivot > 0
    assert_allclose(solved, np.linalg.solve(dense, vector), 1e-7, 1e-9)
    assert_allclose([matrix @ vector, matrix.diagonal()], [dense @ vector, np.diag(dense)])
