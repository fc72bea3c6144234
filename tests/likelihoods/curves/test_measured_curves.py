"""Errors in x, outliers, errors that follow the curve, and groups."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gofjax as gj
from tests.reference import assert_rate, decay, enzyme, line, table
from tests.refusals import each_is_refused

# Pearson's (1901) points, with York's (1966) weights.
PEARSON = np.array(
    [
        [0, 0.9, 1.8, 2.6, 3.3, 4.4, 5.2, 6.1, 6.5, 7.4],
        [5.9, 5.4, 4.4, 4.6, 3.5, 3.7, 2.8, 2.8, 2.4, 1.5],
    ]
)
YORK = (
    np.array(
        [[1000, 1000, 500, 800, 200, 80, 60, 20, 1.8, 1], [1, 1.8, 4, 8, 20, 20, 70, 70, 100, 500]]
    )
    ** -0.5
)
rng = np.random.default_rng(5)
X = np.linspace(0.2, 4, 24)
MEAN = 5 * np.exp(-0.8 * X)
Y, SEEN = MEAN + rng.normal(0, 0.05, 24), X + rng.normal(0, 0.08, 24)
LABELS = np.resize(["b", "a", "c"], 24)


def covers(fits, name, truth):
    ends = gj.conf_int(fits, method="wald")[name]
    assert fits.success.all()
    return int(np.sum((ends[:, 0] < truth) & (truth < ends[:, 1])))


def test_yorks_line():
    fit = gj.curve_fit(line, *PEARSON, [0, 0], sigma=YORK[1], sigma_x=YORK[0])
    assert_allclose(fit.theta, [5.47991, -0.480533], 1e-6)
    assert_allclose([*fit.flat_stderr, fit.chi2], [0.29497, 0.057985, 11.8664], 2e-5)
    swapped = gj.curve_fit(line, *PEARSON[::-1], [5, -1], sigma=YORK[0], sigma_x=YORK[1])
    assert_allclose(1 / swapped.params["b"], fit.params["b"], 1e-9)
    assert_allclose(gj.gof(fit, method="simulate").pvalue, stats.chi2.sf(fit.chi2, 8), atol=0.02)
    for kind in ("parametric", "wild"):
        draws = gj.bootstrap(fit, 2000, kind=kind)
        assert abs(draws.values[:, 1].mean() - fit.theta[1]) < 0.15 * fit.flat_stderr[1]
    assert len(gj.plot(fit).containers[0].lines[2]) == 2  # bars both ways


def test_errors_in_x_are_the_fit_of_every_true_x():
    def residuals(p):
        return np.r_[(Y - p[0] * np.exp(-p[1] * p[2:])) / 0.05, (SEEN - p[2:]) / 0.08]

    best = optimize.least_squares(
        residuals, [5, 1, *SEEN], "3-point", xtol=1e-15, ftol=1e-15, gtol=1e-15
    )

    def fit_one(y, x=SEEN, **options):
        return gj.curve_fit(decay, x, y, [1, 1], sigma=0.05, sigma_x=0.08, **options)

    fit = fit_one(Y)
    assert_allclose([*fit.theta, fit.chi2], [*best.x[:2], 2 * best.cost], 1e-7)
    assert_allclose(fit.cov, np.linalg.inv(best.jac.T @ best.jac)[:2, :2], 1e-6)
    gaps = fit_one(np.r_[Y, 1, np.nan], np.r_[SEEN, np.nan, 1], nan_policy="omit")
    assert_allclose(gaps.theta, fit.theta, 1e-9)
    step = 1e-5 * np.eye(24)[2]
    slope = (fit_one(Y + step).theta - fit_one(Y - step).theta) / 2e-5
    assert_allclose(jax.jvp(lambda y: fit_one(y).theta, (Y,), (step / 1e-5,))[1], slope, 1e-6)


def test_errors_in_one_of_two_variables():
    def plane(x, a, b, c):
        return a + b * x["u"] + c * x["v"]

    x, y = {"u": SEEN, "v": np.cos(X)}, 1 + 2 * X + np.cos(X) + Y - MEAN
    fit = gj.curve_fit(plane, x, y, [0, 0, 0], sigma=0.05, sigma_x={"u": 0.08})
    best = optimize.least_squares(
        lambda p: (y - plane(x, *p)) / np.hypot(0.05, 0.08 * p[1]), [0, 1, 0], xtol=1e-14
    )
    assert_allclose(fit.theta, best.x, 1e-6)


@pytest.mark.parametrize(
    ("loss", "wanted"),  # from rlm, in R's MASS
    [
        ("huber", [-16.5263476, 3.77331268, 6.33019428, 0.389183974, 13.2839124]),
        ("bisquare", [-15.5094525, 3.66528242, 6.2354939, 0.38336174, 12.5571296]),
    ],
)
def test_robust_losses_against_r(loss, wanted):
    cars = table("cars")
    for fit in (
        gj.curve_fit(line, cars.speed, cars.dist, [0, 0], loss=loss),
        gj.ols("dist ~ speed", cars, loss=loss),
    ):
        assert_allclose([*fit.theta, *fit.flat_stderr, fit.scale], wanted, 1e-7)
    test = gj.wald_test(fit, {"speed": 0}, method="asymptotic")
    assert_allclose(test.statistic, (wanted[1] / wanted[3]) ** 2, 1e-6)


@pytest.mark.parametrize(("loss", "bend"), [("huber", 1.345), ("cauchy", 2.385), ("soft_l1", 2.0)])
def test_a_known_sigma_is_scipys_scale(loss, bend):
    y = Y + 3.0 * np.isin(np.arange(24), [4, 15])
    fit = gj.curve_fit(decay, X, y, [1, 1], sigma=0.05, loss=loss if bend != 2 else (loss, bend))
    best = optimize.least_squares(
        lambda p: (y - p[0] * np.exp(-p[1] * X)) / 0.05,
        [5, 0.8],
        loss=loss,
        f_scale=bend,
        xtol=1e-15,
        ftol=1e-15,
    )
    assert_allclose(fit.theta, best.x, 1e-6)


@pytest.mark.parametrize(("loss", "sigma"), [("huber", None), ("cauchy", 0.05)])
def test_robust_errors_cover_with_outliers(loss, sigma):
    draw = np.random.default_rng(1)
    x = np.linspace(0, 4, 40)
    noise = draw.normal(0, 0.05, (1000, 40)) * np.where(draw.uniform(size=(1000, 40)) < 0.1, 20, 1)
    fits = gj.fit_many(
        lambda y: gj.curve_fit(line, x, y, [0, 0], sigma=sigma, loss=loss), 1 + x + noise
    )
    assert_rate(covers(fits, "b", 1), 1000, 0.95)
    assert fits.params["b"].std() < 0.25 * np.polyfit(x, noise.T, 1)[0].std()


def test_a_robust_fit_has_derivatives_and_replicates():
    def fit_one(y):
        return gj.curve_fit(decay, X, y, [1, 1], loss="huber")

    step = 1e-6 * np.cos(np.arange(24))
    slope = (fit_one(Y + step).theta - fit_one(Y - step).theta) / 2e-6
    assert_allclose(jax.jvp(lambda y: fit_one(y).theta, (Y,), (step / 1e-6,))[1], slope, 1e-3)
    fit = fit_one(Y + 3.0 * (np.arange(24) == 9))
    assert_allclose(gj.bootstrap(fit, 500).stderr["k"], fit.stderr["k"], 0.4)


def test_errors_that_follow_the_curve():
    def fit_one(y):
        return gj.curve_fit(decay, X, y, [1, 1], sigma=lambda mean, cv: cv * mean)

    ys = MEAN * np.random.default_rng(2).normal(1, 0.1, (1000, 24))
    fit = fit_one(ys[0])

    def cost(p):
        mean = p[0] * np.exp(-p[1] * X)
        return -stats.norm.logpdf(ys[0], mean, p[2] * mean).sum()

    best = optimize.minimize(
        cost, [5, 0.8, 0.1], method="Nelder-Mead", options={"xatol": 1e-10, "fatol": 1e-14}
    )
    assert_allclose([*fit.theta, fit.loglik], [*best.x, -best.fun], 1e-6)
    assert_rate(covers(gj.fit_many(fit_one, ys), "k", 0.8), 1000, 0.95)
    band = gj.predict(fit, [0.5, 3.5])
    assert_allclose(
        (band["new_high"] - band["new_low"]) / band.value, 4.45 * fit.params["cv"], 0.05
    )
    assert "Anderson" in gj.gof(fit, n_resamples=199).name


def test_groups_that_share_a_parameter():
    rows = table("puromycin")

    def fit_with(shared):
        return gj.curve_fit(enzyme, rows.conc, rows.rate, [200, 0.1], by=rows.state, shared=shared)

    one, both = fit_with("K"), fit_with(())
    assert one.names == ("Vm.treated", "Vm.untreated", "K")
    from_r = [[208.63007, 166.604097, 0.0579718326], [5.80399282, 5.80742956, 0.00591017575]]
    assert_allclose([one.theta, one.flat_stderr], from_r, 1e-6)
    for null in ({"K.treated": "K.untreated"}, {"K": "K.treated"}, one):
        test = gj.lr_test(both, null, n_resamples=1999)
        assert_allclose(test.statistic, 1.71816887, 1e-7)
        assert abs(test.pvalue - 0.205552272) < 0.03
    assert_allclose(gj.predict(one, [1e9], by="untreated").value, one.params["Vm"]["untreated"])
    assert_allclose(gj.predict(one, rows.conc, by=rows.state).stderr, gj.predict(one).stderr)
    ax = gj.plot(one)
    assert [text.get_text().strip() for text in ax.get_legend().texts][:2] == [
        "treated",
        "untreated",
    ]
    assert ax.get_ylabel() == "rate" and ax.figure.axes[1].get_xlabel() == "conc"


def test_each_group_is_a_curve_by_itself():
    def running(x, a, k):
        return jnp.cumsum(decay(x, a, k))

    labels = np.where(np.arange(24) == 5, None, LABELS)
    y = np.cumsum(Y.reshape(8, 3), 0).ravel()
    fit = gj.curve_fit(running, X, y, [1, 1], sigma=0.1, by=LABELS, bounds={"k": (0, None)})
    alone = gj.curve_fit(running, X[1::3], y[1::3], [1, 1], sigma=0.1)
    assert_allclose([fit.params[k]["a"] for k in "ak"], alone.theta, 1e-7)
    assert gj.curve_fit(decay, X, Y, [1, 1], by=labels, nan_policy="omit").n == 23


@pytest.mark.parametrize("test", [gj.lr_test, gj.score_test, gj.wald_test])
def test_a_null_that_makes_two_parameters_equal(test):
    rows = {"y": Y, "u": X, "v": np.cos(X), "both": X + np.cos(X)}
    tied, plain = gj.ols("y ~ u + v", rows), gj.ols("y ~ u + both", rows)
    for change in [lambda fit: fit] + [gj.robust] * (test is gj.wald_test):
        for side in ("two-sided", "less"):
            ours, theirs = (
                test(change(fit), null, alternative=side)
                for fit, null in ((tied, {"u": "v"}), (plain, {"u": 0}))
            )
            assert_allclose(
                [ours.statistic, ours.log_pvalue], [theirs.statistic, theirs.log_pvalue], 1e-7
            )
    assert "u = v" in ours.name


def test_a_fit_for_each_group_of_a_long_table(tmp_path):
    rows = pd.DataFrame({"x": X, "y": Y, "drug": LABELS}).drop(4)

    def fit_one(x, y):
        return gj.curve_fit(decay, x, y, [1, 1])

    fits = gj.fit_many(fit_one, rows.x, rows.y, by=rows.drug)
    frame = fits.to_frame().set_index("drug")
    assert dict(frame.n) == {"a": 7, "b": 8, "c": 8}
    for label, own in rows.groupby("drug"):
        alone = fit_one(own.x, own.y)
        assert_allclose(
            frame.loc[label, ["k", "k_stderr"]].astype(float),
            [alone.theta[1], alone.flat_stderr[1]],
            1e-5,
        )
        assert_allclose(fits[label].theta, alone.theta, 1e-5)
    gj.save(fits, tmp_path / "fits")
    assert gj.load(tmp_path / "fits").to_frame().equals(fits.to_frame())
    assert len(gj.plot(fits).containers) == 3


def call(f=decay, **options):
    return lambda: gj.curve_fit(f, X, Y, [1, 1], **options)


def grouped():
    return call(by=LABELS)()


test_refusals = each_is_refused(
    {
        "sigma_x needs numbers for sigma": call(sigma_x=0.1),
        "sigma_x is negative": call(sigma=1, sigma_x=-X),
        "sigma_x has shape (3,)": call(sigma=1, sigma_x=[1, 2, 3]),
        "does not depend on the others": call(
            lambda x, a, b: a + b * jnp.cumsum(x), sigma=1, sigma_x=1
        ),
        "loss must be one of": call(loss="l1"),
        "needs independent errors": call(sigma=np.eye(24), loss="huber"),
        "make that one of its parameters": call(sigma=jnp.sqrt, absolute_sigma=False),
        "sigma is not positive in rows": call(sigma=lambda mean: mean - 0.5),
        "shared names tau": call(by=LABELS, shared="tau"),
        "Give by=": call(shared="k"),
        "by is missing in row 1": call(by=["a", ""] + ["b"] * 22),
        "by has 3 labels": call(by=["a", "b", "c"]),
        "Say which group": lambda: gj.predict(grouped(), [1.0]),
        "but the groups are a, b and c": lambda: gj.predict(grouped(), [1.0], by="d"),
        "null names 'k.d'": lambda: gj.lr_test(grouped(), {"k.a": "k.d"}),
        "only to itself": lambda: gj.lr_test(grouped(), {"k.a": "k.a"}),
        "needs the maximum of the likelihood": lambda: gj.lr_test(call(loss="huber")(), {"k": 1}),
    }
)
