"""Fits under a caller's transform take Cholesky's method first, and end as direct ones do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gofjax as gj
from gofjax.solvers import steps
from tests.reference import decay, digits
from tests.solvers.test_nist_nonlinear import problem

X = np.linspace(0, 4, 15)
Y = 3 * np.exp(-0.7 * X) + 0.1 * np.sin(7 * X)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Bennett5", "MGH10", "MGH17", "Rat43", "Thurber"])
def test_certified_digits_under_vmap(name):
    model, x, y, case = problem(name)
    starts = np.array([case["start1"], case["start2"]], float)
    fits = jax.jit(jax.vmap(lambda start: gj.curve_fit(model, x, y, start)))(starts)
    for i in range(2):
        assert fits.success[i] and digits(fits.theta[i], case["certified"]) >= 9
        assert digits(fits.flat_stderr[i], case["certified_sd"]) >= 7


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning")
def test_each_lane_has_the_verdict_of_a_direct_fit():
    def fit_one(x, y):
        def log_prob(p, data):
            eta = p[0] + p[1] * data[0] + p[2] * data[1]
            return data[2] * eta - jnp.logaddexp(0, eta)

        return gj.mle(log_prob, (X, x, y), np.zeros(3), bounds={"p[0]": (-30, None)})

    mixed = 1.0 * (np.sin(5 * X) > 0)
    # A regular fit, a column twice, a column of zeros, and two ways to be separated.
    xs = np.array([np.cos(X), 2 * X, 0 * X, np.cos(X), 1.0 * (X > 3.5) * mixed])
    ys = np.array([mixed, mixed, mixed, 1.0 * (X < 2), mixed])
    fits = jax.jit(jax.vmap(fit_one))(xs, ys)
    alone = list(map(fit_one, xs, ys))
    assert (
        fits.status.tolist() == [fit.status for fit in alone] and len(set(fits.status.tolist())) > 1
    )
    assert fits.rank[:3].tolist() == [fit.rank for fit in alone[:3]]
    assert_allclose(fits.theta[0], alone[0].theta, rtol=1e-9)


def test_a_regular_batch_and_its_gradient_take_no_stable_factorisation(monkeypatch):
    taken = []

    def watched(*given, plain=steps.spectral):
        jax.debug.callback(lambda: taken.append(True))
        return plain(*given)

    def rate(y, tilt):
        def model(x, a, k, b, c):
            return decay(x, a, k) + b + c * (1 + tilt * np.cos(3 * X))

        fit = gj.curve_fit(model, X, y, [2, 1, 0, 0])
        return fit.params["k"]

    monkeypatch.setattr(steps, "spectral", watched)
    slopes = jax.jit(jax.vmap(jax.grad(rate)))
    ys = np.array([Y, 2 * Y])
    regular = slopes(ys, np.ones(2)).block_until_ready()
    jax.effects_barrier()
    assert not taken and np.isfinite(regular).all()
    # With no tilt one lane is singular, and the other is as it was.
    assert_allclose(slopes(ys, np.array([1.0, 0.0]))[0], regular[0], rtol=1e-9)
    jax.effects_barrier()
    assert taken
