"""Batches in which some fits are flat, faint or slow give what single fits do."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import gofjax as gj
from bench import screen, spots, unbinned_toys
from gofjax.fitting.core.refit import Refit
from tests.reference import digits
from tests.solvers.test_nist_nonlinear import problem

pytestmark = pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning")


def test_flat_curves_are_called_runaways_early_and_the_others_are_fitted(both_ways):
    responses, active = screen.plate(120)
    fits = screen.fit_all(responses)
    assert fits.success[active].all()
    squares = screen.scipy_loop(
        screen.logistic(np), screen.LOG_DOSE, responses[active], screen.START
    )
    assert_allclose(fits.chi2[active], squares, rtol=1e-6)
    ran = fits.status == gj.Status.RUNAWAY
    assert ran[~active].mean() > 0.6 and np.median(fits.iterations[ran]) < 80
    assert np.isin(fits.status, [gj.Status.CONVERGED, gj.Status.RUNAWAY]).mean() > 0.97


def test_a_single_runaway_says_what_to_do():
    y = (
        np.where(screen.LOG_DOSE > -6.8, 10.0, 0)
        + np.tile([-1.0, 1], 10)
        - 2 * (screen.LOG_DOSE == -7)
    )
    fit = gj.curve_fit(screen.logistic(jnp), screen.LOG_DOSE, y, screen.START)
    assert not fit.success or fit.undetermined
    assert fit.status not in (gj.Status.ITERATION_LIMIT, gj.Status.STALLED)
    bounded = gj.curve_fit(
        screen.logistic(jnp), screen.LOG_DOSE, y, screen.START, bounds={"hill": (0, 5)}
    )
    assert bounded.success and bounded.params["hill"] == 5


@pytest.mark.parametrize("name", ["Bennett5", "BoxBOD", "MGH09", "MGH10", "MGH17"])
def test_a_long_crawl_is_no_runaway(name):
    model, x, y, case = problem(name)
    fits = gj.fit_many(lambda y: gj.curve_fit(model, x, y, case["start1"]), [y, y])
    assert fits.success.all()
    assert_allclose(fits.theta[0], case["certified"], 0, 1e-4 * np.max(case["certified_sd"]))
    assert digits(fits.chi2[0], case["rss"]) >= 8


def test_faint_spots_end_at_their_optimum_with_a_single_fits_errors():
    images = spots.frames(300)
    fits = spots.fit_all(images)
    assert fits.success.all() and np.mean(fits.iterations) < 12
    for i in np.argsort(images.sum((1, 2)))[:60:12]:
        start = dict(zip(spots.START, fits.theta[i], strict=True))
        one = gj.fit_counts(spots.spot(jnp), images[i], start, bounds=spots.BOUNDS)
        assert np.all(np.abs(one.theta - fits.theta[i]) <= 1e-4 * one.flat_stderr)
        assert_allclose(fits.flat_stderr[i], one.flat_stderr, rtol=1e-3)


def test_a_batch_keeps_what_its_fits_share_once_and_its_own_copy_of_the_data():
    x = np.linspace(0, 1, 200)
    data = 1 + x + np.random.default_rng(0).normal(size=(1000, 200))
    fits = gj.fit_many(lambda y: gj.curve_fit(lambda x, a, b: a + b * x, x, y, [y[0], 1]), data)
    wanted, (term,) = data.copy(), fits.problem.terms
    data[:] = 0
    assert term.model.x.strides[0] == 0
    assert_allclose(fits.problem.space.start[:, 0], wanted[:, 0])
    assert_allclose(term.observed.values, wanted)


def test_a_dose_of_zero_still_gets_guarded_derivatives():
    x = np.array([0, 0.1, 0.3, 1, 3, 10])

    def model(x, top, half, n):
        return top * x**n / (half**n + x**n)

    data = model(x, 10, 1, 1.2) + 0.1 * np.random.default_rng(0).normal(size=(5, 6))
    fits = gj.fit_many(lambda y: gj.curve_fit(model, x, y, [9, 2, 1]), data)
    wanted = [optimize.curve_fit(model, x, y, [10, 1, 1.2])[0] for y in data]
    assert_allclose(fits.theta, wanted, rtol=1e-4)


def test_toys_that_step_by_the_fits_own_curvature_end_where_newtons_do(monkeypatch):
    fit = unbinned_toys.fitted()
    with_fixed_curvature = gj.bootstrap(fit, 40, kind="parametric", key=0)
    assert with_fixed_curvature.source.job.refit.problem.fixed_curvature is not None
    monkeypatch.setattr(Refit, "with_fixed_curvature", lambda self, *_: self)
    exact = gj.bootstrap(fit, 40, kind="parametric", key=0)
    assert np.max(np.abs(with_fixed_curvature.values - exact.values) / fit.flat_stderr) < 5e-3
    ends = (draws.conf_int(0.5)["scale"] for draws in (with_fixed_curvature, exact))
    assert_allclose(*ends, 0, 5e-3 * fit.stderr["scale"])
