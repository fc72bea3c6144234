"""Values from one family that are all known exactly."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from gofjax.distributions.base import numerical
from gofjax.distributions.base.family import Params
from gofjax.distributions.families.real_line import Normal
from gofjax.engine.base.records import Array, Number, record, replace
from gofjax.engine.base.shell import inspects
from gofjax.engine.compilation import evaluated
from gofjax.likelihoods.common import binning
from gofjax.likelihoods.samples import recording
from gofjax.likelihoods.samples.unbinned import Unbinned, written_out
from gofjax.model import expansion
from gofjax.model.capabilities.cdf import Cdf, Staircase, of_exact_values, steps_of
from gofjax.model.capabilities.display import Display, Panel, View
from gofjax.model.capabilities.drawing import NO_LAW_OF_WEIGHTS, Drawing
from gofjax.model.capabilities.expectation import Expectation
from gofjax.model.capabilities.large_sample import COUNT_PER_VALUE, LargeSample
from gofjax.model.capabilities.moments import SampleMoments, central_moments
from gofjax.model.capabilities.tabulation import Tabulation
from gofjax.model.cells import Cells
from gofjax.model.expansion import Expansion
from gofjax.model.model import Bound, Model, Point, float_dtype
from gofjax.model.observations import Observations
from gofjax.model.problem import Problem
from gofjax.numerics import samplers, weighted
from gofjax.numerics.elementary import sort
from gofjax.numerics.jacobians import jacobian

# A table's length is a multiple of this, so that like samples share a program.
_GRID_STEP = 16
# The widest range of whole numbers that is drawn as a table of frequencies.
_WIDEST_TABLE = 1e6
# From this many rows, a sample of counts is as near to its large-sample law as a continuous one.
_FEW_ROWS = 20


@record
class SampleModel(
    Unbinned, Drawing, Expectation, Tabulation, Cdf, SampleMoments, LargeSample, Display
):
    bins: binning.Bins | None = None
    rounding: recording.Rounding | None = None
    # If present, a replicate is a table: the frequency of each of these whole numbers.
    grid: Array | None = None

    ranked = True

    @property
    def lacks(self) -> Mapping[type[Model], str]:
        if self.event_unit is not None:
            return dict.fromkeys((Drawing, Expectation, Cdf), NO_LAW_OF_WEIGHTS)
        return {}

    @property
    def title(self) -> str:
        weighted = " to weighted events" if self.event_unit is not None else ""
        return f"Fit of the {self.family.name} distribution{weighted}"

    def log_prob(self, params: Params, values: Array) -> Array:
        return self.family.masked_density(values, params)

    def extremes(self, observed: Observations) -> tuple[Array, Array]:
        return weighted.extremes(observed.values, weighted.shares(*self.points(observed)))

    def closed_form(self, at: Point) -> Array | None:
        if self.family.exact:
            return self._estimate(at.space, *self.points(at.observed))
        return None

    def expand(self, at: Point, stable: bool) -> Expansion:
        if not self.family.pools:
            return super().expand(at, stable)
        size = self.expected_size(at)
        factor = at.observed.factor
        shares = weighted.shares(at.values, None if factor is None else factor + (size == 0))

        def pooled(theta: Array) -> Array:
            return self.family.pooled_density(at.values, shares, at.space.unpack(theta))

        return expansion.exact(lambda theta: -size * pooled(theta), at.theta)

    @property
    def costly_curvature(self) -> bool:
        return super().costly_curvature and not (self.family.exact or self.family.pools)

    def information(self, at: Point) -> Array | None:
        if self.kinked:
            return self.expected_information(at)
        return None

    def expected_size(self, at: Point) -> Number:
        if (factor := at.observed.factor) is None:
            return at.units
        return factor.sum()

    def expected_information(self, at: Point) -> Array:
        x, chance = numerical.nodes(self.family, self.own(at.params))
        _, scores = jacobian(lambda t: self.log_prob(at.space.unpack(t), x), at.theta)
        scores = jnp.where(jnp.isfinite(scores) & (chance > 0), scores, 0)
        return ((scores * chance) @ scores.T * self.expected_size(at)).astype(at.space.dtype)

    def asimov(self, at: Point) -> Bound:
        x, chance = numerical.nodes(self.family, self.own(at.params))
        usable = (chance > 0) & jnp.isfinite(self.log_prob(at.params, x))
        size = self.expected_size(at)
        nothing = jnp.where(usable.any(), 0, jnp.nan)
        counts = jnp.where(size == 0, 0, jnp.where(usable, chance, nothing) * size)
        values = jnp.where(usable, x, x[jnp.argmax(counts)])
        return replace(self, size=len(x)), Observations(values, frequencies=counts)

    def effective_count(self, at: Point) -> Number:
        return at.rows * self.family.least_share(self.own(at.params)) * self._row_worth(at)

    def largest_cell(self, at: Point) -> Number:
        if not self.family.discrete:
            return 0.0
        worth = self._row_worth(at)
        # A few rows of large counts are as coarse as their total, which is one cell.
        one_total = (worth > COUNT_PER_VALUE) & (at.rows < _FEW_ROWS)
        return jnp.where(one_total, 1, (worth != COUNT_PER_VALUE) / at.rows)

    def _row_worth(self, at: Point) -> Number:
        """As a count. A row tells of a scatter or a shape no more than a continuous one does."""
        family = self.family
        if not family.discrete:
            return COUNT_PER_VALUE
        _, variance, skewness, _ = family.shape_moments(self.own(at.params))
        most: Number = COUNT_PER_VALUE
        if family.sufficient() == ("mean",):  # a Poisson count is one over its squared skewness
            most = jnp.fmax(most, 1 / skewness**2)
        return jnp.minimum(variance, most)

    def moments(self, at: Point) -> tuple[Sequence[Array], Observations]:
        own = self.own(at.params)
        values = central_moments(self.family.shape_moments(own))
        limit = self.family.moment_limit(own)
        return [jnp.where(limit > k, v, jnp.nan) for k, v in enumerate(values, 1)], at.observed

    def binned(self, at: Point, bins: Any) -> Self:
        choose = binning.choose_for_events if at.observed.weighted else binning.choose
        return replace(self, bins=choose(bins, self.family, self.own(at.params), at.observed))

    def cells(self, at: Point) -> Cells | None:
        if self.bins:
            return self.bins.cells(self.family, at.params, at.observed)
        return None

    def staircase(self, at: Point) -> Staircase:
        tails = self.family.masked_tails
        count = at.observed.count
        x = sort(at.values) if self.grid is None else self.grid
        if not self.discrete:
            return of_exact_values(tails(x, at.params))
        below = jnp.cumsum(jnp.ones_like(x) if self.grid is None or count is None else count)
        before, shares = steps_of(x, below / below[-1])
        return Staircase(below[-1], tails(x, at.params), shares, tails(before, at.params))

    def sample(self, key: Array, params: Params) -> Array:
        x = self.family.draw(key, self.own(params), (self.size,)).astype(float_dtype(params))
        if self.rounding is None:
            return x
        return self.rounding.apply(x)

    def redraw(self, key: Array, at: Point) -> Observations:
        if self.grid is None:
            return Observations(self.sample(key, at.params))
        shares = jnp.exp(self.family.masked_density(self.grid, at.params))
        counts = samplers.multinomial(key, at.rows, shares).astype(self.grid.dtype)
        values = jnp.where(counts > 0, self.grid, self.grid[jnp.argmax(counts)])
        return Observations(values, frequencies=counts)

    def for_simulation(self, at: Point, raw: bool) -> Bound:
        ready = self._regrouped(self.own(at.params), at.observed, raw)
        if ready is None and at.observed.count is not None:
            raise ValueError("Under jit or vmap, a sample with weights cannot be simulated.")
        return ready or (self, Observations(at.values))

    def raw(self, observed: Observations, count: int) -> Array:
        if observed.count is None:
            return observed.values
        times = jnp.round(observed.count).astype(int)
        return jnp.repeat(observed.values, times, total_repeat_length=count)

    def recorded_like(self, at: Point) -> tuple[Model, str | None]:
        if self.family.discrete:
            return self, None
        rounding = recording.detect(self.family, self.own(at.params), at.values)
        return replace(self, rounding=rounding), str(rounding) if rounding else None

    @property
    def whole_numbers(self) -> bool:
        return self.family.discrete

    def empirical(self, observed: Observations) -> tuple[Array, Array, str]:
        factor = np.ones(self.size) if observed.factor is None else observed.factor
        x, place = np.unique(observed.values[factor != 0], return_inverse=True)
        return x, np.cumsum(np.bincount(place, factor[factor != 0])) / factor.sum(), "data"

    def panels(self, at: Point, view: View) -> list[Panel]:
        total = float(evaluated(lambda: self.expected_size(at)))
        return [binning.histogram_panel(view, self.family, self.own(at.params), at.observed, total)]

    @inspects(otherwise=None)
    def _regrouped(self, params: Params, observed: Observations, raw: bool) -> Bound | None:
        """A table of every likely value, if that is smaller; or else one row an observation."""
        self.require_whole(observed)
        x = observed.values
        counts = np.ones(self.size) if observed.count is None else np.round(observed.count)
        total = int(counts.sum())
        if self.family.discrete and not raw:
            first, last = (self.family.quantile(1e-16, params, upper=u) for u in (False, True))
            first = min(first, x.min())
            last = max(last, x.max())
            if last - first < min(total, _WIDEST_TABLE):
                size = _GRID_STEP * int((last - first) // _GRID_STEP + 1)
                table = np.bincount((x - first).astype(int), counts, size).astype(x.dtype)
                grid = (first + np.arange(size)).astype(x.dtype)
                return replace(self, grid=grid, size=size), Observations(grid, frequencies=table)
        if observed.count is None:
            return None
        return replace(self, size=total), Observations(written_out(x, counts))


def is_normal_sample(problem: Problem) -> bool:
    family = problem.sole(SampleModel).model.family if problem.sole_offers(SampleModel) else None
    return type(family) is Normal
