"""How often each 95% interval covers the truth. Arguments pick situations by their words."""

import collections
import warnings

import jax
import jax.numpy as jnp
import numpy as np

import gofjax as gj
from bench.harness import chosen, emit

# The slowest situations get fewer.
TRIALS, FEWER = 4000, 1000
X = np.linspace(0, 4, 100)
# As in a test of 70 fans, of which about 12 fail.
WATCHED = np.linspace(450, 9500, 70)


def decay(rng):
    y = 3 * np.exp(-0.7 * X) + 0.1 * rng.normal(size=100)
    return gj.curve_fit(lambda x, a, k: a * jnp.exp(-k * x), X, y, [1, 1])


def gamma(rng):
    return gj.fit_distribution("gamma", rng.gamma(2, size=15))


def unequal(rng):
    x = rng.normal(size=30)
    return gj.linear_fit(np.column_stack([x, x**0]), x + (0.5 + np.abs(x)) * rng.normal(size=30))


def fans(rng):
    lives = 26_000 * rng.weibull(1.06, 70)
    return gj.fit_distribution("weibull", np.minimum(lives, WATCHED), censored=lives > WATCHED)


def first_percent(params):
    return params["scale"] * (-np.log(0.99)) ** (1 / params["shape"])


def proportion(share):
    return lambda rng: gj.fit_distribution("binomial", [rng.binomial(30, share)], fixed={"n": 30})


def of_fit(fitted, name):
    under_jit = jax.jit(lambda fit: gj.conf_int(fit, names=name)[name])

    def intervals(rng):
        fit = fitted(rng)
        for method in ("auto", "profile", "wald"):
            found = gj.conf_int(fit, method=method, names=name)
            yield found.method, found[name]
        yield "", under_jit(fit)

    return intervals


def of_function(fitted, g):
    under_jit = jax.jit(lambda fit: gj.propagate(fit, g).conf_int())

    def intervals(rng):
        fit = fitted(rng)
        for method in ("auto", "profile", "delta"):
            yield (found := gj.propagate(fit, g, method=method).conf_int()).method, found
        yield "", under_jit(fit)

    return intervals


def of_draws(draw):
    """Of the first quantity."""

    def intervals(rng):
        draws = draw(rng)
        for method in ("auto", "percentile", "bca"):
            found = draws.intervals(0.95, method)
            yield found.methods[0], found.ends[0]

    return intervals


def statistic(name, sample):
    return of_draws(lambda rng: gj.bootstrap_statistic(name, sample(rng), 999))


def refits(fitted, kind):
    return of_draws(lambda rng: gj.bootstrap(fitted(rng), 999, kind=kind))


def pairs(rng):
    return rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 15)


# Each has its intervals and the truth.
LIKELIHOOD = {
    "Decay rate, 100 points": (of_fit(decay, "k"), 0.7),
    "Gamma shape, 15 values": (of_fit(gamma, "shape"), 2),
    "Normal scale, 6 values": (
        of_fit(lambda rng: gj.fit_distribution("normal", rng.normal(size=6)), "scale"),
        1,
    ),
    "Life by which 1% fail, 70 fans": (
        of_function(fans, first_percent),
        first_percent({"scale": 26_000, "shape": 1.06}),
    ),
    "A proportion of 0.07, in 30": (of_fit(proportion(0.07), "p"), 0.07),
    "A proportion of 0.09, in 30, by `propagate`": (
        of_function(proportion(0.09), lambda p: p["p"]),
        0.09,
    ),
}
BOOTSTRAP = {
    "Mean of 15 lognormal values": (
        statistic("mean", lambda rng: rng.lognormal(size=15)),
        np.exp(0.5),
    ),
    "Mean of 15 exponential values": (statistic("mean", lambda rng: rng.exponential(size=15)), 1),
    "Median of 15 lognormal values": (statistic("median", lambda rng: rng.lognormal(size=15)), 1),
    "Variance of 15 normal values": (statistic("var", lambda rng: rng.normal(size=15)), 1),
    "Correlation of 15 pairs": (statistic("correlation", pairs), 0.7),
    "Gamma shape, 15 values, cases": (refits(gamma, "cases"), 2),
    "Gamma shape, 15 values, parametric": (refits(gamma, "parametric"), 2),
    "Slope, 30 rows of unequal scatter, cases": (refits(unequal, "cases"), 1),
    "Slope, the same, wild": (refits(unequal, "wild"), 1),
    "Decay height, 100 points, cases": (refits(decay, "cases"), 3),
}


def study(table, situations, others):
    for name, (intervals, truth) in chosen(situations):
        rng = np.random.default_rng(0)
        count = FEWER if "fans" in name or "6 values" in name else TRIALS
        trials = [list(intervals(rng)) for _ in range(count)]
        ends = np.array([[np.asarray(both) for _, both in trial] for trial in trials])
        covered = np.mean((ends[..., 0] <= truth) & (truth <= ends[..., 1]), 0)
        shown = dict(zip(["Default", *others], (f"{share:.1%}" for share in covered), strict=True))
        method = collections.Counter(trial[0][0] for trial in trials).most_common(1)[0][0]
        emit(
            table,
            {"Situation": name} | shown | {"The default is mostly": method, "Trials": f"{count:,}"},
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", gj.GofjaxWarning)
    study("coverage", LIKELIHOOD, ["Profile", "Wald or delta", "Default under `jit`"])
    study("bootstrap", BOOTSTRAP, ["Percentile", "BCa"])
