"""Log tails of the normal, gamma, beta and t laws, differentiable in everything to any order.

Each returns (log lower tail, log upper tail), and computes the smaller one directly.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from gofjax.engine.base.derivatives import jvp_of_perturbed
from gofjax.engine.base.records import Array, Number, PyTree
from gofjax.engine.graph.intrinsics import intrinsic
from gofjax.engine.graph.vector_math import log, polynomial
from gofjax.numerics.counting import LOG_2PI, log_beta_kernel, log_poisson, log_rising_excess
from gofjax.numerics.elementary import both_tails, log1p, log1p_ratio

Tails = tuple[Array, Array]

# With shapes beyond this, series need many terms, and a tail is integrated numerically.
_LARGE = 200.0
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(40)
_MILLS = tuple((-1.0) ** k * math.prod(range(1, 2 * k, 2)) for k in range(10))
# Terms of a series to each pass of its loop, and those of the zeta sum before Euler and Maclaurin's
# remainder.
_TERMS_PER_PASS = 2
_ZETA_TERMS = 10
# Bernoulli's numbers of even order, each over its factorial.
_BERNOULLI = tuple(
    b / math.factorial(2 * k)
    for k, b in enumerate((1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6), 1)
)
# Past these deviates erfc is about to underflow, in float64 and in float32, and Mills's ratio takes
# over. Past the last it is 0.
_FAR_DOUBLE = 25
_FAR_SINGLE = 10
_FARTHEST = 40
# Student's t is nearly normal below this 1 / df, and takes a series below the second square.
_NEARLY_NORMAL = 1e-5
_CENTRAL = 1e-6
# scipy's tail is used only above this power of the smallest float, where it keeps its digits.
_FAR_TAIL = 0.1


def elementwise(
    function: Callable[..., Array], known: dict[int, Callable[..., Number]] | None = None
) -> Callable[..., Array]:
    """Give an elementwise function that loops a reverse mode, from its forward partials.

    `known` has formulas `partial(value, *args)` for some arguments, which spare the loop.
    """
    formulas = known or {}
    wrapped = jax.custom_jvp(intrinsic("special_function")(jax.jit(function)))

    @functools.cache
    def partials(moved: tuple[int, ...]) -> Callable[..., Array]:
        def slopes(*args: Array) -> Array:
            def shifted(shift: Array) -> Array:
                by = dict(zip(moved, shift, strict=True))
                return function(*(x + by[i] if i in by else x for i, x in enumerate(args)))

            return jnp.moveaxis(jax.jacfwd(shifted)(jnp.zeros(len(moved), args[0].dtype)), -1, 0)

        return elementwise(slopes)

    def rule(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Number]:
        moved = [i for i, t in enumerate(tangents) if not isinstance(t, SymbolicZero)]
        value = wrapped(*primals)
        looped = tuple(i for i in moved if i not in formulas)
        slopes = {i: formulas[i](value, *primals) for i in moved if i in formulas}
        if looped:
            slopes.update(zip(looped, partials(looped)(*primals), strict=True))
        return value, sum(slope * tangents[i] for i, slope in slopes.items())

    wrapped.defjvp(rule, symbolic_zeros=True)
    return wrapped


@jax.jit
def normal_tails(z: Array) -> Tails:
    distance = jnp.where(z < 0, -z, z)
    far = distance > (_FAR_DOUBLE if z.dtype == np.float64 else _FAR_SINGLE)
    out = jnp.where(far, distance, _FAR_DOUBLE)
    density = -(out**2 + LOG_2PI) / 2
    tail = lax.erfc(jnp.where(distance > _FARTHEST, _FARTHEST, distance) / math.sqrt(2)) / 2
    small = jnp.where(far, density, 0) + log(
        jnp.where(far, polynomial(_MILLS, out**-2) / out, tail)
    )
    large = log1p(-tail)
    return jnp.where(z < 0, small, large), jnp.where(z < 0, large, small)


@jax.jit
def gamma_tails(a: Array, x: Array) -> Tails:
    """The regularised incomplete gamma function, for x ≥ 0."""
    a, x = _floats(a, x)
    inside = x > 0
    x = jnp.where(inside, x, a)
    lower, upper = both_tails(_gamma_tail(a, x), _gamma_is_lower(a, x))
    return jnp.where(inside, lower, -jnp.inf), jnp.where(inside, upper, 0)


@jax.jit
def beta_tails(a: Array, b: Array, x: Array, y: Array) -> Tails:
    """The regularised incomplete beta function. y is 1 - x, given in full precision."""
    a, b, x, y = _floats(a, b, x, y)
    at_zero = x <= 0
    at_one = y <= 0
    x, y = (jnp.where(at_zero | at_one, 0.5, v) for v in (x, y))
    is_lower = (a + 1) * y > (b + 1) * x
    swapped = [jnp.where(is_lower, u, v) for u, v in ((a, b), (b, a), (x, y), (y, x))]
    kernel = log_beta_kernel(a, b, x, y)
    lower, upper = both_tails(kernel + _beta_ratio(*swapped), is_lower)
    return (
        jnp.where(at_zero, -jnp.inf, jnp.where(at_one, 0, lower)),
        jnp.where(at_one, -jnp.inf, jnp.where(at_zero, 0, upper)),
    )


@jax.jit
def log_zeta(a: Array, first: Array) -> Array:
    """The log of the sum of k to the power -a, for k from `first` up, by Euler and Maclaurin."""
    a, first = _floats(a, first)
    *terms, last = (jnp.exp(-a * log1p(k / first)) for k in range(1, _ZETA_TERMS + 1))
    end = first + _ZETA_TERMS
    rest = end / (a - 1) + 0.5
    factor = a / end
    for k, coefficient in enumerate(_BERNOULLI):
        rest += coefficient * factor
        factor *= (a + 2 * k + 1) * (a + 2 * k + 2) / end**2
    return log1p(sum(terms) + last * rest) - a * log(first)


def student_log_pdf(inverse_df: Array, z: Array) -> Array:
    """Student's t density, smooth into the normal at `inverse_df` = 0."""
    peak = log_rising_excess(0.5, 2 * inverse_df) - LOG_2PI / 2
    return peak - (1 + inverse_df) / 2 * z**2 * log1p_ratio(inverse_df * z**2)


@jax.jit
def student_tails(inverse_df: Array, z: Array) -> Tails:
    u, z = _floats(inverse_df, z)
    # Hill's (1970) transformation to a normal deviate is exact to rounding at large df.
    nearly_normal = u < _NEARLY_NORMAL
    central = z**2 * (1 + u) < _CENTRAL
    tiny = jnp.where(nearly_normal, u, 0)
    s = z * jnp.sqrt(log1p_ratio(tiny * z**2) * (1 - tiny / 2))
    normal = normal_tails(s + (s**3 + 3 * s) * (tiny / (1 - tiny / 2)) ** 2 / 48)
    # The beta form has a square root's singularity at z = 0, so a series covers that.
    close = jnp.where(central, z, 0)
    half = jnp.exp(student_log_pdf(u, 0 * close)) * close * (1 - (1 + u) * close**2 / 6)
    df = 1 / jnp.where(nearly_normal, 1, u)
    ratio = jnp.where(central, 1, z) ** 2 / df
    tail = beta_tails(df / 2, 0.5, 1 / (1 + ratio), ratio / (1 + ratio))[0] - math.log(2)
    lower, upper = both_tails(tail, z < 0)
    return (
        jnp.where(nearly_normal, normal[0], jnp.where(central, log(0.5 + half), lower)),
        jnp.where(nearly_normal, normal[1], jnp.where(central, log(0.5 - half), upper)),
    )


def _gamma_is_lower(a: Array, x: Array) -> Array:
    return x < jnp.where(a > _LARGE, a, a + 2 + 2 * jnp.sqrt(a))


def _gamma_series(a: Array, x: Array) -> Array:
    """The log of the directly computed tail, over the Poisson probability of a at mean x."""
    large = a > _LARGE
    is_lower = _gamma_is_lower(a, x)
    ones = jnp.ones_like(a * x)
    small = jnp.where(large, 1, a)
    near = jnp.where(is_lower & ~large, x, 0)
    far = jnp.where(is_lower, small + 9, x)
    count = jnp.max(jnp.where(large, 0, 12 * jnp.sqrt(small) + 30))
    series = _count_down(count, lambda k, total: 1 + total * near * (1 / (small + k)), ones)
    fraction = _count_down(
        jnp.minimum(count * 2, 52),
        lambda k, depth: far + (2 * k - 1 - small) - k * (k - small) / depth,
        far + 105,
    )
    # In t = log(x) the log-density is a t - exp(t).
    side = jnp.where(is_lower, -1, 1)
    integral = _tail_integral(
        large, lambda t: a * side * t - x * jnp.expm1(side * t), jnp.abs(x - a), x
    )
    ratio = jnp.where(large, a * integral, jnp.where(is_lower, series, a / fraction))
    return log(ratio)


def _gamma_slope(value: Array, a: Array, x: Array) -> Array:
    return (jnp.where(_gamma_is_lower(a, x), a, -a) * jnp.exp(-value) - (a - x)) / x


_gamma_ratio = elementwise(_gamma_series, {1: _gamma_slope})


def _gamma_tail_by_scipy(a: np.ndarray, x: np.ndarray) -> np.ndarray | None:
    from scipy import special

    if not np.all(a <= _LARGE):  # where it loses digits
        return None
    tail = special.gammainc(a, x)
    upper = ~(x < a + 2 + 2 * np.sqrt(a))
    tail[upper] = special.gammaincc(*(np.broadcast_to(v, tail.shape)[upper] for v in (a, x)))
    if np.all(tail > np.finfo(tail.dtype).tiny ** _FAR_TAIL):
        return np.log(tail)
    return None


@jax.custom_jvp
@intrinsic("gamma_tail", _gamma_tail_by_scipy)
def _gamma_tail(a: Array, x: Array) -> Array:
    """The log of the tail that `_gamma_is_lower` picks."""
    return log_poisson(a, x) + _gamma_ratio(a, x)


@functools.partial(_gamma_tail.defjvp, symbolic_zeros=True)
def _gamma_tail_jvp(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    return jvp_of_perturbed(_gamma_tail.fun, primals, tangents)


def _beta_fraction(a: Array, b: Array, x: Array, y: Array) -> Array:
    """log(I_x(a, b) B(a, b) / (x^a y^b)) below the mean, by DiDonato and Morris's fraction."""
    least = jnp.minimum(a, b)
    gap = a * y - b * x
    large = least > _LARGE
    needed = 8 + 3 * jnp.sqrt(least) + jnp.minimum(10 * jnp.sqrt((a + b + 2) / (least + 1)), 100)

    def denominator(n: Array) -> Array:
        inner = jnp.where(n > 0, n * (b - n) * x / jnp.where(n > 0, a + 2 * n - 1, 1), 0)
        return n + inner + (a + n) / (a + 2 * n + 1) * (gap + 1 + n * (1 + y))

    def level(n: Array, depth: Array) -> Array:
        shrink = x / (a + 2 * n - 1)
        return denominator(n - 1) + (a + n - 1) * (a + b + n - 1) * shrink**2 * n * (b - n) / depth

    count = jnp.max(jnp.where(large, 0, needed))
    fraction = _count_down(count, level, jnp.abs(gap) + count + 1)
    # In the logit of x, going down by t, the log-density changes by this.
    integral = _tail_integral(
        large, lambda t: -a * t - (a + b) * log1p(x * jnp.expm1(-t)), gap, (a + b) * x * y
    )
    return log(jnp.where(large, integral, 1 / fraction))


def _beta_slope(value: Array, a: Array, b: Array, x: Array, y: Array) -> Array:
    return (jnp.exp(-value) - (a * y - b * x)) / (x * y)


# y moves only with x, so the slope in x is the whole of it.
_beta_ratio = elementwise(_beta_fraction, {2: _beta_slope, 3: lambda *_: 0.0})


def _tail_integral(
    wanted: Array, fall: Callable[[Array], Array], slope: Array, curvature: Array
) -> Array:
    """∫ exp(fall(t)) dt over t > 0, for a concave `fall` with this first slope and curvature."""
    length = lax.stop_gradient(120 / (slope + jnp.sqrt(slope**2 + 120 * curvature)))
    nodes, weights = (jnp.asarray(v, length.dtype) for v in ((_NODES + 1) / 2, _WEIGHTS / 2))

    def add(i: Array, total: Array) -> Array:
        return total + weights[i] * jnp.exp(fall(length * nodes[i]))

    count = jnp.where(jnp.any(wanted), len(nodes), 0)
    return length * lax.fori_loop(0, count, add, jnp.zeros_like(length))


def _count_down(count: Array, step: Callable[[Array, PyTree], PyTree], start: Array) -> Array:
    """Apply `step(k, value)` for k from at least `count` down to 1."""
    top = _TERMS_PER_PASS * jnp.ceil(lax.stop_gradient(count) / _TERMS_PER_PASS)

    def several(state: PyTree) -> PyTree:
        k, value = state
        for _ in range(_TERMS_PER_PASS):
            value = step(k, value)
            k = k - 1
        return k, value

    return lax.while_loop(lambda state: state[0] > 0, several, (top.astype(start.dtype), start))[1]


def _floats(*values: Array) -> list[Array]:
    dtype = jnp.result_type(float, *values)
    return [jnp.asarray(value, dtype) for value in values]
