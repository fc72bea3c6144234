"""What a family of distributions offers its users, and what it must supply to do so."""

import abc
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.distributions.base import numerical
from gofjax.distributions.base.frozen import Distribution
from gofjax.engine.base.arrays import to_host, xp
from gofjax.engine.base.keys import as_key, typed_key
from gofjax.engine.base.records import Array, Number
from gofjax.engine.base.shell import holds
from gofjax.engine.compilation import compiled
from gofjax.inputs.arrays import as_floats, join, refuse_rows
from gofjax.numerics import random, weighted
from gofjax.numerics.elementary import complement
from gofjax.numerics.special import Tails

Params = dict[str, Array]
Limits = dict[str, tuple[float | None, float | None]]
# Turns a proposed value into the one to use: the held value, or the proposal within its bounds.
Settle = Callable[[str, Number], Array]
Moments = tuple[Number, Number, Number, Number]

POSITIVE = (0.0, None)
ANY = (None, None)
# Stands for an infinite shape: the family then equals its limit to rounding.
AT_INFINITY = 1e15
_MOMENTS = ("mean", "variance", "skewness", "kurtosis")


class Easier(NamedTuple):
    """A family in coordinates that reach its limit at a bound. They replace those in `changes`."""

    family: "Family"
    changes: tuple[str, ...]
    there: Callable[[Params], Params]
    back: Callable[[Params], Params]
    # Whether each change is to the parameter's reciprocal, so that bounds carry over.
    reciprocal: bool = False


class Family(abc.ABC):
    """A family of distributions on the line. Parameters are passed as a dict by name.

    The public methods check their input. A family supplies `limits`, `density`,
    `tails` and `estimate`, which may assume that x is inside the support; the other hooks have
    numerical defaults.
    """

    def log_pdf(self, x: Any, params: Mapping[str, Any]) -> Array:
        """The log-density, or for a discrete family the log-probability."""
        return self._call("masked_density", params, as_floats("x", x))

    def log_cdf(self, x: Any, params: Mapping[str, Any]) -> Array:
        return self._call("masked_tails", params, as_floats("x", x))[0]

    def log_sf(self, x: Any, params: Mapping[str, Any]) -> Array:
        """log P(X > x)."""
        return self._call("masked_tails", params, as_floats("x", x))[1]

    def pdf(self, x: Any, params: Mapping[str, Any]) -> Array:
        return math.e ** self.log_pdf(x, params)

    def cdf(self, x: Any, params: Mapping[str, Any]) -> Array:
        return math.e ** self.log_cdf(x, params)

    def sf(self, x: Any, params: Mapping[str, Any]) -> Array:
        """P(X > x)."""
        return math.e ** self.log_sf(x, params)

    def quantile(self, p: Any, params: Mapping[str, Any], *, upper: bool = False) -> Array:
        """The value with probability `p` at or below it; with `upper`, above it."""
        p = as_floats("p", p)
        refuse_rows((p < 0) | (p > 1), "p is not a probability", "Give values from 0 to 1.")
        return self._call("masked_inverse", params, *((1 - p, p) if upper else (p, 1 - p)))

    def sample(self, key: Any, params: Mapping[str, Any], shape: int | random.Shape = ()) -> Array:
        shape = (shape,) if isinstance(shape, int) else tuple(shape)
        return to_host(_draw(self.refreshed(), as_key(key), self._checked(params), shape=shape))

    def mean(self, params: Mapping[str, Any]) -> Array:
        return self._moment(1, params)

    def variance(self, params: Mapping[str, Any]) -> Array:
        return self._moment(2, params)

    def skewness(self, params: Mapping[str, Any]) -> Array:
        return self._moment(3, params)

    def kurtosis(self, params: Mapping[str, Any]) -> Array:
        """The excess kurtosis, which is 0 for a normal."""
        return self._moment(4, params)

    def __call__(self, *values: Any, **params: Any) -> Distribution:
        """One distribution of the family, as in `normal(loc=0, scale=1)`."""
        in_order = dict(zip(self.limits, values, strict=False))
        return Distribution(self, self._checked(in_order | params))

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(self.limits)})"

    # What a family supplies.

    @property
    @abc.abstractmethod
    def name(self) -> str: ...

    @property
    @abc.abstractmethod
    def limits(self) -> Limits:
        """The parameters in order, each with its natural bounds."""

    @abc.abstractmethod
    def density(self, x: Array, p: Params) -> Array:
        """The log-density."""

    @abc.abstractmethod
    def tails(self, x: Array, p: Params) -> Tails:
        """log P(X ≤ x) and log P(X > x)."""

    @abc.abstractmethod
    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        """Starting values from values x with weights w that sum to 1."""

    @property
    def exact(self) -> bool:
        """Whether `estimate` is the maximum-likelihood estimate, whatever is held or bounded."""
        return False

    @property
    def discrete(self) -> bool:
        return False

    @property
    def known(self) -> tuple[str, ...]:
        """The parameters that cannot be fitted, and so must be fixed."""
        return ()

    @property
    def has_trials(self) -> bool:
        """Whether it counts successes. The number of trials is then the parameter that is known."""
        return bool(self.known)

    @property
    def usual(self) -> dict[str, float]:
        """Starts for the parameters of its shape, which `p0` may leave out."""
        return {}

    @property
    def edges(self) -> tuple[str | None, str | None]:
        """The parameters, if any, that are the lower and upper ends of the support."""
        return None, None

    @property
    def tail_parameter(self) -> str | None:
        """The parameter, if any, that moments exist only below."""
        return None

    @property
    def limit(self) -> str:
        """The family that this one becomes when a parameter is `AT_INFINITY`."""
        return ""

    def support(self, p: Params) -> tuple[Number, Number]:
        """The ends of the support. One that is infinite is a Python float."""
        return -math.inf, math.inf

    def invert(self, below: Array, above: Array, p: Params) -> Array:
        """The quantile. `below` and `above` sum to 1, and each is given in full precision."""
        solve = numerical.discrete_quantile if self.discrete else numerical.continuous_quantile
        return solve(self, below, above, p)

    def draw(self, key: Array, p: Params, shape: random.Shape) -> Array:
        u = random.uniform(key, shape)
        if self.searches_for_quantiles and not self.discrete:
            return numerical.many_quantiles(self, u, p)
        return self.invert(u, 1 - u, p)

    def shape_moments(self, p: Params) -> Moments:
        """Mean, variance, skewness and excess kurtosis, where they exist."""
        return weighted.moments(*numerical.nodes(self, p))

    def moment_limit(self, p: Params) -> Number:
        """Moments of this order and above do not exist."""
        if self.tail_parameter is None:
            return math.inf
        return p[self.tail_parameter]

    def moment_orders(self, free: tuple[str, ...]) -> tuple[int, ...]:
        """Which moments determine the `free` parameters."""
        return tuple(range(1, len(free) + 1))

    def least_share(self, p: Params) -> Number:
        """The smallest share of a sample that a parameter rests on, as in a mixture."""
        return 1.0

    def smoothed(self) -> "Family":
        """The family with any kink in its density rounded off, for Newton's method."""
        return self

    def sufficient(self) -> tuple[str, ...]:
        """For an exponential family, the names of the sample means that a fit depends on."""
        return ()

    def from_sufficient(self, means: Params, settle: Settle) -> Params:
        """`estimate`, from those means."""
        raise NotImplementedError

    def mean_density(self, means: Params, p: Params) -> Array:
        """The mean log-density of a sample with those means, less any term in the data alone."""
        raise NotImplementedError

    @property
    def pools(self) -> bool:
        """Whether it has a `pooled_density`."""
        return False

    def pooled_density(self, x: Array, w: Array, p: Params) -> Array:
        """The weighted mean log-density, from sums that hold no parameter."""
        raise NotImplementedError

    def easier(self) -> Easier | None:
        return None

    def easier_above(self, low: float) -> Easier | None:
        """The same, for a fit to the values from `low` up."""
        return self.easier()

    @property
    def searches_for_quantiles(self) -> bool:
        """Whether `invert` has no formula."""
        return type(self).invert is Family.invert

    def refreshed(self) -> "Family":
        """The family, with whatever users' functions within it read now."""
        from gofjax.distributions.base.subclassed import Subclassed  # which is itself a Family

        if not type(self).__module__.startswith("gofjax."):
            return Subclassed.of(self)

        def is_inner(node: Any) -> bool:
            return isinstance(node, Family) and node is not self

        return jax.tree.map(lambda n: n.refreshed() if is_inner(n) else n, self, is_leaf=is_inner)

    # The hooks, extended to the whole line.

    def masked_density(self, x: Array, p: Params) -> Array:
        low, high = self.support(p)
        inside = (x >= low) & (x <= high) & jnp.isfinite(x)
        if self.discrete:
            inside &= x == jnp.floor(x)
        values = self.density(jnp.where(inside, x, self._interior(p)), p)
        return jnp.where(inside, values, jnp.where(jnp.isnan(x), x, -jnp.inf))

    def masked_tails(self, x: Array, p: Params) -> Tails:
        low, high = self.support(p)
        if self.discrete:
            x = jnp.floor(x)
        none = x < low if self.discrete else x <= low
        every = x >= high
        lower, upper = self.tails(jnp.where(none | every, self._interior(p), x), p)
        return (
            jnp.where(none, -jnp.inf, jnp.where(every, 0, lower)),
            jnp.where(every, -jnp.inf, jnp.where(none, 0, upper)),
        )

    def masked_inverse(self, below: Array, above: Array, p: Params) -> Array:
        low, high = self.support(p)
        end = (below == 0) | (above == 0)
        x = self.invert(jnp.where(end, 0.5, below), jnp.where(end, 0.5, above), p)
        return jnp.where(below == 0, low, jnp.where(above == 0, high, x))

    def before(self, x: Array) -> Array:
        """The point whose CDF is P(X < x)."""
        return jnp.ceil(x) - 1 if self.discrete else x

    def log_between(self, after: Array, until: Array, p: Params) -> Array:
        """log P(after < X ≤ until)."""
        return log_difference(self.masked_tails(after, p), self.masked_tails(until, p))

    def log_within(self, low: float, high: float, p: Params) -> Array:
        """log P(low ≤ X ≤ high), which a truncated fit differentiates twice at every step."""
        values = list(p.values())
        ends = jnp.array([low, high], jnp.result_type(*values))
        ends = ends.at[0].set(self.before(ends[0]))
        lower, upper = self.masked_tails(ends.reshape(2, *[1] * max(map(jnp.ndim, values))), p)
        return log_difference((lower[0], upper[0]), (lower[1], upper[1]))

    def log_cells(self, edges: Array, p: Params) -> Array:
        """The log-probability of each cell, which includes its left edge and not its right."""
        lower, upper = self.masked_tails(self.before(edges), p)
        return log_difference((lower[:-1], upper[:-1]), (lower[1:], upper[1:]))

    def _interior(self, p: Params) -> Number:
        low, high = self.support(p)
        if self.discrete:
            return 0.0 if numerical.is_open(low) else low
        return numerical.from_line(0.0, low, high)

    def _call(self, hook: str, params: Mapping[str, Any], *args: Array) -> Any:
        return to_host(_evaluate(self.refreshed(), args, self._checked(params), hook=hook))

    def _moment(self, order: int, params: Mapping[str, Any]) -> Array:
        limit = self._call("moment_limit", params)
        if holds(limit <= order):
            raise ValueError(
                f"The {_MOMENTS[order - 1]} of this {self.name} distribution does not exist: its "
                f"tail is too heavy for moments of order {np.min(limit):.3g} and above."
            )
        value = self._call("shape_moments", params)[order - 1]
        return xp.where(limit > order, value, np.nan)[()]

    def _checked(self, params: Mapping[str, Any]) -> Params:
        if not isinstance(params, Mapping) or set(params) != set(self.limits):
            raise ValueError(f"params must be a dict with {join(self.limits)}; got {params!r}.")
        values = {name: as_floats(name, params[name]) for name in self.limits}
        for name, (low, high) in self.limits.items():
            if low is None:
                low = -np.inf
            if high is None:
                high = np.inf
            value = values[name]
            refuse_rows(
                (value < low) | (value > high) | (value != value),
                f"{name} is outside [{low:g}, {high:g}]",
                f"Give a valid parameter of the {self.name} family.",
            )
        return values


def log_difference(start: Tails, end: Tails) -> Array:
    """The log-probability between two points, from whichever tail keeps its digits."""
    use_lower = end[0] < start[1]
    whole = jnp.where(use_lower, end[0], start[1])
    part = jnp.where(use_lower, start[0], end[1])
    empty = whole == -jnp.inf
    whole = jnp.where(empty, 0, whole)
    return jnp.where(empty, -jnp.inf, whole + complement(part - whole))


@compiled
def _evaluate(family: Family, args: tuple[Array, ...], p: Params, *, hook: str) -> Any:
    return getattr(family, hook)(*args, p)


@compiled
def _draw(family: Family, words: Array, p: Params, *, shape: random.Shape) -> Array:
    return family.draw(typed_key(words), p, shape)
