"""Logistic regression by formula: one large fit, and a test of fit by many small ones."""

import jax  # noqa: F401 (a first call does not count this import)
import numpy as np
import pandas as pd
from scipy import special

import gofjax as gj
from bench.harness import report, require_close, timed

TOYS, PEER_TOYS = 9999, 1999


def made(rows, columns):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({f"x{i}": rng.normal(size=rows) for i in range(1, columns)})
    formula = f"y ~ {' + '.join(table)}"
    table["y"] = 1.0 * (rng.logistic(size=rows) < table @ rng.normal(0, 0.4, columns - 1) - 0.5)
    return formula, table


def large():
    formula, table = made(1_000_000, 20)
    ours = timed(lambda: gj.glm(formula, table, "binomial"))

    from statsmodels.formula.api import logit

    def peer():
        found = logit(formula, table, check_rank=False).fit(disp=0)
        return found.params, found.bse

    theirs, fit = timed(peer, 2), ours.result
    require_close((fit.theta, fit.flat_stderr), theirs.result, 1e-4 * fit.flat_stderr, "fits")
    report("large regression", ours, 1, "statsmodels", theirs.warm, 3)


def tested():
    formula, table = made(200, 4)
    fit = gj.glm(formula, table, "binomial")
    ours = timed(lambda: gj.gof(fit, n_resamples=TOYS, key=0))

    from statsmodels.api import Logit

    x = np.column_stack([np.ones(len(table)), table.drop(columns="y")])

    def pearson(y):
        found = Logit(y, x, check_rank=False, hasconst=True).fit(fit.theta, disp=0, tol=1e-4)
        p = special.expit(x @ found.params)
        return np.sum((y - p) ** 2 / (p * (1 - p)))

    def peer():
        toys = np.random.default_rng(0).random((PEER_TOYS, len(x))) < special.expit(x @ fit.theta)
        return np.mean([pearson(1.0 * y) for y in toys] >= pearson(table["y"].to_numpy()))

    theirs = timed(peer, 2)
    same = gj.gof(fit, "pearson", n_resamples=TOYS, key=0)
    require_close(same.pvalue, theirs.result, 2 / PEER_TOYS**0.5, "p-values")
    peer_name = "warm-started statsmodels loop"
    report("regression toys", ours, TOYS, peer_name, theirs.warm / PEER_TOYS, 50)


if __name__ == "__main__":
    large()
    tested()
