"""Samples in which some values are known only to lie in an interval."""

import re
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.distributions.base.family import Family, Params
from gofjax.distributions.base.product_limit import censored_cdf
from gofjax.engine.base.arrays import is_traced, xp
from gofjax.engine.base.records import Array, Number, record, replace, static
from gofjax.engine.base.shell import inspects, require_direct
from gofjax.inputs.arrays import as_flags, refuse_rows, require_finite
from gofjax.likelihoods.samples import recording
from gofjax.likelihoods.samples.censoring import Ordered
from gofjax.likelihoods.samples.unbinned import Unbinned, written_out
from gofjax.model import expansion
from gofjax.model.capabilities.cdf import Cdf, Staircase, steps_of
from gofjax.model.capabilities.display import Display
from gofjax.model.capabilities.drawing import NO_LAW_OF_WEIGHTS, Drawing
from gofjax.model.capabilities.expectation import Expectation
from gofjax.model.capabilities.large_sample import COUNT_PER_VALUE, LargeSample
from gofjax.model.capabilities.moments import SampleMoments
from gofjax.model.capabilities.tabulation import Tabulation
from gofjax.model.model import Bound, Model, Point, float_dtype
from gofjax.model.observations import Observations, weigh
from gofjax.numerics import random, weighted

Interval = tuple[Array, Array]
_UNKNOWN = (
    "With censored data this would need to know how the censoring came about, which the data do "
    "not say. Use maximum likelihood, the cases bootstrap and profile intervals; to judge a "
    "family, compare it with a wider one by gj.lr_test or by AIC."
)
_INSPECTED = (
    "These values lie between limits that the data say too little of to draw new ones: within "
    "intervals, or with left limits above right ones. If all share the same intervals, use "
    "gj.fit_histogram. Otherwise compare the family with a wider one by gj.lr_test or by AIC."
)
_NO_CELLS = 'Censored values have no cells to count in. Use the "ad", "cvm" or "ks" test.'


@record
class CensoredModel(Unbinned, Drawing, Cdf, LargeSample):
    """The values are (low, high), ends included, and equal for a value that is known exactly."""

    # Whether each value is exact or beyond a limit, in a way that the product limit can undo.
    one_sided: bool = static(default=False)
    rounding: recording.Rounding | None = None

    ranked = False

    @property
    def lacks(self) -> Mapping[type[Model], str]:
        found: dict[type[Model], str] = dict.fromkeys((Expectation, SampleMoments), _UNKNOWN)
        found[Display] = "A histogram cannot show censored values. Use gj.plot_cdf(fit)."
        found[Tabulation] = _NO_CELLS if self.one_sided else _INSPECTED
        if self.event_unit is not None:
            why = NO_LAW_OF_WEIGHTS
        else:
            why = _INSPECTED * (not self.one_sided)
        return found | dict.fromkeys((Drawing, Cdf) if why else (), why)

    def log_prob(self, params: Params, values: Interval) -> Array:
        return interval_log_prob(self.family, params, values)

    def points(self, observed: Observations) -> tuple[Array, Array | None]:
        low, high = observed.values
        middle = jnp.where(low == -jnp.inf, high, (low + high) / 2)
        return jnp.where(high == jnp.inf, low, middle), observed.factor

    def extremes(self, observed: Observations) -> tuple[Array, Array]:
        low, high = observed.values
        shares = weighted.shares(low, observed.factor)
        return weighted.extremes(high, shares)[0], weighted.extremes(low, shares)[1]

    def guess(self, at: Point) -> Array:
        # An upper edge that starts on a censored value would make that value impossible.
        upper = np.array([name == self.family.edges[1] for name in at.space.names], bool)
        room = jnp.where(upper, jnp.ptp(self.points(at.observed)[0]) / 10, 0)
        return jnp.clip(super().guess(at) + room, *at.space.box)

    def effective_count(self, at: Point) -> Number:
        """A censored value says little, unless others are censored on the other side of it."""
        low, high = at.values
        count = at.observed.count
        above, below = (
            jnp.sum(weigh(1.0 * side, count)) for side in (high == jnp.inf, low == -jnp.inf)
        )
        return (
            COUNT_PER_VALUE
            * self.family.least_share(self.own(at.params))
            * (at.rows - jnp.maximum(above, below))
        )

    def sample(self, key: Array, params: Params) -> Array:
        """The values before any are censored."""
        x = self.family.draw(key, self.own(params), (self.size,)).astype(float_dtype(params))
        if self.rounding is None:
            return x
        return self.rounding.apply(x)

    def redraw(self, key: Array, at: Point) -> Observations:
        values, limits = jax.random.split(key)
        x = self.sample(values, at.params)
        rows = Ordered.of(at.values, self.discrete)
        return Observations(cut(self.family, x, *_limits(limits, rows)))

    def for_simulation(self, at: Point, raw: bool) -> Bound:
        if at.observed.count is None:
            return self, at.observed
        require_direct("Simulating a sample with weights", at.observed)
        values = written_out(at.values, at.observed.count)
        return replace(self, size=len(values[0])), Observations(values)

    def recorded_like(self, at: Point) -> tuple[Model, str | None]:
        how = "censored as the data are, independently of its values"
        if self.discrete or is_traced(at.values):
            return self, how
        low, high = at.values
        if any(low == high):
            found = recording.detect(self.family, self.own(at.params), low[low == high])
        else:
            found = None
        if found is None or found.grid is None:
            return self, how
        return replace(self, rounding=found), f"{found} and {how}"

    def staircase(self, at: Point) -> Staircase:
        rows = Ordered.of(at.values, self.discrete)
        tails = self.family.masked_tails
        shares, watched = rows.shares()
        size = jnp.asarray(self.size, rows.times.dtype)
        if not self.discrete:
            return Staircase(
                size, tails(rows.times, at.params), shares[1:], None, watched, shares[0]
            )
        before, tops = steps_of(rows.times, shares[1:])
        return Staircase(
            size, tails(rows.times, at.params), tops, tails(before, at.params), watched, shares[0]
        )

    def information(self, at: Point) -> Array | None:
        if not self.kinked:
            return None
        rows, _ = self.scores(replace(at, observed=Observations(at.values)))
        return expansion.outer_sum(rows, at.observed.factor)

    @property
    def title(self) -> str:
        return f"Fit of the {self.family.name} distribution to censored data"

    def composition(self, observed: Observations) -> str | None:
        return composition(observed)

    def empirical(self, observed: Observations) -> tuple[Array, Array, str]:
        low, high = observed.values
        if not is_one_sided(low, high):
            raise TypeError("Values within intervals have no Kaplan-Meier curve to draw.")
        factor = np.ones(len(low)) if observed.factor is None else observed.factor
        x, place = np.unique(np.where(low == -np.inf, high, low), return_inverse=True)
        left, right, every = (
            np.bincount(place, factor * k) for k in (low == -np.inf, high == np.inf, 1)
        )
        return x, censored_cdf(left, right, every)[1:], "Kaplan-Meier"


def interval_log_prob(
    family: Family, p: Params, values: Interval, right_only: bool = False
) -> Array:
    low, high = values
    exact = low == high
    # Each formula gets a harmless stand-in where the other applies.
    density = family.masked_density(jnp.where(exact, low, jnp.inf), p)
    after = jnp.where(exact, -jnp.inf, family.before(low))
    if right_only:
        return jnp.where(exact, density, family.masked_tails(after, p)[1])
    return jnp.where(exact, density, family.log_between(after, jnp.where(exact, jnp.inf, high), p))


def limits_by_row(key: Array, values: Interval, discrete: bool) -> list[Array]:
    """A left and a right limit for each row: its own, or one that it did not reach."""
    ranks = jnp.argsort(Ordered.order(values, discrete))
    return [limits[ranks] for limits in _limits(key, Ordered.of(values, discrete))]


def _limits(key: Array, rows: Ordered) -> Interval:
    u = random.uniform(key, (2, rows.times.shape[0]))
    return -rows.mirrored().right_limits(u[1])[::-1], rows.right_limits(u[0])


def cut(family: Family, x: Array, left: Array, right: Array) -> Interval:
    """The values as those limits leave them."""
    right, left = (jnp.ceil(right), jnp.floor(left)) if family.discrete else (right, left)
    above = x > family.before(right)
    below = (x <= left if family.discrete else x < left) & ~above
    low = jnp.where(above, right, jnp.where(below, -jnp.inf, x))
    return low, jnp.where(above, jnp.inf, jnp.where(below, left, x))


def composition(observed: Observations) -> str:
    low, high = observed.values
    kinds = {
        "observed (failed)": low == high,
        "censored (the true value is higher)": high == np.inf,
        "censored on the left": low == -np.inf,
        "within an interval": (low < high) & np.isfinite(high - low),
    }
    count = 1 if observed.count is None else observed.count
    totals = [(np.sum(count * rows), kind) for kind, rows in kinds.items()]
    return ", ".join(f"{n:,.0f} {kind}" for i, (n, kind) in enumerate(totals) if n or i < 1)


def opened(low: Array, high: Array, least: Number, most: Number) -> tuple[Array, Array]:
    """An interval that reaches one end of the support is censoring on that side."""
    ranges = low < high
    left = ranges & (low <= least)
    right = ranges & (high >= most)
    return (
        xp.where(left & ~right, -np.inf, low).astype(low.dtype),
        xp.where(right & ~left, np.inf, high).astype(low.dtype),
    )


@inspects(otherwise=False)
def is_one_sided(low: Array, high: Array) -> bool:
    left = low == -np.inf
    right = high == np.inf
    apart = np.max(high[left], initial=-np.inf) < np.min(low[right], initial=np.inf)
    return bool(np.all((low == high) | left | right) and apart)


def as_intervals(x: Array, lower: Array | None, censored: Array | None) -> Interval:
    if lower is None:
        require_finite("data", x)
    else:
        remedy = "Each observation lies from lower to data; one end may be infinite."
        refuse_rows(~(lower <= x), "lower is above data, or one is NaN,", remedy)
        refuse_rows((abs(lower) == np.inf) & (abs(x) == np.inf), "both ends are infinite", remedy)
    high = x
    if censored is not None:
        high = xp.where(as_flags("censored", censored), np.inf, x).astype(x.dtype)
    return x if lower is None else lower, high


def doubt_about_flags(column: str) -> str | None:
    """Most tables flag the failures, and a fit to the opposite flags looks just as plausible."""
    if re.fullmatch(r"events?|status|fail\w*|died|dead|death|observed", column.strip().lower()):
        return f"Rows where {column} is 1 were taken as censored, and not as events."
    return None
