"""What a regression knows of each built-in family. One that is not listed gets the defaults."""

from collections.abc import Callable
from typing import NamedTuple

from gofjax.distributions.base.family import Family
from gofjax.distributions.catalogue import FAMILIES
from gofjax.distributions.families import discrete, extremes, lifetimes, positive, real_line
from gofjax.distributions.inflated import ZeroInflated
from gofjax.distributions.wrappers import Truncated
from gofjax.engine.base.records import replace
from gofjax.regressions.families import restated


class RegressionTraits(NamedTuple):
    # The parameter that the formula gives. By default: `mean`, `mu`, `loc`, or else the first.
    main: str | None = None
    # A form of the family that has its mean as a parameter, which the formula then gives.
    by_mean: Callable[[Family], Family] | None = None
    # Whether it is an exponential family in its mean, so that closed forms serve.
    exponential: bool = False
    # The parameter that holds the dispersion, and the power of a prior weight in that parameter.
    # Without one, a weight multiplies the row's log-likelihood.
    dispersion: tuple[str, float] | None = None
    # Whether the density is 0 or infinite at the ends of the support, where no response may lie.
    open_support: bool = False
    # Whether a coefficient on the log scale is the log of a ratio of times.
    lifetime: bool = False
    # Whether the main parameter is a location of the response's logarithm.
    of_logs: bool = False
    # For an exponential family, the links that leave its cost finite and convex in the predictor.
    convex_links: tuple[str, ...] = ()


_TRAITS: dict[type, RegressionTraits] = {
    real_line.Normal: RegressionTraits(
        exponential=True, dispersion=("scale", -0.5), convex_links=("identity",)
    ),
    discrete.Poisson: RegressionTraits(exponential=True, convex_links=("log",)),
    discrete.NegativeBinomial: RegressionTraits(exponential=True),
    positive.Exponential: RegressionTraits(
        by_mean=restated.ExponentialByMean, exponential=True, lifetime=True, convex_links=("log",)
    ),
    positive.Gamma: RegressionTraits(
        by_mean=restated.GammaByMean,
        exponential=True,
        dispersion=("shape", 1.0),
        open_support=True,
        convex_links=("log",),
    ),
    lifetimes.InverseGaussian: RegressionTraits(
        exponential=True, dispersion=("shape", 1.0), open_support=True
    ),
    positive.Beta: RegressionTraits(by_mean=restated.BetaByMean, open_support=True),
    positive.LogNormal: RegressionTraits(open_support=True, lifetime=True, of_logs=True),
    positive.Weibull: RegressionTraits(main="scale", open_support=True, lifetime=True),
    lifetimes.LogLogistic: RegressionTraits(main="scale", open_support=True, lifetime=True),
    positive.Lomax: RegressionTraits(main="scale"),
    extremes.GeneralisedPareto: RegressionTraits(main="scale"),
}


def traits_of(family: Family) -> RegressionTraits:
    """A family keeps them when it is restated by its mean, and loses most when it is truncated."""
    if isinstance(family, Truncated):
        return RegressionTraits(of_logs=traits_of(family.inner).of_logs)
    if isinstance(family, restated.ByMean):
        family = family.inner
    return _TRAITS.get(type(family), RegressionTraits())


def regressed(family: Family) -> tuple[Family, str]:
    """The family for a regression, and the parameter that its formula gives."""
    if any(family.edges):
        raise ValueError(
            f"The support of the {family.name} family ends at a parameter, so it has no regression."
        )
    family, main = _with_main(family)
    return family if _broadcasts(family) else restated.RowByRow(family), main


def _with_main(family: Family) -> tuple[Family, str]:
    if isinstance(family, Truncated | ZeroInflated):
        inner, main = _with_main(family.inner)
        return replace(family, inner=inner), main
    traits = traits_of(family)
    if traits.by_mean:
        return traits.by_mean(family), "mean"
    fitted = [name for name in family.limits if name not in family.known]
    usual = next(name for name in ("mean", "mu", "loc", *fitted) if name in fitted)
    return family, traits.main or usual


def _broadcasts(family: Family) -> bool:
    if isinstance(family, restated.ByMean | ZeroInflated):
        return _broadcasts(family.inner)
    return any(type(family) is type(known) for known in FAMILIES.values())
