"""Particular calls, most of them on real data. Each gives the function to time and its argument."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import gofjax as gj
from bench.everyday.models import few_counts
from bench.scripts import data

CALLS = {}


def call(prepare):
    CALLS[prepare.__name__] = prepare
    return prepare


def classic(name):
    return pd.read_csv(data.CLASSIC / f"{name}.csv")


def absences():
    return gj.glm("days ~ ethnicity + sex + age + learner", classic("quine"), "negative_binomial")


def lifetimes():
    table = classic("veteran")
    return gj.glm("time ~ karno + celltype", table, "weibull", censored=table.event == 0)


@call
def negative_binomial_anova(rng):
    return gj.anova, absences()


@call
def negative_binomial_gof(rng):
    return gj.gof, absences()


@call
def zero_inflated_gof(rng):
    formula = "articles ~ sex + married + children + prestige + mentor"
    return gj.gof, gj.glm(formula, classic("biochemists"), "zero_inflated_negative_binomial")


@call
def lifetime_anova(rng):
    return gj.anova, lifetimes()


@call
def lifetime_ratios(rng):
    return lambda fit: gj.regression(fit, ratios=True), lifetimes()


@call
def lifetime_gof(rng):
    return gj.gof, lifetimes()


@call
def trend_in_extremes_gof(rng):
    return gj.gof, gj.glm("level ~ year", classic("port_pirie"), "gev")


@call
def sample_size_from_a_pilot(rng):
    return lambda fit: gj.sample_size(fit, {"sex[T.M]": 0}, {"sex[T.M]": 0.3}), absences()


@call
def truncated_t_gof(rng):
    losses = classic("danish_fire").loss
    return gj.gof, gj.fit_distribution(gj.truncated("student_t", 1.0), losses)


@call
def mixture_gof(rng):
    eruptions = classic("faithful").iloc[:, 0]
    return gj.gof, gj.fit_distribution(gj.mixture("normal", "normal"), eruptions)


@call
def region_beside_a_bound(rng):
    z, mu, error = classic("union21_supernovae")[["z", "mu", "mu_err"]].to_numpy()[:300].T
    steps = np.linspace(0, 1.5, 151)

    def modulus(z, om, w, M):
        slope = (om * (1 + steps) ** 3 + (1 - om) * (1 + steps) ** (3 + 3 * w)) ** -0.5
        distance = jnp.concatenate([jnp.zeros(1), jnp.cumsum(slope[1:] + slope[:-1]) * 0.005])
        return 5 * jnp.log10((1 + z) * jnp.interp(z, steps, distance)) + M

    cov = np.diag(error**2) + 0.002 * np.exp(-np.abs(z - z[:, None]) / 0.1)
    start = {"om": 0.3, "w": -1, "M": 43}
    fit = gj.curve_fit(modulus, z, mu, start, sigma=cov, bounds={"om": (0, 1)})
    return lambda fit: gj.region(fit, ["om", "w"]), fit


@call
def a_shared_rate_in_950_groups(rng):
    x = np.tile(np.linspace(0, 5, 12), 950)
    by = np.repeat(np.arange(950), 12)

    def decay(x, a, k):
        return a * jnp.exp(-k * x)

    def rate(y):
        return gj.curve_fit(decay, x, y, {"a": 3, "k": 0.8}, by=by, shared=["k"]).params["k"]

    return rate, (3 + by % 3) * np.exp(-x) + 0.05 * rng.normal(size=len(x))


def scaling_law(x, E, A, alpha, B, beta):
    return jnp.log(E + A / x[:, 0] ** alpha + B / x[:, 1] ** beta)


def training_runs(rng):
    x = 10 ** rng.uniform([7, 9], [10, 12], (200, 2))
    losses = np.log(1.7 + 400 / x[:, 0] ** 0.34 + 410 / x[:, 1] ** 0.28)
    return x, losses + rng.normal(0, 0.005, 200)


@call
def a_start_for_a_scaling_law(rng):
    x, y = training_runs(rng)
    return lambda y: gj.find_start(scaling_law, x, y), y


@call
def many_fits_with_a_narrow_huber_loss(rng):
    x, y = training_runs(rng)

    def in_logs(x, a, b, e, alpha, beta):
        terms = [a - alpha * jnp.log(x[:, 0]), b - beta * jnp.log(x[:, 1]), jnp.full(len(x), e)]
        return jax.nn.logsumexp(jnp.stack(terms), 0)

    def fit_from(start):
        return gj.curve_fit(in_logs, x, y, list(start), sigma=1e-3, loss="huber")

    starts = rng.uniform([0, 0, -1, 0, 0], [20, 20, 1, 2, 2], (45, 5))
    return lambda starts: gj.fit_many(fit_from, starts), starts


@call
def a_quantity_from_a_network(rng):
    x = rng.uniform(-2, 2, (300, 9))
    shapes = {"w": (9, 22), "b": (22,), "v": (22,), "c": ()}
    start = {name: 0.3 * rng.normal(size=shape) for name, shape in shapes.items()}

    def network(x, w, b, v, c):
        return jnp.tanh(x @ w + b) @ v + c

    def log_prior(weights):
        return -sum(jnp.sum(own**2) for own in weights.values()) / 2

    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] / 4 + 0.1 * rng.normal(size=len(x))
    fit = gj.curve_fit(network, x, y, start, sigma=0.1, log_prior=log_prior)
    return lambda fit: gj.propagate(fit, lambda p: network(x[:3], **p)), fit


@call
def a_sparse_table(rng):
    return gj.contingency, rng.multinomial(200, np.full(60, 1 / 60)).reshape(6, 10)


@call
def sparse_counts(rng):
    return lambda counts: gj.chisquare(counts, np.full(1000, 2.0), sampling="poisson"), rng.poisson(
        2, 1000
    )


@call
def two_samples(rng):
    return lambda samples: gj.permutation_test("ad", samples), tuple(rng.normal(size=(2, 500)))


@call
def a_statistic(rng):
    return lambda x: gj.bootstrap_statistic("median", x), rng.lognormal(size=1000)


@call
def five_families(rng):
    families = ["gamma", "weibull", "lognormal", "loglogistic", "inverse_gaussian"]
    return lambda x: gj.compare_families(families, x), rng.gamma(2, size=300)


@call
def an_upper_limit(rng):
    return lambda fit: gj.upper_limit(fit, "s"), few_counts(rng)


@call
def a_discovery(rng):
    return lambda fit: gj.discovery(fit, {"s": 3}), few_counts(rng)
