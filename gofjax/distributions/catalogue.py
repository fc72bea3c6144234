"""The built-in families by name, and the functions that make new ones from them."""

import math
from typing import Any

import numpy as np

from gofjax.distributions import from_scipy, wrappers
from gofjax.distributions.base.family import Family
from gofjax.distributions.base.frozen import Distribution
from gofjax.distributions.families import (
    discrete,
    extremes,
    lifetimes,
    positive,
    real_line,
    resonances,
)
from gofjax.distributions.families.bernstein import Bernstein
from gofjax.distributions.families.crystal_ball import CrystalBall
from gofjax.distributions.inflated import ZeroInflated
from gofjax.distributions.mixture import Mixture
from gofjax.engine.base.shell import holds
from gofjax.inputs.arrays import as_count

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        real_line.Normal(),
        positive.LogNormal(),
        positive.Exponential(),
        positive.Gamma(),
        positive.Weibull(),
        positive.Pareto(),
        positive.Lomax(),
        lifetimes.LogLogistic(),
        lifetimes.InverseGaussian(),
        extremes.GeneralisedPareto(),
        extremes.GeneralisedExtremeValue(),
        positive.Beta(),
        real_line.StudentT(),
        real_line.Logistic(),
        real_line.Laplace(),
        real_line.Cauchy(),
        real_line.Gumbel(),
        real_line.Uniform(),
        CrystalBall(two_sided=False),
        CrystalBall(two_sided=True),
        resonances.Voigt(),
        resonances.RelativisticBreitWigner(),
        discrete.Poisson(),
        discrete.Binomial(),
        discrete.NegativeBinomial(),
        discrete.Geometric(),
        discrete.Zipf(),
        ZeroInflated(discrete.Poisson()),
        ZeroInflated(discrete.NegativeBinomial()),
    )
}


# Far above the degree that a smooth background needs.
_HIGHEST_DEGREE = 30
_SYNONYMS: dict[Any, str] = {
    "gaussian": "normal",
    "log_logistic": "loglogistic",
    "crystalball": "crystal_ball",
}


def family(name: Any) -> Family:
    """The family with this name. A family object passes through, reading its globals afresh."""
    if from_scipy.is_scipy(name):
        name = from_scipy.match(name)[0]
    if isinstance(name, Distribution):
        name = name.family
    if isinstance(name, Family):
        return name.refreshed()
    if isinstance(name, str):
        key = name.strip().lower().replace("-", "_").replace(" ", "_").replace(".", "_")
    else:
        key = None
    key = _SYNONYMS.get(key, key)
    if key not in FAMILIES:
        known = ", ".join(FAMILIES)
        raise ValueError(f"family must be a gj.Family or one of {known}; got {name!r}.")
    return FAMILIES[key]


def frozen(given: Any) -> Distribution | None:
    """`given` as one distribution, if it has values for its parameters."""
    if from_scipy.is_scipy(given) and (values := from_scipy.match(given)[1]) is not None:
        return family(given)(*values)
    if isinstance(given, Distribution):
        return given
    return None


def distribution(name: str, given: Any) -> Distribution:
    if (law := frozen(given)) is None:
        raise TypeError(
            f"{name} must be a distribution, such as gj.families.normal(loc=0, scale=1); "
            f"got {given!r}."
        )
    return law


def truncated(inner: Any, low: float | None = None, high: float | None = None) -> Family:
    """A family restricted to low ≤ X ≤ high."""
    inner = family(inner)
    low = -math.inf if low is None else float(low)
    high = math.inf if high is None else float(high)
    if not low < high:
        raise ValueError(f"low must be below high; got {low:g} and {high:g}.")
    if inner.discrete and math.isfinite(low):
        low = float(math.ceil(low))
    first, last = inner.support(dict.fromkeys(inner.limits, np.float64("nan")))
    if holds((last < low) | (first > high)):
        raise ValueError(
            f"{inner!r} lies from {first:g} to {last:g}, so outside [{low:g}, {high:g}]."
        )
    return wrappers.Truncated(inner, low, high)


def shifted(inner: Any) -> Family:
    """A family on the positive numbers with its start moved to a new parameter, `loc`."""
    inner = family(inner)
    if not isinstance(inner, positive.Positive):
        raise ValueError(f"Only a continuous family from 0 up can be shifted, not {inner!r}.")
    return wrappers.Shifted(inner)


def bernstein(degree: int, low: float, high: float) -> Family:
    """Any polynomial density from `low` to `high` whose Bernstein coefficients are not negative.

    Its parameters `share_1`, ... are each from 0 to 1, and start at a flat density.
    """
    if as_count("degree", degree) > _HIGHEST_DEGREE:
        raise ValueError(f"degree is {degree}, and the most is {_HIGHEST_DEGREE}.")
    if not -math.inf < float(low) < float(high) < math.inf:
        raise ValueError(f"low must be below high, and both finite; got {low:g} and {high:g}.")
    return Bernstein(int(degree), float(low), float(high))


def mixture(*components: Any) -> Family:
    """A mixture. Its parameters are `weight_1`, ... and each component's, as `loc_1`, `loc_2`."""
    families = tuple(map(family, components))
    if len(families) < 2 or len({one.discrete for one in families}) > 1:
        raise ValueError("A mixture needs two or more families, all continuous or all discrete.")
    return Mixture(families)


def zero_inflated(inner: Any) -> Family:
    """A family of counts with extra zeros, whose share is a new parameter, `zero`."""
    inner = family(inner)
    if not inner.discrete or inner.edges[0] or "zero" in inner.limits:
        raise ValueError(f"Extra zeros are for a family of counts that has none, not {inner!r}.")
    return ZeroInflated(inner)
