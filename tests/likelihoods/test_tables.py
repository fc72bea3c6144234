"""A table's labels and types mean what they say."""

import decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose

import gofjax as gj

Y = np.repeat([0.0, 5, 10], 4) + default_rng(0).normal(0, 0.1, 12)
X = default_rng(1).uniform(0, 10, 12)
LABELS = np.repeat(["1", "2", "7"], 4).astype(object)


def differences(y, labels):
    means = pd.Series(y).groupby(labels).mean().to_numpy()
    return [means[0], *(means[1:] - means[0])]


@pytest.mark.parametrize("blank", [None, np.nan, "", " "])
@pytest.mark.parametrize(
    "term", ["Treatment", "C(Treatment)", "Q('Treatment')", "C(scale, Treatment('1'))"]
)
def test_a_blank_label_is_missing_whatever_its_column_is_called(term, blank):
    name = "scale" if "scale" in term else "Treatment"
    table = pd.DataFrame({"y": Y, name: [*LABELS[:-2], blank, blank], "C": np.nan})
    with pytest.raises(ValueError, match=f"{name} is missing in rows 10 and 11"):
        gj.ols(f"y ~ {term}", table)
    fit = gj.ols(f"y ~ {term}", table, nan_policy="omit")
    assert_allclose(fit.theta, differences(Y[:-2], LABELS[:-2]))


@pytest.mark.parametrize("kind", [object, "string", "string[pyarrow]", "category", "polars"])
def test_digits_stored_as_text_are_labels(kind):
    table = pd.DataFrame({"y": Y, "g": LABELS})
    table = pl.from_pandas(table) if kind == "polars" else table.astype({"g": kind})
    fit = gj.ols("y ~ g", table)
    assert_allclose(fit.theta, differences(Y, LABELS))
    assert_allclose(gj.predict(fit, {"g": ["7"]}).value, Y[8:].mean())


@pytest.mark.parametrize(
    "store",
    [lambda x: x.astype(object), lambda x: x.astype("Float64"), lambda x: x.map(decimal.Decimal)],
)
def test_numbers_are_a_slope_however_they_are_stored(store):
    fit = gj.ols("y ~ x", pd.DataFrame({"y": Y, "x": store(pd.Series(X))}))
    assert_allclose(fit.theta, np.polyfit(X, Y, 1)[::-1])


@pytest.mark.parametrize(("kind", "unit"), [("int8", 1), ("uint8", 1), ("int64", 10**6)])
def test_whole_numbers_do_not_overflow(kind, unit):
    age = unit * np.arange(20, 80, 5)
    fit = gj.ols("y ~ I(age**3)", {"y": Y, "age": age.astype(kind)})
    line = np.polyfit((age / unit) ** 3, Y, 1)
    assert_allclose(gj.predict(fit, {"age": 50 * unit}).value, np.polyval(line, 50**3))
    assert gj.ols("y ~ C(g)", {"y": Y, "g": LABELS.astype(kind)}).names[1] == "C(g)[T.2]"


def test_booleans_add_up_and_are_two_levels_in_an_anova():
    table = {"y": Y, "x": X, "g": LABELS, "b": np.arange(12) % 3 == 0, "c": X > 4}
    assert_allclose(
        gj.ols("y ~ I(b + c)", table).theta[1], np.polyfit(1 * table["b"] + table["c"], Y, 1)[0]
    )
    for plain, levels in (("g * b", "g * C(b)"), ("b * I(x > 4)", "C(b) * C(c)")):
        found, wanted = (gj.anova(gj.ols(f"y ~ {terms}", table), 3) for terms in (plain, levels))
        assert_allclose(found.sum_sq, wanted.sum_sq)


TABLE = pd.DataFrame(
    {"y": Y, "x": X, "z": X**0.5, "g": LABELS.astype(int), "mixed": [*X[:-1], "n/a"]}
    | {"visit": pd.date_range("2024-01-01", periods=12)}
)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ x + x**2", r"I\(x \*\* 2\)"),
        ("y ~ x + np.log(x)^2", r"I\(np.log\(x\) \*\* 2\)"),
        ("y ~ x + x:x", r"I\("),
        ("y ~ x - z", r"I\(x - z\)"),
        ("y - z ~ x", r"I\(y - z\)"),
        ("y ~ visit", "visit holds dates"),
        ("y ~ mixed", "mixed mixes numbers"),
        ("y ~ C(g, levels=[1, 2])", "does not list: 7"),
        ("y ~ C(g.map({1: 'a', 2: 'b'}))", "NaN in rows 8"),
        ("y ~ .", "Name each"),
        ("y ~ w", "lacks the column w"),
    ],
)
def test_a_formula_that_would_mislead_is_refused(formula, cause):
    with pytest.raises(ValueError, match=cause):
        gj.ols(formula, TABLE)


@pytest.mark.parametrize(
    ("formula", "size"), [("y ~ (x + z)**2", 4), ("y ~ x*z - x:z - 1", 2), ("y ~ C(g)/x", 6)]
)
def test_algebra_on_terms_still_works(formula, size):
    assert len(gj.ols(formula, TABLE).names) == size


@pytest.mark.parametrize(
    ("formula", "new", "cause"),
    [
        ("y ~ C(g)", {"g": [4]}, "not fitted.*4"),
        ("y ~ C(g)", {"g": [None]}, "g is missing"),
        ("y ~ x", {"x": ["3"]}, "x held numbers"),
        ("y ~ I(x - x.mean())", {"x": [3.0]}, r"center\("),
        ("y ~ I(x / x.max())", {"x": [3.0]}, r"center\("),
    ],
)
def test_a_prediction_that_would_mislead_is_refused(formula, new, cause):
    with pytest.raises(ValueError, match=cause):
        gj.predict(gj.ols(formula, TABLE), new)


@pytest.mark.parametrize("term", ["center(x)", "scale(x)", "poly(x, 1)", "I(2 * x)"])
def test_transforms_that_remember_the_table_predict(term):
    fit = gj.ols(f"y ~ {term}", TABLE)
    assert_allclose(gj.predict(fit, {"x": [3.0]}).value, np.polyval(np.polyfit(X, Y, 1), 3))


def test_a_running_sum_in_a_formula_sees_the_omitted_rows():
    kept = np.arange(12) != 3
    fit = gj.ols("y ~ np.cumsum(x)", TABLE.assign(y=np.where(kept, Y, np.nan)), nan_policy="omit")
    assert_allclose(fit.theta, np.polyfit(np.cumsum(X)[kept], Y[kept], 1)[::-1])


def test_an_impossible_design_is_refused_before_it_is_built():
    shop, item = default_rng(0).integers(150, size=(2, 3000)).astype(str)
    with pytest.raises(ValueError, match=r"more than the 3,000 rows.*shop:item"):
        gj.ols("y ~ shop * item", {"y": np.ones(3000), "shop": shop, "item": item})


SORTED = TABLE.sort_values("x")
COUNTS = pd.Series([10, 20, 30], list("abc"))


@pytest.mark.parametrize(
    "call",
    [
        lambda: gj.linear_fit(SORTED[["x", "z"]], TABLE.y),
        lambda: gj.curve_fit(lambda x, a: a * x, SORTED.x, TABLE.y, [1]),
        lambda: gj.curve_fit(lambda x, a: a * x, X, TABLE.y, [1], sigma=SORTED.z),
        lambda: gj.ols("y ~ x", TABLE, weights=SORTED.z),
        lambda: gj.fit_distribution("normal", TABLE.y, weights=SORTED.g),
        lambda: gj.fit_distribution("normal", TABLE.y, censored=SORTED.g > 2),
        lambda: gj.mle(lambda m, d: -((d[0] - m * d[1]) ** 2), (TABLE.y, SORTED.x), 0.0),
        lambda: gj.robust(gj.ols("y ~ x", TABLE), clusters=SORTED.g),
        lambda: gj.bootstrap(gj.linear_fit(X, TABLE.y), strata=SORTED.g),
        lambda: gj.bootstrap_statistic("correlation", (TABLE.y, SORTED.x)),
        lambda: gj.chisquare(COUNTS, COUNTS[::-1]),
        lambda: gj.r_squared(TABLE.y, SORTED.x),
        lambda: gj.describe(TABLE.y, weights=SORTED.g),
        lambda: gj.constraint(
            {"a": 0, "b": 0}, cov=pd.DataFrame(np.eye(2), ["b", "a"], ["b", "a"])
        ),
    ],
)
def test_labels_in_another_order_are_refused(call):
    with pytest.raises(ValueError, match="index"):
        call()


def test_labels_that_agree_or_say_nothing_go_by_position():
    slope = X @ Y / (X @ X)
    assert_allclose(gj.linear_fit(SORTED[["x"]], SORTED.y).theta, slope)
    assert_allclose(gj.linear_fit(TABLE.x, pd.Series(Y, range(12, 24))).theta, slope)


def test_columns_are_matched_by_name_and_must_be_numbers():
    fit = gj.linear_fit(TABLE[["x", "z"]], Y)
    assert_allclose(gj.predict(fit, TABLE[["z", "y", "x"]]).value, gj.predict(fit).value)
    with pytest.raises(ValueError, match="lacks the column z"):
        gj.predict(fit, TABLE[["x", "y"]])
    for kind, cause in (("category", "categories in g"), (str, "text")):
        with pytest.raises(TypeError, match=cause):
            gj.linear_fit(TABLE[["x", "g"]].astype({"g": kind}), Y)


def test_cluster_labels_are_checked_like_any_others():
    fit = gj.ols("y ~ x", TABLE.assign(y=np.where(X == X[0], np.nan, Y)), nan_policy="omit")
    for labels, cause in (
        ([*LABELS[:-1], np.nan], "missing"),
        ([*LABELS, "7"], "one label for each"),
    ):
        with pytest.raises(ValueError, match=cause):
            gj.robust(fit, clusters=labels)


def test_the_margins_of_a_cross_table_are_not_data():
    with pytest.raises(ValueError, match="totals"):
        gj.contingency(pd.crosstab(TABLE.g, X > 5, margins=True))
