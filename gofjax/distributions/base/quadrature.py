"""The tails of a distribution that is known only by its log-density."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.distributions.base.numerical import from_line, is_open, reach, to_line
from gofjax.engine.base.records import Array, Number

# A discrete family with no CDF is summed over this many values, and integrated beyond them.
LATTICE = 4096
_PANELS = 256
_ZOOMS = 9
# The table covers the values whose log-density is within this of the peak.
_DEPTH = 200.0
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(8)

LogDensity = Callable[[Array], Array]
# Two rules must agree to this share, unless the mass is below the second share of the whole.
_RULES_AGREE = 1e-2
_NO_MASS = 1e-9


def summed_masses(
    density: LogDensity, support: tuple[Number, Number], x: Array
) -> tuple[Array, Array]:
    """The probability at or below x, and above it. NaN if the far values cannot be summed."""
    low, high = support
    values = low + jnp.arange(LATTICE, dtype=x.dtype)
    mass = jnp.where(values <= high, jnp.exp(density(jnp.minimum(values, high))), 0)
    place = jnp.clip(x - low, 0, LATTICE - 1).astype(int)
    below = jnp.cumsum(mass)[place]
    above = jnp.append(lax.cumsum(mass, reverse=True)[1:], 0)[place]
    if isinstance(high, float) and isinstance(low, float) and high < low + LATTICE:
        return below, above

    def far() -> tuple[Array, Array]:
        """A sum is the integral between half-way points, less a 24th of the change in slope."""
        start = low + LATTICE - 0.5
        stop = high if is_open(high) else jnp.maximum(high, low + LATTICE) + 0.5
        cut = jnp.clip(x + 0.5, start, stop)
        before, after = integrated_masses(density, (start, stop), cut)

        def slope(at: Array) -> Array:
            return (jnp.exp(density(at + 0.5)) - jnp.exp(density(at - 0.5))) / 24

        smooth = _is_smooth(density, mass, values, jnp.sum(mass) + before + after, before + after)
        ends = jnp.where(cut < stop, slope(jnp.minimum(cut, stop - 1)), 0)
        before = jnp.where(cut > start, before + slope(jnp.asarray(start, x.dtype)) - ends, 0)
        return tuple(
            jnp.where(smooth, jnp.maximum(part, 0), jnp.nan) for part in (before, after + ends)
        )  # type: ignore[return-value]

    # Most families have nothing out there, and so need not pay for the integral.
    reach = low + LATTICE * 2.0 ** np.arange(0, 40, 0.125, dtype=x.dtype)
    reach = jnp.floor(reach)
    heights = jnp.where(
        reach <= high, density(jnp.minimum(reach, high)) + jnp.log(reach - low), -jnp.inf
    )
    heavy = jnp.any(heights > jnp.log(jnp.sum(mass)) - _DEPTH) | ~(jnp.sum(mass) > 0)
    before, after = lax.cond(heavy, far, lambda: (jnp.zeros_like(below), jnp.zeros_like(above)))
    return below + before, above + after


def _is_smooth(density: LogDensity, mass: Array, values: Array, total: Array, far: Array) -> Array:
    """Whether the density between the last whole numbers is as they suggest, if it matters."""
    ends = mass[-_PANELS - 1 :]
    middles = jnp.exp(density(values[-_PANELS:] - 0.5))
    guessed = jnp.sqrt(ends[1:]) * jnp.sqrt(ends[:-1])
    tiny = _NO_MASS * total
    agrees = (
        jnp.sum(jnp.abs(middles - guessed))
        <= _RULES_AGREE * jnp.sum(guessed) + jnp.finfo(mass.dtype).tiny ** 0.5 * total
    )
    return agrees | ((far < tiny) & (jnp.sum(ends) < tiny))


def integrated_masses(
    density: LogDensity, support: tuple[Number, Number], x: Array
) -> tuple[Array, Array]:
    """The mass below x and above it, by Gauss-Legendre panels that crowd round the peak."""

    def on_line(t: Array) -> Array:
        point, stretch = jax.jvp(lambda t: from_line(t, *support), (t,), (jnp.ones_like(t),))
        usable = (stretch > 0) & (point > support[0]) & (point < support[1])
        value = density(point) + jnp.log(jnp.where(usable, stretch, 1))
        return jnp.where(usable & ~jnp.isnan(value), value, -jnp.inf)

    def between(start: Array, stop: Array) -> Array:
        half = (stop - start)[..., None] / 2
        values = jnp.exp(on_line(start[..., None] + half * (1 + _NODES.astype(x.dtype))))
        return jnp.sum(half * _WEIGHTS.astype(x.dtype) * values, -1)

    knots = _knots(lambda t: lax.stop_gradient(on_line(t)), x.dtype)
    panels = between(knots[:-1], knots[1:])
    t = jnp.clip(to_line(x, *support), knots[0], knots[-1])
    place = jnp.clip(jnp.searchsorted(knots, t) - 1, 0, _PANELS - 1)
    before = jnp.append(0, jnp.cumsum(panels))[place]
    after = jnp.append(lax.cumsum(jnp.asarray(panels), reverse=True), 0)[place + 1]
    return before + between(knots[place], t), after + between(t, knots[place + 1])


def _knots(log_mass: LogDensity, dtype: np.dtype) -> Array:
    """Zoom in on the peak; then spread knots from it, geometrically, as far as there is mass."""
    grid = jnp.linspace(0, 1, 257, dtype=dtype)
    far = reach(dtype)

    def zoom(_: int, ends: tuple[Number, Number]) -> tuple[Array, Array]:
        t = ends[0] + grid * (ends[1] - ends[0])
        values = log_mass(t)
        high = values >= values.max() - 0.5
        step = t[1] - t[0]
        return jnp.min(jnp.where(high, t, far)) - step, jnp.max(jnp.where(high, t, -far)) + step

    left, right = lax.fori_loop(0, _ZOOMS, zoom, (-far + grid[0], far + grid[0]))
    centre = (left + right) / 2
    width = (right - left) / 2
    s = (2 * grid - 1) * jnp.arcsinh(far / width)
    values = log_mass(centre + width * jnp.sinh(s))
    present = values >= values.max() - _DEPTH
    step = s[1] - s[0]
    first = jnp.min(jnp.where(present, s, 0)) - step
    last = jnp.max(jnp.where(present, s, 0)) + step
    shares = jnp.linspace(0, 1, _PANELS + 1, dtype=dtype)
    return centre + width * jnp.sinh(first + shares * (last - first))
