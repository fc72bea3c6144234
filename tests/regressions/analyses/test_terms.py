"""Tests of a regression's terms, where toys run out, run away or are not needed."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gofjax as gj

pytestmark = pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning")


def test_a_pvalue_that_no_toy_reached_is_called_a_limit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=16)
    fit = gj.glm("t ~ x", {"x": x, "t": np.exp(0.62 * x) * rng.weibull(2, 16)}, "weibull")
    # The default key hangs on the data's last bits, which differ between processors.
    test = gj.lr_test(fit, {"x": 0}, n_resamples=199, key=0)
    assert test.is_upper_limit and test.pvalue == pytest.approx(1 / 200) and "at most" in str(test)
    assert "upper limit" in gj.anova(fit, n_resamples=199, key=0).loc["x", "method"]
    assert not gj.lr_test(fit, {"x": fit.params["x"] + 0.05}, n_resamples=199).is_upper_limit


def test_a_quasi_table_shows_the_f_that_it_looks_up():
    table = {"site": list("abc") * 5, "y": np.random.default_rng(0).negative_binomial(2, 0.2, 15)}
    row = gj.anova(gj.glm("y ~ site", table, "quasipoisson")).loc["site"]
    assert row["pvalue"] == pytest.approx(stats.f.sf(row["F"], 2, 12))


def test_toys_that_separate_in_another_factor_still_count():
    table = pd.DataFrame(itertools.product("abc", "uv", range(3)), columns=["age", "arm", "run"])
    table["k"] = np.where(table.age == "a", 0, np.random.default_rng(0).binomial(20, 0.3, 18))
    table.loc[0, "k"] = 1
    fit = gj.glm("k ~ age + arm", table, "binomial", trials=20)
    test = gj.wald_test(fit, {"arm[T.v]": 0}, method="simulate", n_resamples=999)
    assert not test.n_failed
    assert test.pvalue == pytest.approx(stats.chi2.sf(test.statistic, 1), abs=0.06)


def test_a_null_from_fit_distribution_is_the_regression_with_no_terms():
    year = np.arange(1900, 2000)
    y = stats.genextreme(0.2, 500 - (year - 1950), 100).rvs(random_state=0)
    trend = gj.glm("y ~ year", {"y": y, "year": year}, "gev")
    nulls = (gj.fit_distribution("gev", y), gj.glm("y ~ 1", {"y": y}, "gev"))
    first, second = (gj.lr_test(trend, null, n_resamples=199) for null in nulls)
    assert not first.n_failed and first.pvalue == pytest.approx(second.pvalue, rel=0.2)


def test_an_anova_is_a_dataframe_that_prints_saves_and_draws(tmp_path):
    import matplotlib.pyplot as plt
    import pandas as pd

    rng = np.random.default_rng(0)
    rows = {"x": rng.normal(size=200), "g": rng.choice(list("abc"), 200), "y": rng.poisson(9, 200)}
    fits = [gj.ols("y ~ x + g", rows), gj.glm("y ~ x + g", rows, "poisson")]
    plt.switch_backend("agg")
    for i, fit in enumerate([*fits, gj.robust(fits[0])]):
        table = gj.anova(fit)
        assert isinstance(table, gj.AnovaTable) and type(table[["df"]]) is pd.DataFrame
        assert table.loc["g", "df"] == table["df"].iloc[1] == table.df["g"] == 2
        assert str(table).startswith(table.title) and "type" in table.title
        table.loc["x", "pvalue"] = 0.25
        gj.save(table, tmp_path / str(i))
        loaded = gj.load(tmp_path / str(i))
        pd.testing.assert_frame_equal(loaded, table)
        assert str(loaded) == str(table) and np.ravel(gj.plot(loaded))[0].has_data()
