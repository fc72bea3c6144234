"""`scipy.stats` distributions as families of this package."""

import math
from collections.abc import Callable
from typing import Any

# For each of scipy's names: the family, and its parameters from scipy's shapes, loc and scale.
_MATCHES: dict[str, tuple[str, Callable[..., tuple[float, ...]]]] = {
    "norm": ("normal", lambda loc, scale: (loc, scale)),
    "lognorm": ("lognormal", lambda s, loc, scale: (math.log(scale), s)),
    "expon": ("exponential", lambda loc, scale: (1 / scale,)),
    "gamma": ("gamma", lambda a, loc, scale: (a, scale)),
    "weibull_min": ("weibull", lambda c, loc, scale: (c, scale)),
    "pareto": ("pareto", lambda b, loc, scale: (b, scale)),
    "lomax": ("lomax", lambda c, loc, scale: (c, scale)),
    "beta": ("beta", lambda a, b, loc, scale: (a, b)),
    "t": ("student_t", lambda df, loc, scale: (df, loc, scale)),
    "logistic": ("logistic", lambda loc, scale: (loc, scale)),
    "laplace": ("laplace", lambda loc, scale: (loc, scale)),
    "cauchy": ("cauchy", lambda loc, scale: (loc, scale)),
    "gumbel_r": ("gumbel", lambda loc, scale: (loc, scale)),
    "uniform": ("uniform", lambda loc, scale: (loc, loc + scale)),
    "genextreme": ("gev", lambda c, loc, scale: (loc, scale, -c)),  # scipy's sign is the other
    "genpareto": ("gpd", lambda c, loc, scale: (scale, c)),
    "fisk": ("loglogistic", lambda c, loc, scale: (c, scale)),
    "invgauss": ("inverse_gaussian", lambda mu, loc, scale: (mu * scale, scale)),
    "zipf": ("zipf", lambda a, loc, scale: (a,)),
    "poisson": ("poisson", lambda mu, loc, scale: (mu,)),
    "binom": ("binomial", lambda n, p, loc, scale: (n, p)),
    "nbinom": ("negative_binomial", lambda n, p, loc, scale: (n * (1 - p) / p, 1 / n)),
    "geom": ("geometric", lambda p, loc, scale: (p,)),
}
_HAVE_LOC = ("norm", "t", "logistic", "laplace", "cauchy", "gumbel_r", "uniform", "genextreme")


def is_scipy(given: Any) -> bool:
    return type(given).__module__.startswith("scipy.stats")


def match(given: Any) -> tuple[str, tuple[float, ...] | None]:
    """The family's name, and for a frozen distribution its parameters in order."""
    law = getattr(given, "dist", given)
    name = getattr(law, "name", type(law).__name__)
    if name not in _MATCHES:
        raise ValueError(
            f"scipy.stats.{name} has no matching family; {', '.join(_MATCHES)} do. Define one with "
            "gj.custom_family."
        )
    family, convert = _MATCHES[name]
    if law is given:
        return family, None
    order = [*(law.shapes or "").replace(",", " ").split(), "loc", "scale"]
    values = {"loc": 0.0, "scale": 1.0} | dict(zip(order, given.args, strict=False)) | given.kwds
    if (values["loc"] != 0 and name not in _HAVE_LOC) or (name == "beta" and values["scale"] != 1):
        raise ValueError(
            f"The {family} family cannot be moved or stretched as this scipy.stats.{name} is. "
            "See gj.shifted."
        )
    return family, convert(**values)
