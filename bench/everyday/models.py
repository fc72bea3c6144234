"""A fit of each kind, to a table of up to 1,000 rows with up to 15 coefficients."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import special

import gofjax as gj

# By name, a function of a random generator that gives a fit.
MODELS = {}


def model(make):
    MODELS[make.__name__] = make
    return make


def table(rng, rows, numbers):
    """Covariates, a factor of four levels, and a predictor that only the first number moves."""
    columns = {f"x{i}": rng.normal(size=rows) for i in range(numbers)}
    columns["g"] = rng.choice(list("abcd"), rows, p=[0.45, 0.3, 0.15, 0.1])
    return pd.DataFrame(columns), 0.4 * columns["x0"]


def _counts(rng, eta):
    return rng.negative_binomial(2, 2 / (2 + np.exp(1 + eta)))


RESPONSES = {
    "normal": lambda rng, eta: eta + rng.normal(size=len(eta)),
    "binomial": lambda rng, eta: rng.random(len(eta)) < special.expit(eta - 1),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "quasipoisson": _counts,
    "negative_binomial": _counts,
    "zero_inflated_poisson": lambda rng, eta: (
        rng.poisson(np.exp(1 + eta)) * (rng.random(len(eta)) > 0.3)
    ),
    "zero_inflated_negative_binomial": lambda rng, eta: (
        _counts(rng, eta + 1) * (rng.random(len(eta)) > 0.3)
    ),
    "gamma": lambda rng, eta: rng.gamma(3, np.exp(eta)),
    "beta": lambda rng, eta: rng.beta(8 * special.expit(eta), 8 * special.expit(-eta)),
    "weibull": lambda rng, eta: np.exp(eta) * rng.weibull(1.5, len(eta)),
    "student_t": lambda rng, eta: eta + rng.standard_t(4, len(eta)),
    "gev": lambda rng, eta: eta + rng.gumbel(size=len(eta)),
}
# Rows, and numeric covariates. With the factor and the intercept, the second has 15 coefficients.
SIZES = {"small": (80, 2), "large": (1000, 11)}
_ALSO_LARGE = ("binomial", "poisson", "zero_inflated_negative_binomial", "weibull")


def regression_table(family, size, rng):
    frame, eta = table(rng, *SIZES[size])
    formula = "y ~ " + " + ".join(frame)
    return formula, frame.assign(y=1.0 * RESPONSES[family](rng, eta))


def _regression(family, size, rng):
    formula, frame = regression_table(family, size, rng)
    if family != "weibull":
        return gj.glm(formula, frame, family)
    limit = frame.y.quantile(0.7)
    return gj.glm(
        formula, frame.assign(y=frame.y.clip(upper=limit)), family, censored=frame.y > limit
    )


def _least_squares(size, rng):
    return gj.ols(*regression_table("normal", size, rng))


for _size in SIZES:
    MODELS[f"{_size}_ols"] = functools.partial(_least_squares, _size)
    for _family in RESPONSES if _size == "small" else _ALSO_LARGE:
        MODELS[f"{_size}_{_family}"] = functools.partial(_regression, _family, _size)


@model
def clustered(rng):
    return gj.robust(_least_squares("large", rng), clusters=np.arange(1000) // 25)


def peak(x, a, mu, s, c):
    return a * jnp.exp(-(((x - mu) / s) ** 2) / 2) + c


def _peak(rng, rows, **options):
    x = np.linspace(-5, 5, rows)
    y = 4 * np.exp(-((x - 0.3) ** 2) / 2) + 2 + 0.5 * rng.normal(size=rows)
    return gj.curve_fit(peak, x, y, {"a": 3, "mu": 0, "s": 1, "c": 1}, **options)


MODELS["curve"] = lambda rng: _peak(rng, 1000, sigma=0.5)
MODELS["short_curve"] = lambda rng: _peak(rng, 15)
MODELS["huber_curve"] = lambda rng: _peak(rng, 200, loss="huber")
MODELS["curve_with_errors_in_x"] = lambda rng: _peak(rng, 100, sigma=0.5, sigma_x=0.05)


@model
def curve_in_groups(rng):
    x = np.tile(np.linspace(0, 5, 12), 14)
    by = np.repeat(np.arange(14), 12)
    y = (3 + by % 3) * np.exp(-x) + 0.05 * rng.normal(size=len(x))
    start = {"k": 0.8, "a": 3}
    return gj.curve_fit(lambda x, k, a: a * jnp.exp(-k * x), x, y, start, by=by, shared=["k"])


@model
def few_counts(rng):
    x = np.linspace(0.1, 9.9, 50)

    def spectrum(s, b, t):
        return s * jnp.exp(-(((x - 5) / 0.4) ** 2) / 2) + b * jnp.exp(-x / t)

    counts = rng.poisson(3 * np.exp(-(((x - 5) / 0.4) ** 2) / 2) + 8 * np.exp(-x / 4))
    return gj.fit_counts(spectrum, counts, {"s": 1, "b": 8, "t": 4}, bounds={"s": (0, None)})


@model
def histogram(rng):
    return gj.fit_histogram("gamma", *np.histogram(rng.gamma(3, size=300), 25))


MODELS["tiny_sample"] = lambda rng: gj.fit_distribution("gamma", rng.gamma(2, size=12))
MODELS["gamma_sample"] = lambda rng: gj.fit_distribution("gamma", rng.gamma(2, size=1000))
MODELS["t_sample"] = lambda rng: gj.fit_distribution("student_t", rng.standard_t(4, 1000))
MODELS["gev_sample"] = lambda rng: gj.fit_distribution("gev", rng.gumbel(size=60))
MODELS["count_sample"] = lambda rng: gj.fit_distribution(
    "negative_binomial", rng.negative_binomial(2, 0.3, 1000)
)


@model
def censored_sample(rng):
    lives = rng.weibull(1.5, 200)
    limits = rng.uniform(0, 2.5, 200)
    return gj.fit_distribution("weibull", np.minimum(lives, limits), censored=lives > limits)


@model
def mixture(rng):
    x = rng.normal(np.where(rng.random(500) < 0.4, 0, 3))
    return gj.fit_distribution(gj.mixture("normal", "normal"), x)


@model
def extended(rng):
    x = np.concatenate([rng.normal(5, 0.4, 100), rng.exponential(4, 980)])
    likelihood = gj.extended({"s": "normal", "b": "exponential"}, 0, 10)
    return gj.fit(likelihood, x[x < 10], {"s": 80, "b": 900, "loc": 5, "scale": 0.5, "rate": 0.3})


@model
def own_density(rng):
    x = np.column_stack([rng.normal(size=(60, 4)), np.ones(60)])

    def log_prob(b, y):
        return y * (x @ b) - jnp.logaddexp(0, x @ b)

    def sample(key, b):
        return 1.0 * jax.random.bernoulli(key, jax.nn.sigmoid(x @ b))

    y = 1.0 * (rng.random(60) < special.expit(x[:, 0]))
    return gj.mle(log_prob, y, np.zeros(5), sample=sample)
