"""The likelihoods that the suite crosses with every form and analysis. Add one line to `CASES`."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import stats
from scipy.special import ndtr

import gofjax as gj


@dataclasses.dataclass(frozen=True)
class Case:
    """`build(x, y, unit)` gives a likelihood and its data, or else a function that fits them.

    `x` and `y` have an entry for each row. The first of `truth` is the parameter that is tested,
    and those in `scaled` are in the data's `unit`, or for a rate its inverse.
    `has` lists what forms and analyses may need:

    law: a true likelihood. draws: a sampler. expected: expected data. cells, cdf, moments,
    residuals, linear, regression, constraints, samples: those.
    binned: counts in cells of its own. cases: observations to
    resample. order: rows in no order. rows: independent rows. frequencies: `build` takes `weights`.
    single: it cannot be a term of a sum. whole: `build` gives a function.
    """

    build: Callable
    x: np.ndarray
    y: np.ndarray
    truth: dict
    has: str
    scaled: str = ""


@gj.record
class Detections(gj.Likelihood):
    """A user's own subclass: how many of 12 trials succeed at each dose."""

    dose: jax.Array

    def chance(self, params):
        return jax.nn.sigmoid(params["slope"] * self.dose - params["offset"])

    def log_prob(self, params, data):
        return stats.binom.logpmf(data, 12, self.chance(params))

    def sample(self, key, params):
        return (jax.random.uniform(key, (12, len(self.dose))) < self.chance(params)).sum(0)

    def cells(self, params, data):
        expected = 12 * self.chance(params)
        both = (jnp.stack([hits, 12 - hits], 1) for hits in (data, expected))
        return gj.Cells.of_counts(*both, fixed_total=True)


def decay(x, a, k):
    return a * jnp.exp(-k * x)


def curve(sigma):
    return lambda x, y, u: (gj.curve(decay, x, sigma(u)), y * u)


def line(x, y, u):
    return lambda **options: gj.linear_fit(np.column_stack([x, x**0]), y * u, **options)


def counts(x, y, u, **options):
    return gj.counts(lambda a, k: decay(x, a, k), **options), y


def constrained(x, y, u):
    return counts(x, y, u)[0] + gj.constraint({"k": (0.7, 0.1)}), y


def weighted_counts(x, y, u):
    return gj.counts(lambda a, k: decay(x, a * u, k), variances=3 * y * u**2), y * u


def shares(x, y, u):
    return gj.counts(lambda k: decay(x, 1, k), sampling="multinomial", size=200), y


def histogram(x, y, u):
    return gj.histogram("exponential", x * u, 400), y


def sample(x, y, u, **weights):
    return gj.sample("normal", len(x), **weights), y * u


def discrete(x, y, u, **weights):
    return gj.sample("poisson", len(x), **weights), y


def censored(x, y, u, **weights):
    return gj.sample("exponential", censored=x > 2.2, **weights), y * u


def events(x, y, u, **weights):
    return gj.sample("normal", event_weights=0.5 + x, **weights), y * u


def extended(x, y, u):
    return gj.extended({"n": "exponential"}), y * u


def sufficient(x, y, u):
    means = {"mean": y.mean() * u, "variance": y.var() * u**2}
    return lambda **options: gj.fit_sufficient("normal", len(x), **means, **options)


def gumbel(p, y, scale):
    z = (y - p["loc"]) / scale
    return -z - jnp.exp(-z) - jnp.log(scale)


def density(x, y, u):
    def draw(key, p):
        return p["loc"] + u * jax.random.gumbel(key, (len(x),))

    return gj.custom(lambda p, y: gumbel(p, y, u), sample=draw), y * u


def total(x, y, u):
    return gj.custom(lambda p, y: gumbel(p, y, u).sum()), y * u


def regression(family, censors=False, **options):
    def build(x, y, u, **weights):
        flags = {"censored": x > 2.2} if censors else {}
        table = {"x": x / u, "n": np.full(len(x), 12)}
        counts = {"frequencies": weights.get("weights")}
        return gj.covariates("x", table, family, **options, **flags, **counts), y

    return build


def templates(x, y, u):
    return gj.templates({"s": np.round(90 * np.exp(-x)), "b": np.round(10 + 10 * x)}), y


def two_variables(x, y, u):
    return gj.extended({"n": {"x": "normal", "y": "exponential"}}), {"x": x, "y": y * u}


def subclass(x, y, u):
    return Detections(x), y


rng = np.random.default_rng(11)
X, EDGES = rng.uniform(0, 3, 48), np.linspace(0, 6, 13)
COV = 0.01 * 0.4 ** np.abs(np.subtract.outer(range(48), range(48)))
DECAY = 2 * np.exp(-0.7 * X)
Y, NORMAL = DECAY + rng.normal(0, 0.1, 48), rng.normal(5, 1, 48)
FEW, MANY = 1.0 * rng.poisson(DECAY / 2), 1.0 * rng.poisson(100 * DECAY)
BINNED = 1.0 * np.histogram(-2 * np.log(ndtr(rng.normal(0, 1, 400))), EDGES)[0]
GUMBEL, WAITS = rng.gumbel(5, 1, 48), 2 * rng.weibull(1, 48)
WHOLE, HITS = 1.0 * rng.poisson(4, 48), 1.0 * rng.binomial(12, 1 / (1 + np.exp(1 - X)))
WIDE, EVENTS = rng.uniform(0, 3, 400), rng.normal(5, 1, 400)
WIDE[200:] = WIDE[:200]  # a term's say in a sum goes by its own Σw² / Σw, so the halves share one

AK, LOC, RATE = {"a": 2.0, "k": 0.7}, {"loc": 5.0, "scale": 1.0}, {"rate": 0.5}
LINE = {"p[0]": 1.0, "p[1]": 1.0}
SLOPE = {"x": 1.0, "Intercept": -1.0}
LAW = "law draws expected"
ROWS = "order rows cases"
CURVE, COUNTS = f"{LAW} {ROWS} residuals", f"{LAW} {ROWS} cells"
SAMPLE = f"{COUNTS} frequencies moments"

CASES = {
    "curve": Case(curve(lambda u: 0.1 * u), X, Y, AK, f"{CURVE} cells", "a"),
    "unknown sigma": Case(curve(lambda u: None), X, Y, AK, f"{CURVE} single", "a"),
    "correlated": Case(curve(lambda u: COV * u**2), X, Y, AK, f"{LAW} cells residuals", "a"),
    "linear": Case(line, X, 1 + X + Y - DECAY, LINE, f"{CURVE} linear single whole", "p[0] p[1]"),
    "few counts": Case(counts, X, FEW, {"a": 1.0, "k": 0.7}, f"{COUNTS} binned"),
    "constrained": Case(
        constrained, X, MANY, {"a": 200.0, "k": 0.7}, f"{LAW} order cases cells constraints"
    ),
    "templates": Case(
        templates, X, MANY, {"s": 3300.0, "b": 700.0}, f"{LAW} order cases cells samples"
    ),
    "multinomial": Case(shares, X, MANY, {"k": 0.7}, f"{LAW} order cases cells binned"),
    "histogram": Case(histogram, EDGES, BINNED, RATE, f"{LAW} cases cells binned moments", "rate"),
    "weighted counts": Case(weighted_counts, X, MANY, {"a": 200.0, "k": 0.7}, "rows cases cells"),
    "sample": Case(sample, X, NORMAL, LOC, f"{SAMPLE} cdf", "loc scale"),
    "discrete": Case(discrete, X, WHOLE, {"rate": 4.0}, f"{SAMPLE} cdf steps"),
    "censored": Case(
        censored, X, WAITS, RATE, f"law draws {ROWS} frequencies cdf steps censoring", "rate"
    ),
    "weighted events": Case(
        events, WIDE, EVENTS, LOC, f"{ROWS} cells frequencies moments", "loc scale"
    ),
    "extended": Case(extended, X, WAITS, {"n": 45.0} | RATE, f"{LAW} order cases cells", "rate"),
    "two variables": Case(
        two_variables,
        X,
        WAITS,
        {"n": 45.0, "loc": 1.5, "scale": 0.9} | RATE,
        "law draws order cases cells",
        "rate",
    ),
    "sufficient": Case(sufficient, X, NORMAL, LOC, "law expected order whole", "loc scale"),
    "density": Case(density, X, GUMBEL, {"loc": 5.0}, f"law draws {ROWS}", "loc"),
    "summed density": Case(total, X, GUMBEL, {"loc": 5.0}, "law order", "loc"),
    "logistic": Case(
        regression("binomial", trials="n"), X, HITS, SLOPE, f"{COUNTS} frequencies regression", "x"
    ),
    "quasi": Case(
        regression("quasipoisson"),
        X,
        FEW,
        {"x": -0.7, "Intercept": 0.1},
        f"{ROWS} frequencies regression single",
        "x",
    ),
    "lifetimes": Case(
        regression("weibull", True),
        X,
        WAITS * np.exp(X - 1),
        SLOPE | {"shape": 1.0},
        f"law draws {ROWS} frequencies regression censoring",
        "x",
    ),
    "subclass": Case(
        subclass, X, HITS, {"slope": 1.0, "offset": 1.0}, f"law draws {ROWS} cells binned"
    ),
}
