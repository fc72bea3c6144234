"""Families that users define by a log-density."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.distributions.base import quadrature
from gofjax.distributions.base.family import ANY, Family, Limits, Params, Settle
from gofjax.distributions.base.numerical import from_line, is_open
from gofjax.engine.base.arrays import widest_float
from gofjax.engine.base.records import Array, Number, record, replace, static
from gofjax.engine.base.shell import check
from gofjax.engine.compilation import compiled
from gofjax.engine.snapshots.program import Program, trace
from gofjax.inputs.arrays import as_floats, join
from gofjax.inputs.signatures import Arguments
from gofjax.numerics import weighted
from gofjax.numerics.elementary import both_tails
from gofjax.numerics.special import Tails

# A user's density must integrate to 1 within this. Its tails are probed as far out as the second.
_MASS_TOLERANCE = 1e-3
_FAR_OUT = 1e15

End = float | str


@record
class CustomFamily(Family):
    """The user's functions are traced for one value, and so serve samples of any size."""

    log_density: Program
    distribution: Program | None
    start: Params
    title: str = static()
    bounds: tuple[tuple[str, tuple[float | None, float | None]], ...] = static()
    ends: tuple[End, End] = static()
    lattice: bool = static()
    normalize: bool = static()

    @property
    def name(self) -> str:
        return self.title

    @property
    def limits(self) -> Limits:
        return dict(self.bounds)

    @property
    def discrete(self) -> bool:
        return self.lattice

    @property
    def edges(self) -> tuple[str | None, str | None]:
        low, high = (end if isinstance(end, str) else None for end in self.ends)
        return low, high

    def refreshed(self) -> Family:
        def again(program: Program | None) -> Any:
            return program and program.traced_again()

        return replace(
            self, log_density=again(self.log_density), distribution=again(self.distribution)
        )

    def support(self, p: Params) -> tuple[Number, Number]:
        low, high = (p[end] if isinstance(end, str) else end for end in self.ends)
        return low, high

    def density(self, x: Array, p: Params) -> Array:
        values = self._apply(self.log_density, x, p)
        if self.normalize:
            return values - jnp.log(self.mass(p))
        return values

    def tails(self, x: Array, p: Params) -> Tails:
        if self.distribution is None:
            below, above = self._masses(jnp.asarray(x), p)
        else:
            below = self._apply(self.distribution, x, p)
            above = 1 - below
        least = jnp.minimum(below, above) / (below + above)
        tail = jnp.where(least > 0, jnp.log(jnp.where(least > 0, least, 1)), -jnp.inf)
        return both_tails(tail, below < above)

    def mass(self, p: Params) -> Array:
        """The integral of the density as the user wrote it."""
        inside = from_line(jnp.zeros((), jnp.result_type(*p.values())), *self.support(p))
        return jnp.add(*self._masses(inside, p))

    def moment_limit(self, p: Params) -> Number:
        """From the slope of the log-density far out, which is exact for a power law."""
        limit: Number = jnp.inf
        for end in filter(is_open, self.support(p)):
            far = self._apply(
                self.log_density, math.copysign(_FAR_OUT, end) * np.array([1, math.e]), p
            )
            limit = jnp.fmin(limit, far[0] - far[1] - 1 - 1e-6)
        return limit

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        start = dict(self.start)
        least, most = weighted.extremes(x, w)
        margin = (weighted.quantile(x, w, 0.75) - least) / 10
        low, high = self.edges
        if low:  # an edge must start beyond the data
            start[low] = jnp.where(start[low] < least, start[low], least - margin)
        if high:
            start[high] = jnp.where(start[high] > most, start[high], most + margin)
        return {name: settle(name, start[name]) for name in self.limits}

    def _masses(self, x: Array, p: Params) -> tuple[Array, Array]:
        density = functools.partial(self._apply, self.log_density, p=p)
        masses = quadrature.summed_masses if self.discrete else quadrature.integrated_masses
        return masses(density, self.support(p), x)

    def _apply(self, program: Program, x: Array, p: Params) -> Array:
        wide = {name: jnp.asarray(p[name], widest_float()) for name in self.limits}
        values = jax.vmap(lambda one: program(wide, one))(jnp.ravel(x).astype(widest_float()))
        return values.reshape(jnp.shape(x)).astype(jnp.result_type(*p.values()))


def custom_family(
    log_pdf: Callable[..., Array],
    p0: Any,
    *,
    support: tuple[End | None, End | None] = (None, None),
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    cdf: Callable[..., Array] | None = None,
    discrete: bool = False,
    normalize: bool = False,
    name: str | None = None,
) -> Family:
    """A family with log-density `log_pdf(x, a, b, ...)`, whose fits start from `p0`.

    Each end of `support` is a number, None, or the name of the parameter that is that end.
    Without `cdf(x, a, b, ...)` the density is integrated numerically, which is accurate for
    smooth densities with one peak or a few broad ones. `normalize` divides by that integral.
    """
    arguments = Arguments(log_pdf, 1, "log_pdf")
    start = {k: as_floats(f"p0[{k!r}]", v) for k, v in arguments.arrange(p0, None).items()}
    bounds = dict(bounds or {})
    named = [*bounds, *(end for end in support if isinstance(end, str))]
    if unknown := [key for key in named if key not in start]:
        raise ValueError(
            f"bounds or support names {join(unknown)}, but the parameters are {join(start)}."
        )
    low, high = (
        far if end is None else end if isinstance(end, str) else float(end)
        for end, far in zip(support, (-math.inf, math.inf), strict=True)
    )
    if discrete and is_open(float(low)):
        raise ValueError("A discrete family needs a least value: give support=(0, None), say.")
    one = np.zeros((), widest_float())
    family = CustomFamily(
        trace(arguments.spread(start), start, one, name="log_pdf"),
        cdf and trace(Arguments(cdf, 1, "cdf").spread(start), start, one, name="cdf"),
        start,
        name or getattr(log_pdf, "__name__", "custom").replace("<lambda>", "custom"),
        tuple((key, tuple(bounds.get(key, ANY))) for key in start),  # type: ignore[misc]
        (low, high),
        discrete,
        normalize,
    )
    if cdf is None and (discrete or not normalize):
        _check_mass(family)
    return family


@check
def _check_mass(family: CustomFamily) -> None:
    mass = _mass(family)
    if family.discrete and np.isnan(mass):
        raise ValueError(
            "At p0 the probabilities cannot be summed. log_pdf must be a number at each value, "
            f"and if the tail reaches past the first {quadrature.LATTICE:,}, smooth between whole "
            "numbers there. Otherwise normalise it yourself and give cdf=."
        )
    if not family.normalize and not np.abs(mass - 1) < _MASS_TOLERANCE:
        raise ValueError(
            f"At p0 the density has a total mass of {mass:.4g}, not 1. Check log_pdf and support, "
            "or pass normalize=True. If the density is right but too rough to integrate, give cdf=."
        )


@compiled
def _mass(family: CustomFamily) -> Array:
    return family.mass(family.start)
