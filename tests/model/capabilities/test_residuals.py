"""Residuals in a sum."""

import numpy as np
from numpy.testing import assert_allclose

import gofjax as gj

X = np.linspace(0, 1, 40)
Y = 1 + 2 * X + np.random.default_rng(0).normal(0, 0.3, 40)


def test_a_constraint_takes_its_share_of_the_leverage_and_is_redrawn():
    model = gj.curve(lambda x, a, b: a + b * x, X, 0.3) + gj.constraint({"b": (2.0, 0.02)})
    fit = gj.fit(model, Y, {"a": 0.0, "b": 1.0})
    design = np.column_stack([X**0, X]) / 0.3
    hat = design @ np.linalg.solve(design.T @ design + np.diag([0, 0.02**-2]), design.T)
    assert_allclose(gj.influence(fit)["leverage"], np.diag(hat))
    # Nearly all that is known of b comes from the constraint.
    assert_allclose(gj.bootstrap(fit, 4000, kind="wild").stderr["b"], fit.stderr["b"], 0.05)
