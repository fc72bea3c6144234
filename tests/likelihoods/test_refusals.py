"""Bad input gets an error that names the cause."""

import jax
import numpy as np

import gofjax as gj
from tests.refusals import (
    AB,
    LOC,
    TABLE,
    X,
    Y,
    censored,
    counted,
    curve,
    each_is_refused,
    line,
    linear,
    normal,
)

test_refusals = each_is_refused(
    {
        "Cannot rename": lambda: gj.sample("normal").renamed(mean="m"),
        "p0 must be a dict by name": lambda: gj.fit(
            gj.sample("normal") + gj.sample("normal"), [Y, Y], [0, 1]
        ),
        "no starting value for c": lambda: gj.fit(
            gj.curve(line, X, 1) + gj.constraint({"c": (0, 1)}), Y, AB
        ),
        "p0 names 'c'": lambda: gj.fit(gj.curve(line, X, 1) + gj.prior(len), Y, AB | {"c": 1}),
        "a list of 2 data sets": lambda: gj.fit(gj.curve(line, X, 1) + gj.curve(line, X, 1), Y, AB),
        "needs sigma": lambda: curve(log_prior=lambda p: 0.0),
        "cannot follow the data": lambda: jax.jit(
            lambda y: gj.gof(gj.fit_distribution("poisson", y))
        )(Y.round()),
        "cells can be tested": lambda: gj.gof(normal(), bins=10**6),
        "must list the edges": lambda: gj.fit_histogram("normal", [1], [0]),
        "Give one more edge": lambda: gj.fit_histogram("normal", [1, 2], [0, 1]),
        "already are in cells": lambda: gj.gof(counted(), bins=3),
        "as (value, sigma)": lambda: gj.constraint({"b": 40}),
        "cov must be 1 by 1": lambda: gj.fit(
            gj.constraint({"a": 0}, cov=np.eye(2)), None, {"a": 0.0}
        ),
        "but expected gives shape": lambda: gj.fit_counts(lambda n: n * X, [1, 2], [1.0]),
        "needs every cell": lambda: gj.fit_counts(
            lambda n: n, np.ma.masked_equal([1, 2], 2), [1.0], method=np.mean
        ),
        "sigma has shape": lambda: curve(sigma=[1, 2]),
        "Give x and y the same length": lambda: curve(Y[:5]),
        "not one number": lambda: curve(1.0),
        "no sigma was given": lambda: curve(absolute_sigma=True),
        "one array of real numbers": lambda: gj.curve_fit(lambda x, a: x > a, X, Y, [1.0]),
        "not positive definite": lambda: curve(sigma=np.ones((12, 12))),
        "cannot cut a full": lambda: jax.jit(
            lambda y: curve(y, sigma=np.eye(12), nan_policy="omit")
        )(Y),
        "must be a gj.Likelihood": lambda: gj.fit(line, Y, AB),
        "log_prob must be a function": lambda: gj.mle(3, Y, AB),
        "sample returns arrays": lambda: gj.mle(
            lambda p, y: p - y, Y, 0.0, sample=lambda key, p: X[:3]
        ),
        "cannot draw them": lambda: gj.assume(gj.custom(lambda p, y: p - y), 0.0),
        "must return one array": lambda: gj.mle(lambda p, y: [p, y], Y, 0.0),
        "Every row of data is masked": lambda: gj.mle(
            lambda p, y: p - y, np.ma.masked_less(Y, 99), 0.0
        ),
        "needs a response": lambda: gj.ols("x", TABLE),
        "must be one column of numbers": lambda: gj.ols("y + x ~ 1", TABLE),
        "cannot be applied": lambda: gj.ols("y ~ nothing(x)", TABLE),
        "lacks the column": lambda: gj.ols("y ~ z", TABLE),
        "a row for each observation": lambda: gj.linear_fit(np.ones((2, 2, 2)), Y),
        "the 2 columns of X": lambda: gj.predict(linear(), np.ones((3, 3))),
        "but X has 12 rows": lambda: gj.linear_fit(X, Y[:5]),
        "p0 must give the normal": lambda: gj.fit_distribution("normal", Y, p0=[1, 2, 3]),
        "cannot fit n": lambda: gj.fit_distribution("binomial", [1, 2]),
        "not a sum of 2": lambda: gj.fit(
            gj.sample("normal") + gj.sample("normal"), [Y, Y], LOC, method="moments"
        ),
        "simulated one by one": lambda: gj.gof(
            gj.fit_distribution("normal", Y, weights=np.full(12, 1e7))
        ),
        "no sufficient means": lambda: gj.fit_sufficient("cauchy", 5, mean=1),
        "needs mean and variance": lambda: gj.fit_sufficient("normal", 5, mean=1),
        "needs size=": lambda: gj.assume(gj.sample("normal"), LOC),
        "one count for each cell": lambda: gj.fit_counts(lambda n: n, 3, [1.0]),
        "are all zero": lambda: gj.fit_histogram("normal", [0, 0], [0, 1, 2]),
        "variances has shape": lambda: gj.fit_counts(lambda n: n, [1, 2], [1.0], variances=[1]),
        "say too little of to draw": lambda: gj.gof(censored()),
        "how the censoring came about": lambda: gj.fit_distribution(
            "normal", Y, censored=Y > 2, method="moments"
        ),
    }
)
