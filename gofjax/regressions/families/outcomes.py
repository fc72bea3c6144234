"""How a response is distributed, given each row's inputs.

The inputs are a dict: a linear predictor for each parameter that has a formula, and otherwise the
parameter itself. Prior weights that divide a dispersion are among them.
"""

import jax
import jax.numpy as jnp

from gofjax.distributions.base.family import Family, Params
from gofjax.distributions.families import discrete
from gofjax.engine.base.records import Array, Number, PyTree, record, static
from gofjax.engine.graph.vector_math import log
from gofjax.likelihoods.samples.censored import interval_log_prob
from gofjax.numerics import random
from gofjax.numerics.counting import half_deviance
from gofjax.regressions.families.links import LINKS, Link
from gofjax.regressions.families.traits import traits_of
from gofjax.regressions.families.weights import unweighted, with_precision

# Steps towards the predictor that suits one row best, for its deviance.
_CLIMBS = 50


@record
class Outcome:
    family: Family
    # Each parameter that has a formula, with its link. The first is the main one.
    links: tuple[tuple[str, str], ...] = static()

    # Whether the cost's second derivative in the main predictor is the same for any data.
    canonical = False
    # Whether it is convex in that predictor, whose optimum depends on no other parameter.
    one_optimum = False

    @property
    def main(self) -> str:
        return self.links[0][0]

    @property
    def link(self) -> Link:
        return LINKS[self.links[0][1]]

    @property
    def of_logs(self) -> bool:
        """Whether the main parameter is a location of the response's logarithm."""
        return traits_of(self.family).of_logs

    @property
    def fitted(self) -> list[str]:
        """The parameters that are fitted, those with formulas first."""
        linked = dict(self.links)
        return [*linked, *(k for k in self.family.limits if k not in (*linked, *self.family.known))]

    def params(self, inputs: Params) -> Params:
        """A link may lead outside a parameter's limits, where there is no distribution."""
        found = dict(inputs)
        for name, link in self.links:
            value = LINKS[link].inverse(inputs[name])
            low, high = self.family.limits[name]
            if low is not None and not (low == 0 and link in ("log", "logit")):
                value = jnp.where(value >= low, value, jnp.nan)
            if high is not None and link != "logit":
                value = jnp.where(value <= high, value, jnp.nan)
            found[name] = value
        return with_precision(self.family, found)

    def log_prob(self, inputs: Params, values: PyTree) -> Array:
        return self.family.masked_density(values, self.params(inputs))

    def costs(self, inputs: Params, values: PyTree) -> Array:
        return -self.log_prob(inputs, values)

    def draw(self, key: Array, inputs: Params) -> Array:
        eta = inputs[self.main]
        return self.family.draw(key, self.params(inputs), eta.shape).astype(eta.dtype)

    def moments(self, inputs: Params) -> list[Array]:
        """Mean, variance, skewness and excess kurtosis; NaN where one does not exist."""
        p = self.params(inputs)
        eta = inputs[self.main]
        limit = self.family.moment_limit(p)
        found = self.family.shape_moments(p)
        return [
            jnp.where(limit > order, value, jnp.nan).astype(eta.dtype) + jnp.zeros_like(eta)
            for order, value in enumerate(found, 1)
        ]

    def trials(self, inputs: Params) -> Number:
        if self.family.has_trials:
            return inputs[self.family.known[0]]
        return 1.0

    def points(self, values: PyTree) -> Array:
        """A value that stands for each row."""
        return values

    def sides(self, inputs: Params, values: PyTree) -> Array:
        """1 for a row whose response is the most that it can be, -1 the least, or else 0."""
        if not self.family.discrete:
            return jnp.zeros_like(values)
        low, high = self.family.support(inputs)
        return (values == high).astype(values.dtype) - (values == low)

    def tails_about(self, inputs: Params, values: PyTree) -> tuple[PyTree, PyTree]:
        """The log tails at the least and at the most that each row's response may be."""
        p = self.params(inputs)
        tails = self.family.masked_tails
        top = tails(values, p)
        return tails(self.family.before(values), p) if self.family.discrete else top, top

    def seen(self, inputs: Params, values: PyTree) -> Array:
        """Roughly the main parameter that each row suggests by itself."""
        x = self.points(values)
        if self.family.has_trials:
            return (x + 0.5) / (self.trials(inputs) + 1)
        if self.of_logs:
            return log(x)
        return x + 0.5 * self.family.discrete

    def dispersion(self, inputs: Params) -> Number:
        """The factor that R leaves out of Pearson and deviance residuals."""
        return 1.0

    def deviances(self, inputs: Params, values: PyTree) -> Array:
        """Twice the rise in each row's log-probability, were it to have a predictor of its own."""

        def height(eta: Array) -> Array:
            return self.log_prob(inputs | {self.main: eta}, values)

        def climb(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            eta, best, step = state
            slope = jax.jvp(height, (eta,), (jnp.ones_like(eta),))[1]
            tried = height(moved := eta + step * jnp.sign(slope))
            better = tried > best
            step *= jnp.where(better, 1.5, 0.3)
            return jnp.where(better, moved, eta), jnp.where(better, tried, best), step

        eta = inputs[self.main]
        gaps = jnp.abs(self.link.forward(self.seen(inputs, values)) - eta)
        start = (eta, height(eta), jnp.where((gaps > 0) & (gaps < jnp.inf), gaps, 1))
        return 2 * (jax.lax.fori_loop(0, _CLIMBS, climb, start)[1] - start[1])


@record
class CensoredOutcome(Outcome):
    """The values are (low, high), and equal for a response that is known exactly."""

    right_only: bool = static()

    def log_prob(self, inputs: Params, values: tuple[Array, Array]) -> Array:
        return interval_log_prob(self.family, self.params(inputs), values, self.right_only)

    def points(self, values: tuple[Array, Array]) -> Array:
        low, high = values
        return jnp.where(high == jnp.inf, low, jnp.where(low == -jnp.inf, high, (low + high) / 2))

    def sides(self, inputs: Params, values: tuple[Array, Array]) -> Array:
        low, high = values
        exact = super().sides(inputs, low) * (low == high)
        return exact + (high == jnp.inf) - (low == -jnp.inf)

    def tails_about(self, inputs: Params, values: tuple[Array, Array]) -> tuple[PyTree, PyTree]:
        p = self.params(inputs)
        tails = self.family.masked_tails
        return tails(self.family.before(values[0]), p), tails(values[1], p)


@record
class ExponentialOutcome(Outcome):
    """One of the exponential families of a classical generalised linear model.

    Its main parameter is the mean, and its estimate is independent of any other's.
    """

    @property
    def canonical(self) -> bool:  # type: ignore[override]
        return self.links == (("rate", "log"),)

    @property
    def one_optimum(self) -> bool:  # type: ignore[override]
        return len(self.links) == 1 and self.links[0][1] in traits_of(self.family).convex_links

    def weights(self, inputs: Params) -> Array:
        """Each row's expected information about its main predictor."""
        eta = inputs[self.main]
        if self.canonical:
            return jnp.exp(eta)
        slope = jax.jvp(self.link.inverse, (eta,), (jnp.ones_like(eta),))[1]
        variance = self.moments(inputs)[1]
        return jnp.where(variance > 0, slope**2 / variance, 0)

    def costs(self, inputs: Params, values: Array) -> Array:
        if isinstance(self.family, discrete.Poisson):
            return half_deviance(values, self.params(inputs)["rate"])
        return super().costs(inputs, values)

    def dispersion(self, inputs: Params) -> Number:
        dispersion = traits_of(self.family).dispersion
        if dispersion is None:
            return 1.0
        name, power = dispersion
        return self.params(unweighted(inputs))[name] ** round(-1 / power)

    def deviances(self, inputs: Params, values: Array) -> Array:
        p = self.params(inputs)
        density = self.family.density
        return 2 * jnp.maximum(density(values, p | {self.main: values}) - density(values, p), 0)


@record
class BinomialOutcome(ExponentialOutcome):
    """Its probabilities come straight from the link, since 1 - p would lose its digits."""

    # Whether every row is one trial.
    single: bool = static()

    @property
    def canonical(self) -> bool:  # type: ignore[override]
        return self.links[0][1] == "logit"

    @property
    def one_optimum(self) -> bool:  # type: ignore[override]
        """For a link whose density is log-concave (Pratt 1981)."""
        return self.links[0][1] in ("logit", "probit", "cloglog", "loglog")

    def chances(self, inputs: Params) -> tuple[Array, Array]:
        """The logs of the chances of a success and of a failure."""
        assert self.link.tails is not None
        return self.link.tails(inputs[self.main])

    def costs(self, inputs: Params, values: Array) -> Array:
        hit, miss = self.chances(inputs)
        if self.single:
            return -(
                jnp.where(values > 0, values * hit, 0)
                + jnp.where(values < 1, (1 - values) * miss, 0)
            )
        n = inputs["n"]
        return half_deviance(values, n * jnp.exp(hit)) + half_deviance(
            n - values, n * jnp.exp(miss)
        )

    def log_prob(self, inputs: Params, values: Array) -> Array:
        if self.single:
            return -self.costs(inputs, values)
        own = {"n": inputs["n"], "p": values / inputs["n"]}
        return self.family.density(values, own) - self.costs(inputs, values)

    def draw(self, key: Array, inputs: Params) -> Array:
        if not self.single:
            return super().draw(key, inputs)
        p = self.params(inputs)["p"]
        return (random.uniform(key, p.shape) < p).astype(p.dtype)

    def moments(self, inputs: Params) -> list[Array]:
        p, q = map(jnp.exp, self.chances(inputs))
        variance = inputs["n"] * p * q
        return [inputs["n"] * p, variance, (q - p) / variance**0.5, (1 - 6 * p * q) / variance]

    def weights(self, inputs: Params) -> Array:
        eta = inputs[self.main]
        assert self.link.tails is not None
        hit, miss = jax.jvp(self.link.tails, (eta,), (jnp.ones_like(eta),))[1]
        return -inputs["n"] * hit * miss

    def deviances(self, inputs: Params, values: Array) -> Array:
        return 2 * self.costs(inputs, values)


def uncensored(family: Family, links: tuple[tuple[str, str], ...], single: bool) -> Outcome:
    """`single` says that a family with trials has one in each row."""
    if isinstance(family, discrete.Binomial):
        return BinomialOutcome(family, links, single)
    return (ExponentialOutcome if traits_of(family).exponential else Outcome)(family, links)
