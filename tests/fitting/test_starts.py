import jax.numpy as jnp
import numpy as np
import pytest

import gofjax as gj
from tests.reference import digits
from tests.solvers.test_nist_nonlinear import NAMES, problem

QUICK = "Bennett5 Eckerle4 Gauss3 MGH10 Misra1a Rat43 Thurber".split()


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in NAMES]
)
def test_the_search_finds_certified_optima(name):
    model, x, y, case = problem(name)
    fit = gj.curve_fit(model, x, y, gj.find_start(model, x, y))
    # Peaks or exponentials may come in either order, so the sum of squares is what is compared.
    assert fit.chi2 < 1e-22 if name == "Lanczos1" else digits(fit.chi2, case["rss"]) > 8


def three_lines(x, c, a1, m1, w1, a2, m2, w2, a3, m3, w3):
    return c + sum(
        a / (1 + ((x - m) / w) ** 2) for a, m, w in ((a1, m1, w1), (a2, m2, w2), (a3, m3, w3))
    )


def ringing(x, a, tau, w, phase, c):
    return a * jnp.exp(-x / tau) * jnp.cos(w * x + phase) + c


@pytest.mark.parametrize(
    ("model", "x", "truth"),
    [
        (three_lines, np.linspace(400, 700, 120), [5, 30, 450, 6, 12, 560, 9, 20, 590, 5]),
        (ringing, np.linspace(0, 0.02, 150), [40, 0.008, 2500, 0.7, -3]),
    ],
)
def test_the_search_serves_other_models(model, x, truth):
    y = np.asarray(model(x, *truth)) + np.random.default_rng(0).normal(0, 0.5, len(x))
    found = gj.curve_fit(model, x, y, gj.find_start(model, x, y))
    assert found.chi2 < gj.curve_fit(model, x, y, truth).chi2 * (1 + 1e-9)
