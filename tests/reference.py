"""Public reference data, which live outside the project, and data that several tests share."""

import json
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import gofjax as gj

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("GOFJAX_REFERENCE_DATA", ROOT.parent / "shared" / "data"))

CONC = np.array([0.02, 0.02, 0.06, 0.06, 0.11, 0.11, 0.22, 0.22, 0.56, 0.56, 1.1, 1.1])
RATE = np.array([76, 47, 97, 107, 123, 139, 159, 152, 191, 201, 207, 200.0])


def enzyme(conc, Vm, K):
    return Vm * conc / (K + conc)


def line(x, a, b):
    return a + b * x


def decay(x, a, k):
    return a * jnp.exp(-k * x)


def path(name):
    if not (DATA / name).exists():
        give_up = pytest.fail if "GOFJAX_REFERENCE_DATA" in os.environ else pytest.skip
        give_up(f"reference data not found: set GOFJAX_REFERENCE_DATA to a folder with {name}")
    return DATA / name


def load(name):
    return json.loads(path(name).read_text())


def table(name):
    return pd.read_csv(path(f"classic/{name}.csv"))


def r_answer(name):
    return load("classic/answers.json")[name]["result"]


def digits(found, certified):
    """The fewest correct significant digits; against a certified 0, decimal places."""
    found, certified = np.asarray(found, float), np.asarray(certified, float)
    error = np.abs(found - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(max(np.max(error), 1e-17))


def assert_rate(hits, trials, rate, at_most=False):
    """A proportion agrees with `rate` to 3.5 Monte Carlo errors."""
    margin = 3.5 * np.sqrt(rate * (1 - rate) / trials)
    assert hits / trials <= rate + margin
    assert at_most or hits / trials >= rate - margin


def hard_case(name):
    """The inputs and the right answer of a small problem that established tools get wrong."""
    case = json.loads((ROOT / "tests" / "hard_cases.json").read_text())[name]
    return case["inputs"], case["right_answer"]


def logistic_fit(x, y, draws=True, **options):
    def log_prob(params, data):
        odds = data[0] @ params["b"]
        return data[1] * odds - jnp.logaddexp(0, odds)

    def sample(key, params):
        return x, jax.random.bernoulli(key, jax.nn.sigmoid(x @ params["b"]))

    start = {"b": np.zeros(x.shape[1])}
    return gj.mle(log_prob, (x, 1.0 * y), start, sample=sample if draws else None, **options)


def quine_fit():
    """Poisson regression on counts that scatter thirteen times as much."""
    days = table("quine")
    x = pd.get_dummies(days[["ethnicity", "sex", "age", "learner"]], drop_first=True, dtype=float)
    x = np.column_stack([np.ones(len(x)), x])
    return gj.fit_counts(lambda b: jnp.exp(x @ b), days.days, {"b": np.zeros(7)})


def regression_answer(name):
    return load("classic/regression-answers.json")[name]["result"]
