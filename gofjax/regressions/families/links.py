"""Links between a family's parameter and a linear predictor."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from gofjax.distributions.families.real_line import Cauchy, Gumbel, Logistic, Normal
from gofjax.engine.base.records import Array
from gofjax.engine.graph.vector_math import log
from gofjax.numerics.elementary import complement
from gofjax.numerics.special import Tails

Range = tuple[float | None, float | None]


class Link(NamedTuple):
    """`tails` gives log p and log(1 - p), each in full precision, for a link to a probability."""

    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    tails: Callable[[Array], Tails] | None = None


def _of_cdf(law: Cauchy | Gumbel | Logistic | Normal, mirrored: bool = False) -> Link:
    @jax.jit
    def tails(eta: Array) -> Tails:
        if mirrored:
            return law.standard_tails(-eta, {})[::-1]
        return law.standard_tails(eta, {})

    def forward(p: Array) -> Array:
        if mirrored:
            return -law.standard_inverse(1 - p, p, {})
        return law.standard_inverse(p, 1 - p, {})

    return Link(forward, lambda eta: jnp.exp(tails(eta)[0]), tails)


def _from_log(log_p: Array) -> Tails:
    log_p = jnp.where(log_p > 0, jnp.nan, log_p)
    return log_p, complement(log_p)


def _root(eta: Array) -> Array:
    return jnp.where(eta >= 0, eta, jnp.nan)


LINKS = {
    "identity": Link(lambda p: p, lambda eta: eta, lambda eta: _from_log(log(eta))),
    "log": Link(log, jnp.exp, _from_log),
    "inverse": Link(jnp.reciprocal, jnp.reciprocal),
    "inverse_squared": Link(lambda p: p**-2, lambda eta: eta**-0.5),
    "sqrt": Link(jnp.sqrt, lambda eta: _root(eta) ** 2),
    "logit": _of_cdf(Logistic()),
    "probit": _of_cdf(Normal()),
    "cloglog": _of_cdf(Gumbel(), mirrored=True),
    "loglog": _of_cdf(Gumbel()),
    "cauchit": _of_cdf(Cauchy()),
}
_OF_SHARES = ("logit", "probit", "cloglog", "loglog", "cauchit")


def links_for(limits: Range) -> list[str]:
    """Those that a parameter with these limits may have. The first is the default."""
    low, high = limits
    if low == 0 and high == 1:
        return [*_OF_SHARES, "log", "identity"]
    others = ["inverse", "inverse_squared", "sqrt"]
    if low is not None and low >= 0:
        return ["log", "identity", *others]
    return ["identity", "log", *others]
