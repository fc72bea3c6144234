"""A table's labels and types mean what they say."""

import decimal
import pickle
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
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


@pytest.mark.parametrize(
    "term",
    [
        "np.minimum(x, np.quantile(x, 0.9))",
        "np.clip(x, 0, x.mean() + 9 * np.std(x))",
        "np.minimum(x, np.sort(x)[len(x) * 9 // 10])",
        "np.fmin(x, x.nlargest(2).iloc[-1])",
        "C(x > np.median(x))",
    ],
)
def test_a_term_that_reads_other_rows_is_not_worked_out_anew(term):
    fit = gj.ols(f"y ~ {term}", {"x": X, "y": Y})
    with pytest.raises(ValueError, match="depends on the other rows"):
        gj.predict(fit, {"x": np.sort(X)[-4:]})


@pytest.mark.parametrize("term", ["np.max([x, z], axis=0)", "x.map(np.sqrt)", "np.clip(x, 2, 8)"])
def test_a_term_of_its_own_row_is_predicted(term):
    table = pd.DataFrame({"x": X, "z": X[::-1], "y": Y})
    fit = gj.ols(f"y ~ {term}", table)
    assert_allclose(gj.predict(fit, table[:3]).value, gj.predict(fit).value[:3])


def test_columns_that_differ_in_punctuation_do_not_share_a_transform():
    table = {"CD4+": X, "CD4-": 50 + X**2, "y": Y}
    with pytest.raises(ValueError, match="differ only in punctuation"):
        gj.ols("y ~ center(`CD4+`) + center(`CD4-`)", table)
    assert gj.ols("y ~ log(`CD4+`) + log(`CD4-`)", table).rank == 3


@pytest.mark.parametrize(
    ("formula", "words"),
    [("y ~ log(Solar.R)", "`Solar.R`"), ("y ~ (x + ", "y ~ \\(x"), ("y ~ I(x +* 2)", "syntax")],
)
def test_a_faulty_formula_gets_a_plain_message(formula, words):
    with pytest.raises(ValueError, match=words) as refusal:
        gj.ols(formula, {"x": X, "Solar.R": X, "y": Y})
    assert str(refusal.value).isprintable()


@pytest.mark.parametrize("term", ["g", "C(g)", "C(g, contr.treatment('2'))", "C(g.str.strip())"])
def test_an_unseen_level_is_refused_whatever_the_warning_filters(term):
    fit = gj.ols(f"y ~ {term}", {"g": LABELS, "y": Y})

    def refusal(_):
        with pytest.raises(ValueError, match=r"not fitted.*'9'"):
            gj.predict(fit, {"g": ["1", "9"]})

    with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(4) as pool:
        list(pool.map(refusal, range(16)))


def test_a_level_that_the_formula_leaves_out_is_refused():
    with pytest.raises(ValueError, match="does not list: '7'"):
        gj.ols("y ~ C(g, levels=['1', '2'])", {"g": LABELS, "y": Y})


def test_clusters_and_strata_may_name_a_column():
    table = pd.DataFrame({"x": X, "y": np.append(Y[1:], np.nan), "id": list("aabbccddeeff")})
    fit = gj.ols("y ~ x", table.assign(secret="not for the pickle"), nan_policy="omit")
    named, given = (gj.robust(fit, clusters=ids) for ids in ("id", table.id))
    assert named.stderr == given.stderr
    assert_allclose(*(gj.jackknife(named, clusters=ids).values for ids in ("id", table.id)))
    assert b"not for the pickle" not in pickle.dumps(fit)
    with pytest.raises(ValueError, match="lacks the column school"):
        gj.robust(fit, clusters="school")
    with pytest.raises(ValueError, match="Pass the labels themselves"):
        gj.robust(gj.linear_fit(X[:, None], Y), clusters="id")


def test_a_covariance_read_from_text_is_made_symmetric():
    cov = 0.01 * np.eye(4) + 0.00123456
    rounded = cov + 1e-7 * (np.eye(4, k=2) - np.eye(4, k=-2))
    fits = [
        gj.curve_fit(lambda x, m: m + 0 * x, X[:4], Y[:4], [0], sigma=c) for c in (cov, rounded)
    ]
    assert_allclose(fits[0].theta, fits[1].theta, 1e-12)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.float8_e4m3fn])
def test_a_networks_narrow_floats_are_data(dtype):
    scores = jnp.asarray(np.arange(4000) % 5, dtype)
    assert gj.bootstrap_statistic("mean", scores, 10).value == 2


TOO_WIDE = """
import resource, numpy as np, gofjax as gj
resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9,) * 2)
gj.ols("y ~ C(g)", {"g": np.arange(40_000) % 4000, "y": np.arange(40_000.0)})
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces this limit")
def test_a_design_too_large_for_a_memory_cap_is_refused():
    done = subprocess.run([sys.executable, "-c", TOO_WIDE], capture_output=True, text=True)
    assert "columns would take 7.7 GB, over half" in done.stderr


def test_the_false_rows_of_a_flag_are_not_left_with_no_coefficient():
    table = {"flag": np.arange(8) % 2 == 0, "g": list("aabbaabb"), "y": np.arange(8.0) ** 2}
    table["x"] = np.arange(8.0)
    for terms in ("0 + flag", "x:flag", "0 + flag:g"):
        with pytest.raises(ValueError, match=r"Write C\(flag\)"):
            gj.ols(f"y ~ {terms}", table)
    assert gj.ols("y ~ x + x:flag", table).rank == 3
    assert_allclose(gj.ols("y ~ 0 + C(flag)", table).theta, [21, 14])
    assert gj.ols("y ~ 0 + g + flag", table).rank == 3
