"""Bad input gets an error that names the cause."""

import jax
import numpy as np

import gofjax as gj
from tests.refusals import (
    LOC,
    Y,
    censored,
    curve,
    each_is_refused,
    normal,
)

EXTRA, TWO = gj.constraint({"c": (0, 1)}), [0.5, 0, 1, 2, 1]

test_refusals = each_is_refused(
    {
        "as many entries": lambda: gj.fit_many(curve, [Y], [Y, Y]),
        "has no rows in entry 1": lambda: gj.fit_many(curve, [Y, []]),
        "has masked values": lambda: gj.fit_many(
            lambda y: curve(y, sigma=0.1), [np.ma.masked_less(Y, 1.5)]
        ),
        "must return a fit whole": lambda: gj.fit_many(lambda y: y.sum(), [Y]),
        "goes only with method": lambda: gj.fit_distribution(
            "normal", Y, method="moments", solver=print
        ),
        "needs counts in cells": lambda: gj.fit_distribution("normal", Y, method="min_chi2"),
        "parameters alone": lambda: gj.fit(
            gj.sample("normal") + EXTRA, Y, LOC | {"c": 0}, method="moments"
        ),
        "at most 4 parameters": lambda: gj.fit_distribution(
            gj.mixture("normal", "normal"), Y, p0=TWO, method="moments"
        ),
        "must return the parameters": lambda: gj.fit_distribution(
            "normal", Y, method=lambda x: {"loc": x[0]}
        ),
        "by name or in order": lambda: gj.fit_distribution("normal", Y, method=lambda x: x[:3]),
        "has its own size": lambda: gj.assume(gj.sample("normal", 5), LOC, size=9),
        "must come from gj.ols": lambda: gj.regression(normal()),
        "must be a Fit": lambda: gj.gof(Y),
        "is a batch of fits": lambda: gj.gof(jax.tree.map(lambda a: np.stack([a, a]), normal())),
        "at its word": lambda: gj.scan(gj.robust(normal()), {"loc": [1]}),
        "needs the maximum": lambda: gj.robust(gj.one_step(normal())),
        "more observations than parameters": lambda: gj.robust(
            gj.fit_distribution("exponential", [1.0])
        ),
        "has a single label": lambda: gj.robust(normal(), clusters=np.zeros(12)),
        "no exact expected information": lambda: gj.information_product(
            censored(), np.ones(1), "expected"
        ),
        "need 2 counts": lambda: gj.sheppard_variance([1, 2, 3], [0, 1, 2]),
        "shares from 0 to 1": lambda: gj.describe(Y, quantiles=[75]),
    }
)
