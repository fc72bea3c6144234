import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import gofjax as gj
from gofjax.cli.input import expressions, formulas
from gofjax.cli.main import main
from tests.reference import CONC, RATE, enzyme, path, r_answer, regression_answer
from tests.workspaces import data as workspaces

ENZYME = ["curve", "data.csv", "--x", "conc", "--y", "rate"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"conc": CONC, "rate": RATE}).to_csv("data.csv", index=False)

    def invoke(*arguments, code=0, **options):
        done = CliRunner().invoke(
            main, list(map(str, arguments)), catch_exceptions=False, **options
        )
        assert done.exit_code == code, done.output
        return json.loads(done.stdout) if "--json" in arguments and code != 2 else done.output

    return invoke


def test_help_does_not_import_jax():
    script = (
        "import sys, gofjax.cli.main as c; c.main(['curve', '--help'], standalone_mode=False); "
        "assert 'jax' not in sys.modules"
    )
    assert b"--model" in subprocess.check_output([sys.executable, "-c", script])


def test_a_curve_with_no_starting_values(run, tmp_path):
    found = run(*ENZYME, "--model", "Vm*x/(K+x)", "--bootstrap", 500, "--plot", "fit.png", "--json")
    assert_allclose(list(found["fit"]["params"].values()), [212.68374, 0.0641213], rtol=1e-6)
    assert 5 < found["bootstrap"]["stderr"]["Vm"] < 15
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")


def test_exit_codes_and_outputs(run, tmp_path):
    assert "no column 'speed'" in run("bootstrap", "data.csv", "--column", "speed", code=2)
    (tmp_path / "link.csv").symlink_to("data.csv")
    assert "overwritten" in run("bootstrap", "data.csv", "--output", "link.csv", code=2)
    failed = run(*ENZYME, "--model", "a*exp(-(x-m)^2)", "--start", "a=1,m=900", "--json", code=3)
    assert failed["fit"]["success"] is False


def test_regression_with_hostile_names(run, tmp_path):
    pd.DataFrame({"y": RATE, "=cmd|x": CONC}).to_csv("odd.csv", index=False)
    found = run(
        "regression",
        "odd.csv",
        "--formula",
        "y ~ `=cmd|x` + `=cmd|x`^2",
        "--output",
        "out.csv",
        "--json",
    )
    assert_allclose(
        [row["estimate"] for row in found["regression"]["rows"]], np.polyfit(CONC, RATE, 2)[::-1]
    )
    assert list(pd.read_csv("out.csv").term) == ["Intercept", "'=cmd|x", "'=cmd|x^2"]


def test_anova_matches_r(run):
    formula = "conformity ~ C(fcategory) * partner_status"
    found = run(
        "regression", path("classic/moore.csv"), "--formula", formula, "--type", 3, "--json"
    )
    assert_allclose(
        [row["sum_sq"] for row in found["anova"]["rows"]],
        r_answer("moore_anova")["type3"]["ss"][1:],
    )


def test_counts_tables_statistics_and_distributions(run, tmp_path):
    (tmp_path / "wide.csv").write_text(",left,right\nmen,430,520\nwomen,610,440\n")
    (tmp_path / "long.csv").write_text("a,b,n\nm,l,430\nm,r,520\nw,l,610\nw,r,400\nw,r,40\n")
    wanted = stats.chi2_contingency([[430, 520], [610, 440]], correction=False).statistic
    assert_allclose(run("contingency", "wide.csv", "--json")["test"]["statistic"], wanted)
    long = run(
        "contingency", "long.csv", "--rows", "a", "--columns", "b", "--counts", "n", "--json"
    )
    assert_allclose(long["test"]["statistic"], wanted)
    assert_allclose(
        run("counts", "long.csv", "--json")["test"]["statistic"],
        stats.chisquare([430, 520, 610, 400, 40])[0],
    )
    piped = run("bootstrap", "-", "--omit-missing", "--json", input="v\n1\n2\nNA\n6\n4\n")
    assert piped["bootstrap"]["rows"][0]["estimate"] == 3.25 and "row: 4" in piped["notes"][0]
    ranked = run(
        "distribution",
        "data.csv",
        "--column",
        "conc",
        "--family",
        "normal,lognormal",
        "--plot",
        "d.svg",
        "--json",
    )
    assert ranked["comparison"]["rows"][0]["family"] == "lognormal"
    assert_allclose(ranked["fit"]["params"]["mu"], np.log(CONC).mean())


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-x^2", -9),
        ("2^x^2", 512),
        ("lambda*x + 1e-1", 6.1),
        ("max(x, pi)", np.pi),
        ("9^9^9", np.inf),
    ],
)
def test_expressions(text, value):
    assert_allclose(expressions.parse(text).evaluate({"x": np.float64(3), "lambda": 2.0}), value)


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')",
        "x.real",
        "[x]",
        "x if x else x",
        "eval(x)",
        "2x",
        "x,x",
        "exp",
        "exp(*x)",
        "-" * 100 + "x",
        "x+" * 600 + "x",
        "(" * 400 + "x" + ")" * 400,
    ],
)
def test_anything_but_arithmetic_is_refused(text):
    with pytest.raises(ValueError):
        expressions.parse(text)


@pytest.mark.parametrize(
    "text",
    [
        "y ~ {print(1)}",
        "y ~ I(open(x))",
        "y ~ x.sum()",
        "y ~ C(x, print(1))",
        "y ~ Q('x')",
        "y ~ (a+b)^99",
        "y ~ " + "a*" * 30 + "a",
    ],
)
def test_a_formula_cannot_run_code_or_explode(text):
    with pytest.raises(ValueError):
        formulas.parse(text)


@given(st.text("xy~+*`() {}.C'\\", max_size=14))
def test_formulaic_only_ever_sees_lookups(text):
    import formulaic

    try:
        parsed = formulaic.Formula(formulas.parse(f"y ~ x + {text}").text)
    except (ValueError, formulaic.errors.FormulaicError):
        return
    assert all(f.eval_method.value != "python" for term in parsed.rhs for f in term.factors)


def test_a_sigma_that_could_be_a_column_is_asked_about(run):
    np.savetxt("bare.txt", np.column_stack([CONC, RATE, np.full(12, 10)]))
    command = ["curve", "bare.txt", "--x", 1, "--y", 2, "--model", "a+0*x", "--start", "a=1"]
    assert "column:3" in run(*command, "--sigma", 3, code=2)
    column, constant = (run(*command, "--sigma", text, "--json") for text in ("column:3", 10))
    assert_allclose(column["fit"]["chi2"], np.sum((RATE - RATE.mean()) ** 2) / 100)
    assert_allclose(constant["fit"]["chi2"], column["fit"]["chi2"])


def test_a_truncated_family(run):
    command = ["distribution", "data.csv", "--column", "rate", "--family", "exponential"]
    found = run(*command, "--truncate", "40:", "--resamples", 99, "--json")
    assert_allclose(found["fit"]["loglik"], -12 * (np.log(RATE.mean() - 40) + 1))


def test_event_weights_are_told_from_frequencies(run):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=500), rng.uniform(-0.2, 2, 500)
    pd.DataFrame({"x": x, "w": w, "size": abs(w)}).to_csv("events.csv", index=False)
    command = ["distribution", "events.csv", "--column", "x", "--family", "normal"]
    assert "--event-weights" in run(*command, "--weights", "size", code=2)
    found = run(*command, "--event-weights", "w", "--json")
    error = np.linalg.norm(w * (x - np.average(x, weights=w))) / w.sum()
    assert_allclose(found["fit"]["stderr"]["loc"], error)
    assert found["test"]["pvalue"] > 0.001


def test_output_survives_a_code_page_that_has_no_greek():
    script = """
import gofjax as gj, gofjax.cli.main
print(gj.chisquare([50, 50], [40, 60], method="simulate", n_resamples=10), flush=True)
gofjax.cli.main.main(["counts", "-"])
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        input=b"n\n900\n950\n1000\n",
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        check=True,
    )
    assert "Pearson's chi²".encode("cp1252") in done.stdout and "χ²".encode() in done.stdout


def test_numbers_that_are_labels_or_titles_are_not_misread(run):
    command = ["regression", "-", "--formula", "y ~ C(g)"]
    assert "written differently" in run(*command, code=2, input="g,y\n1.1,1\n1.10,2\n2,4\n2,6\n")
    ids = "".join(f"{10**17 + i // 2},{i**2}\n" for i in range(6))
    assert len(run(*command, "--json", input=f"g,y\n{ids}")["regression"]["rows"]) == 3
    assert "titles" in run("contingency", "-", code=2, input="g,2020,2021\nx,12,5\ny,3,9\n")
    for foot, words in (("Average,3\nSD,1.8", "summary"), (",12", "sums the rows above")):
        rows = f"id,y\na,1\nb,2\nc,4\nd,5\n{foot}\n"
        assert words in run("bootstrap", "-", "--column", "y", code=2, input=rows)
    doses = ",yes,no\n1,10,20\n2,15,15\n4,25,5\n"
    assert "such as doses" in run("contingency", "-", code=2, input=f"dose{doses}")
    assert run("contingency", "-", "--json", input=doses)["test"]["df"] == 2


def test_regression_with_a_family(run):
    found = run(
        "regression", path("classic/insurance.csv"), "--formula", "claims ~ district + car + age",
        "--family", "poisson", "--exposure", "holders", "--resamples", 199,
        "--plot", "fit.png", "--json",
    )  # fmt: skip
    answer, rows = regression_answer("insurance_poisson"), found["regression"]["rows"]
    assert_allclose([row["ratio"] for row in rows], np.exp(answer["estimate"]), 1e-8)
    assert_allclose(
        [row["pvalue"] for row in found["anova"]["rows"]], answer["drop_one"]["p"], 1e-6
    )
    assert found["test"]["findings"] == []
    printed = run(
        "regression", path("classic/menarche.csv"), "--formula", "reached ~ age",
        "--family", "binomial",
        "--link", "cloglog", "--trials", "girls", "--resamples", 199,
    )  # fmt: skip
    assert "a wrong link" in printed and "gj." not in printed


def test_censored_regression_and_a_second_formula(run):
    rows = pd.read_csv(path("classic/veteran.csv"))
    rows.assign(alive=np.where(rows.event, "no", "Yes")).to_csv("lives.csv", sep=";", index=False)
    options = ["--family", "lognormal", "--censored", "alive", "--resamples", 99, "--json"]
    found = run(
        "regression", "lives.csv", "--formula", "time ~ karno", "--also", "sigma ~ karno", *options
    )
    fit = gj.glm(
        "time ~ karno", rows, "lognormal", censored=rows.event == 0, formulas={"sigma": "karno"}
    )
    assert_allclose([row["estimate"] for row in found["regression"]["rows"]], fit.theta)


def test_least_squares_on_outcomes_points_to_the_binomial(run):
    rows = pd.DataFrame({"conc": CONC, "hit": [0, 0, 1, 0, 0, 1, 0, 1, 1, 0, 1, 1]})
    rows.assign(said=np.where(rows.hit, "yes", "no"), high=1 * (CONC > 0.2)).to_csv(
        "hits.csv", index=False
    )

    def regress(formula, *options, code=0):
        return " ".join(
            run("regression", "hits.csv", "--formula", formula, *options, code=code).split()
        )

    assert "use --family binomial" in regress("hit ~ conc")
    assert "Pass --family binomial" in regress("said ~ conc", code=2)
    assert "needs a --family" in regress("hit ~ conc", "--trials", "hit", code=2)
    assert "conc predicts 12 rows" in regress("high ~ conc", "--family", "binomial", code=3)
    assert "in rows 12 and 13. Give 0 and 1" in regress(
        "conc ~ hit", "--family", "binomial", code=2
    )


def test_curves_by_group(run, tmp_path):
    model = ["--x", "conc", "--y", "rate", "--model", "Vm*x/(K+x)", "--by", "state"]
    rows = pd.read_csv(path("classic/puromycin.csv"))
    found = run(
        "curve",
        path("classic/puromycin.csv"),
        *model,
        "--shared",
        "K",
        "--plot",
        "one.png",
        "--json",
    )
    assert_allclose(
        list(found["fit"]["params"].values()), [208.63007, 166.604097, 0.0579718326], 1e-6
    )
    pd.concat([rows, rows[:1].assign(state="lone")]).to_csv("three.csv", index=False)
    found = run(
        "curve", "three.csv", *model, "--plot", "each.png", "--output", "each.csv", "--json", code=3
    )
    treated = pd.read_csv(tmp_path / "each.csv").set_index("state").loc["treated"]
    assert_allclose(treated[["Vm", "K", "Vm_error"]], [212.68374, 0.0641213, 6.94716], 1e-5)
    assert found["groups"]["notes"][0].startswith("lone: The data hold 1 ")


def test_errors_in_x_and_a_robust_loss(run):
    found = run(
        *ENZYME,
        "--model",
        "Vm*x/(K+x)",
        "--sigma",
        10.0,
        "--sigma-x",
        0.01,
        "--loss",
        "huber",
        "--json",
    )
    fit = gj.curve_fit(enzyme, CONC, RATE, [200, 0.1], sigma=10, sigma_x=0.01, loss="huber")
    assert_allclose(list(found["fit"]["params"].values()), fit.theta, 1e-6)


def test_distributions_by_group(run):
    rows = pd.read_csv(path("classic/veteran.csv")).eval("alive = 1 - event")
    rows.to_csv("lives.csv", index=False)
    options = ["--column", "time", "--by", "celltype", "--censored", "alive", "--resamples", 99]
    found = run(
        "distribution",
        "lives.csv",
        *options,
        "--family",
        "weibull,lognormal",
        "--plot",
        "s.png",
        "--json",
    )
    for row in found["groups"]["rows"]:
        own = rows[rows.celltype == row["celltype"]]
        fits = {
            k: gj.fit_distribution(k, own.time, censored=own.alive)
            for k in ("weibull", "lognormal")
        }
        best = min(fits, key=lambda name: fits[name].aic)
        assert row["family"] == best and 0 < row["pvalue"] <= 1
        assert_allclose([row[name] for name in fits[best].names], fits[best].theta, 1e-7)


def test_a_status_column_is_taken_as_it_is(run):
    fans = ["distribution", path("classic/fans.csv"), "--column", "hours", "--family", "weibull"]
    found = run(*fans, "--event", "event", "--resamples", 19, "--json")
    assert_allclose(found["fit"]["params"]["scale"], 26296.85, rtol=1e-5)
    assert "pass --event" in run(*fans, "--censored", "event", "--resamples", 19)
    assert "not both" in run(*fans, "--censored", "event", "--event", "event", code=2)


def test_groups_that_share_a_parameter_are_tested_against_one_curve(run):
    rows = pd.read_csv(path("classic/puromycin.csv"))
    found = run(
        "curve", path("classic/puromycin.csv"), "--x", "conc", "--y", "rate", "--json",
        "--model", "Vm*x/(K+x)", "--start", "Vm=200", "--start", "K=0.1",
        "--by", "state", "--shared", "K",
    )  # fmt: skip
    pooled = gj.curve_fit(enzyme, rows.conc, rows.rate, [200, 0.1]).chi2
    assert_allclose(found["difference"]["statistic"], (pooled / found["fit"]["chi2"] - 1) * 20)


def test_a_workspace(run, tmp_path):
    patches = workspaces.patch_set({(1,): 5, (2,): 30})
    documents = {
        "w": workspaces.background_only(),
        "set": patches,
        "one": patches["patches"][0]["patch"],
    }
    for name, document in documents.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(document))
    quick = ("workspace", "w.json", "--method", "asymptotic")
    found = run(*quick, "--patch", "one.json", "--impacts", "--plot", "ranking.png", "--json")
    fit = gj.histfactory(workspaces.search())
    wanted = gj.cls(fit).observed, gj.upper_limit(fit).high
    assert_allclose([found["cls"]["observed"], found["limit"]["high"]], wanted)
    assert len(found["impacts"]["rows"]) == 3 and (tmp_path / "ranking.png").exists()
    assert "1 of 2 signals" in run(*quick, "--patch", "set.json")
    assert "no signal to test" in run(*quick)
    assert "overwritten" in run(*quick, "--patch", "one.json", "--output", "one.json", code=2)
