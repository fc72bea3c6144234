"""The ways in which a regression is commonly wrong, each measured by a score at the fit.

The link and the curves have the root of a χ² on 2 degrees of freedom. Every other has a sign, and
in a large sample a variance of 1 or less.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.distributions.base.family import Params, log_difference
from gofjax.engine.base.arrays import epsilon, xp
from gofjax.engine.base.records import Array, record, static
from gofjax.engine.base.shell import inspects
from gofjax.engine.compilation import compiled
from gofjax.model.model import Point
from gofjax.model.observations import weigh
from gofjax.model.problem import Problem
from gofjax.numerics import tolerances
from gofjax.numerics.counting import LOG_2PI
from gofjax.numerics.linalg import solve_definite
from gofjax.numerics.products import weighted_products
from gofjax.regressions.families.outcomes import BinomialOutcome, CensoredOutcome
from gofjax.regressions.generalised.model import RegressionModel
from gofjax.regressions.generalised.residuals import deviate, free_columns, working_weights

# What it means for each score to be low, and to be high.
SIGNED = {
    "dispersion": ("underdispersion", "overdispersion"),
    "zeros": ("too few zeros", "extra zeros"),
    "spread": ("scatter that changes with the mean",) * 2,
    "skew": ("a longer lower tail", "a longer upper tail"),
    "tails": ("lighter tails", "heavier tails"),
}
# No covariate counts as more than so many standard deviations out, and no residual as the second.
_FARTHEST = 3.0
_WILDEST = 5.0
# A spread within so many roundings of the values is none.
_ROUNDINGS = 10


class Scores(NamedTuple):
    """`bends` has the link's and then each covariate's, with the `df` that each has."""

    bends: Array
    df: Array
    signed: Array


@record
class Departures:
    # For each covariate that may be curved: the square and the cube of its standardised values.
    powers: Array
    curved: tuple[str, ...] = static()
    link: bool = static()
    signed: tuple[str, ...] = static()

    @staticmethod
    def of(at: Point[RegressionModel]) -> "Departures":
        model = at.model
        design = at.model.designs[0]
        levels = _levels(design.columns) or [3] * len(design.names)
        places = [i for i, count in enumerate(levels) if count > 2]
        counts = weigh(np.ones(model.size, design.columns.dtype), at.observed.count)
        powers = _powers_of_each(design.columns[np.array(places, int)], counts)
        names = {i: term.name for term in design.terms.terms for i in term.columns}
        varying = sum(count > 1 for count in levels)
        link = design.offset is not None or varying > 1
        signed = _signed(at, varying > 0 or design.offset is not None)
        return Departures(powers, tuple(names[i] for i in places), link, signed)

    def __call__(self, problem: Problem, theta: Array) -> Scores:
        at = problem.sole(RegressionModel, theta)
        inputs = at.model.inputs_at(at)
        factor = at.observed.factor
        slopes = at.model.slopes(inputs, at.values)
        eta = inputs[at.model.outcome.main]
        weights = weigh(working_weights(at, inputs), factor)
        counts = weigh(jnp.ones_like(eta), factor)
        found: dict[str, Array] = {}
        if "zeros" in self.signed:
            found |= _of_counts(at, inputs, counts)
        elif "skew" in self.signed:
            found |= _of_normal_scores(at, inputs, counts)
        if "spread" in self.signed:
            names = at.model.outcome.fitted
            own = slopes[names.index("scale" if "scale" in names[1:] else names[1])]
            trend = weigh(own * _standardised(eta, counts), None if factor is None else factor != 0)
            found["spread"] = _over_root(counts @ trend, counts @ trend**2)
        signed = jnp.array([found[name] for name in self.signed], eta.dtype)
        return Scores(
            *self._bends(free_columns(at), eta, weigh(slopes[0], factor), weights), signed
        )

    def _bends(
        self, columns: Array, eta: Array, slopes: Array, weights: Array
    ) -> tuple[Array, Array]:
        """Score tests for adding each pair of powers to the columns."""
        fixed = self.powers.reshape(-1, eta.shape[0])
        size = columns.shape[0]
        products = weighted_products(jnp.concatenate([columns, fixed]), columns, weights)
        matrix = products[:size]
        crossed = products[size:].reshape(len(self.curved), 2, size)
        own = (self.powers[:, :, None] * self.powers[:, None]) @ weights
        scores = self.powers @ slopes
        if self.link:
            powers = _powers(eta, weights)
            parts = ((powers * weights) @ columns.T, (powers * weights) @ powers.T, powers @ slopes)
            crossed, own, scores = (
                jnp.concatenate([new[None], old])
                for new, old in zip(parts, (crossed, own, scores), strict=True)
            )
        left = own
        rounding = epsilon(eta)
        if size and len(own):
            unit = jnp.where(jnp.diag(matrix) > 0, jnp.diag(matrix) ** -0.5, 0)
            matrix = matrix * unit * unit[:, None] + rounding**tolerances.NEGLIGIBLE * jnp.eye(
                size, dtype=eta.dtype
            )
            solved = solve_definite(matrix, (crossed * unit).reshape(-1, size).T)[0]
            taken = solved.T.reshape(crossed.shape) * unit
            scores -= jnp.sum(taken * (columns @ slopes), -1)
            left = own - jnp.sum(taken[:, :, None] * crossed[:, None], -1)
        first = left[:, 0, 0] > rounding**tolerances.NEAR * own[:, 0, 0]
        share = jnp.where(first, left[:, 0, 1] / left[:, 0, 0], 0)
        rest = left[:, 1, 1] - share * left[:, 0, 1]
        second = rest > rounding**tolerances.NEAR * own[:, 1, 1]
        chi2 = jnp.where(first, scores[:, 0] ** 2 / left[:, 0, 0], 0)
        chi2 += jnp.where(second, (scores[:, 1] - share * scores[:, 0]) ** 2 / rest, 0)
        return jnp.sqrt(chi2), 1 * first + second


@inspects(otherwise=None)
def _levels(columns: Array) -> list[int]:
    """Whether each column has 1, 2 or more values."""
    low = columns.min(1, keepdims=True)
    high = columns.max(1, keepdims=True)
    return (1 + (low < high)[:, 0] + ((columns > low) & (columns < high)).any(1)).tolist()


def _signed(at: Point[RegressionModel], varies: bool) -> tuple[str, ...]:
    model = at.model
    outcome = at.model.outcome
    free = [(at.space.sources[own] >= 0).any() for own in model.entries(at)[1:]]
    if model.quasi or (isinstance(outcome, BinomialOutcome) and outcome.single):
        return ()
    if model.discrete and not isinstance(outcome, CensoredOutcome):
        return ("dispersion", "zeros") + (("spread",) if varies and any(free) else ())
    if any(free):
        return (("spread",) if varies else ()) + ("skew", "tails")
    return ("dispersion", "skew", "tails")


def _standardised(x: Array, weights: Array) -> Array:
    """In standard deviations, drawn in so that one far value cannot decide a test."""
    gaps = x - weights @ x / weights.sum()
    variance = weights @ gaps**2 / weights.sum()
    varies = variance > (_ROUNDINGS * epsilon(x)) ** 2 * (weights @ x**2) / weights.sum()
    z = gaps * jnp.where(varies, variance**-0.5, 0)
    return z * jax.lax.rsqrt(1 + (z / _FARTHEST) ** 2)


def _powers(x: Array, weights: Array) -> Array:
    v = _standardised(x, weights)
    return jnp.stack([v**2, v**3])


@compiled
def _powers_of_each(columns: Array, weights: Array) -> Array:
    return jax.vmap(_powers, (0, None))(columns, weights)


def _of_counts(at: Point[RegressionModel], inputs: Params, counts: Array) -> dict[str, Array]:
    """The squared residual less its part in the mean, which a row that expects next to nothing
    cannot swell; and the number of zeros.
    """
    outcome = at.model.outcome
    y = at.values
    mean, variance, skewness, kurtosis = outcome.moments(inputs)
    usable = (variance > 0) & jnp.isfinite(kurtosis) & (counts > 0)
    variance = jnp.where(usable, variance, 0)
    unit = jnp.where(usable, 1 / (variance + counts @ variance / counts.sum()), 0)
    excess = (y - mean) ** 2 - variance - skewness * jnp.sqrt(variance) * (y - mean)
    spread = (unit * variance) ** 2 * (kurtosis + 2 - skewness**2)
    dispersion = _over_root(
        *(counts @ jnp.where(usable, own, 0) for own in (unit * excess, spread))
    )
    chance = jnp.exp(outcome.log_prob(inputs, jnp.zeros_like(y)))
    zeros = _over_root(counts @ ((y == 0) - chance), 1 + counts @ (chance * (1 - chance)))
    return {"dispersion": dispersion, "zeros": zeros}


def _of_normal_scores(
    at: Point[RegressionModel], inputs: Params, counts: Array
) -> dict[str, Array]:
    """Hermite's polynomials of the quantile residuals, averaged over what a censored one may be."""
    foot, top = at.model.outcome.tails_about(inputs, at.values)
    low = deviate(foot)
    terms = _hermite(jnp.clip(low, -_WILDEST, _WILDEST))[2:]
    if foot is not top:
        mass = jnp.where(foot[0] < top[0], jnp.exp(log_difference(foot, top)), 0)
        ends = [
            [own * jnp.exp(-(z**2 + LOG_2PI) / 2) for own in _hermite(z)[1:4]]
            for z in (low, deviate(top))
        ]
        wide = mass > epsilon(mass) ** tolerances.NEAR
        terms = [
            jnp.where(wide, (a - b) / mass, own) for a, b, own in zip(*ends, terms, strict=True)
        ]
    return {
        name: counts @ own / jnp.sqrt(math.factorial(order) * counts.sum())
        for order, (name, own) in enumerate(
            zip(("dispersion", "skew", "tails"), terms, strict=True), 2
        )
    }


def _hermite(z: Array) -> list[Array]:
    return [xp.ones_like(z), z, z**2 - 1, z * (z**2 - 3), z**2 * (z**2 - 6) + 3]


def _over_root(total: Array, variance: Array) -> Array:
    return jnp.where(variance > 0, total / jnp.sqrt(variance), 0)
