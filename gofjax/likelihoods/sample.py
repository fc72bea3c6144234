"""Independent values from one family."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.core.alignment import require_aligned
from gofjax.core.inputs import (
    NOT_FREQUENCIES,
    as_column,
    describe_rows,
    refuse_rows,
    require_finite,
)
from gofjax.core.parameters import Space
from gofjax.core.records import (
    Array,
    is_traced,
    namespace,
    record,
    replace,
    static,
    under_transform,
)
from gofjax.distributions import numerical
from gofjax.distributions.family import Family, Params
from gofjax.likelihoods import binning, expansion, recording
from gofjax.likelihoods.base import NO_LAW_OF_WEIGHTS, Likelihood, float_dtype
from gofjax.likelihoods.cells import Cells
from gofjax.likelihoods.counts import planned
from gofjax.likelihoods.expansion import Expansion, Unpack
from gofjax.likelihoods.of_family import OfFamily, central_moments
from gofjax.likelihoods.weights import ONCE, Weights
from gofjax.numerics import samplers, weighted
from gofjax.numerics.elementary import sort

# A table of frequencies is written out in full to simulate it, up to this many values.
_MOST_EXPANDED = 50_000_000
_GRID_STEP = 16


@record
class Sample(OfFamily):
    """The data are the values. See `gj.fit_distribution`."""

    family: Family
    # The user's frequencies and event weights, until `prepare` hands them over.
    given: Weights = ONCE
    size: int = static(default=0)
    bins: binning.Bins | None = None
    rounding: recording.Rounding | None = None
    # If present, a replicate is a table: the frequency of each of these whole numbers.
    grid: Array | None = None
    # For weighted events, Σw² / Σw. Weights are kept in this unit, in which their sum is as
    # precise as a count, so that the cost has its due say in a sum.
    event_unit: Array | None = None

    def prepare(self, space: Space, data: Any) -> tuple[Self, Any, Weights]:
        x = as_column("data", data, space.dtype)
        require_finite("data", x)
        ready, weights = self._weighted(data, x)
        if (factor := weights.factor) is not None and not is_traced(x, factor):
            x = np.where(factor != 0, x, x[np.argmax(factor)])  # an unseen value may be anything
        self._require_support(x, space)
        return ready, x, weights

    @property
    def weighted_events(self) -> bool:
        return self.event_unit is not None

    def typical_data(self, params: Params) -> Array:
        size = planned(self.size)
        return self.family.quantile((np.arange(size) + 0.5) / size, self._own(params))

    def log_prob(self, params: Params, data: Array) -> Array:
        return self.family.masked_density(data, params)

    def sample(self, key: Array, params: Params) -> Array:
        x = self.family.draw(key, self._own(params), (self.size,)).astype(float_dtype(params))
        return x if self.rounding is None else self.rounding.apply(x)

    def units(self, data: Any) -> int:
        return self.size

    def for_block(self) -> Likelihood:
        return self

    def points(self, data: Array, weights: Weights) -> tuple[Array, Array | None]:
        return data, weights.factor

    def closed_form(self, space: Space, data: Any, weights: Weights) -> Array | None:
        return self._estimate(space, data, weights.factor) if self.family.exact else None

    def confine(self, space: Space, data: Any, weights: Weights) -> Space:
        if not any(name in space.names for name in self.family.edges):
            return space
        least, most = self._extremes(data, weights)
        low, high = (np.array([n == e for n in space.layout.names]) for e in self.family.edges)
        return replace(
            space,
            upper=jnp.where(low & (least < space.upper), least, space.upper),
            lower=jnp.where(high & (most > space.lower), most, space.lower),
            bounded=True,
        )

    def expand(
        self, unpack: Unpack, theta: Array, data: Any, weights: Weights, stable: bool
    ) -> Expansion:
        smooth = replace(self, family=self.family.smoothed())
        return Likelihood.expand(smooth, unpack, theta, data, weights, stable)

    @property
    def convention(self) -> str:
        if self.weighted_events:
            return "sandwich, from the squares of the event weights"
        return "expected information" if self._kinked else super().convention

    def information(self, unpack: Unpack, theta: Array, data: Any, weights: Weights) -> Array:
        """At a kink there is no second derivative to observe."""
        return self.expected_information(unpack, theta, data, weights) if self._kinked else None

    def expected_information(
        self, unpack: Unpack, theta: Array, data: Any, weights: Weights
    ) -> Array:
        x, chance = numerical.nodes(self.family, self._own(unpack(theta)))
        _, scores = expansion.jacobian(lambda t: self.log_prob(unpack(t), x), theta)
        scores = jnp.where(jnp.isfinite(scores) & (chance > 0), scores, 0)
        information = (
            (scores * chance) @ scores.T * self.expected_size(unpack(theta), data, weights)
        )
        return information.astype(theta.dtype)

    def expected_size(self, params: Params, data: Array, weights: Weights) -> Array:
        return self.units(data) if (factor := weights.factor) is None else factor.sum()

    @property
    def title(self) -> str:
        return f"Fit of the {self.family.name} distribution{self._of_events}"

    def fault(self, params: Params, data: Any) -> str | None:
        x, _ = self.points(data, ONCE)
        if np.all(x == x[0]):
            return "every value is the same, so the likelihood is unbounded"
        poles = self.log_prob(params, data) == np.inf
        if poles.any():
            return f"the density is infinite in {describe_rows(poles)}: the likelihood is unbounded"
        return super().fault(params, data)

    def raw(self, data: Array, weights: Weights, count: int) -> Array:
        if weights.count is None:
            return data
        return jnp.repeat(data, jnp.round(weights.count).astype(int), total_repeat_length=count)

    def moments(self, params: Params, data: Array, weights: Weights) -> tuple[Any, ...]:
        own = self._own(params)
        values, limit = (
            central_moments(self.family.shape_moments(own)),
            self.family.moment_limit(own),
        )
        return [jnp.where(limit > k, v, jnp.nan) for k, v in enumerate(values, 1)], data, weights

    @property
    def default_test(self) -> str:
        return "pearson" if self.family.discrete or self.weighted_events else "ad"

    @property
    def fitted_to_cells(self) -> bool:
        return False

    def binned(self, bins: Any, params: Params, data: Array, weights: Weights) -> Self:
        choose = binning.choose_for_events if self.weighted_events else binning.choose
        return replace(self, bins=choose(bins, self.family, self._own(params), data, weights))

    def cells(self, params: Params, data: Array, weights: Weights) -> Cells | None:
        if self.bins is None:
            return None
        return self.bins.cells(self.family, params, data, weights)

    def ordered_tails(self, params: Params, data: Array) -> tuple[Array, Array]:
        if self.family.discrete:
            return super().ordered_tails(params, data)
        return self.family.masked_tails(sort(data), params)

    def recorded_like(self, params: Params, data: Array) -> tuple[Likelihood, str | None]:
        if self.family.discrete or is_traced(params, data) or under_transform():
            return self, None
        rounding = recording.detect(self.family, self._own(params), data)
        return replace(self, rounding=rounding), None if rounding is None else str(rounding)

    @property
    def can_simulate(self) -> bool:
        return not self.weighted_events

    @property
    def whole_numbers(self) -> bool:
        return self.family.discrete

    def effective_count(self, params: Params, data: Array, weights: Weights) -> Array:
        each = self.family.shape_moments(self._own(params))[1] if self.family.discrete else 1.5
        return self.rows(data, weights) * jnp.minimum(each, 1.5)

    def asimov(
        self, params: Params, data: Array, weights: Weights
    ) -> tuple[Likelihood, Array, Weights]:
        x, chance = numerical.nodes(self.family, self._own(params))
        usable = (chance > 0) & jnp.isfinite(self.log_prob(params, x))
        counts = jnp.where(usable, chance, 0) * self.expected_size(params, data, weights)
        return (
            replace(self, size=len(x)),
            jnp.where(usable, x, x[jnp.argmax(counts)]),
            Weights(frequencies=counts),
        )

    def for_simulation(
        self, params: Params, data: Array, weights: Weights, raw: bool
    ) -> tuple[Likelihood, Array, Weights]:
        if self.weighted_events:
            raise ValueError(NO_LAW_OF_WEIGHTS)
        if is_traced(self, params, data, weights) or under_transform():
            if weights.count is not None:
                raise ValueError("Under jit or vmap, a sample with weights cannot be simulated.")
            return self, data, ONCE
        self.require_whole(data, weights)
        counts = np.ones(len(data)) if weights.count is None else np.round(weights.count)
        total = int(counts.sum())
        if self.family.discrete and not raw:
            first, last = (
                self.family.quantile(1e-16, self._own(params), upper=u) for u in (False, True)
            )
            first, last = min(first, data.min()), max(last, data.max())
            if last - first < min(total, 1e6):  # then the table is the smaller of the two
                size = _GRID_STEP * int((last - first) // _GRID_STEP + 1)
                table = np.bincount((data - first).astype(int), counts, size).astype(data.dtype)
                grid = (first + np.arange(size)).astype(data.dtype)
                return replace(self, grid=grid, size=size), grid, Weights(frequencies=table)
        if weights.count is None:
            return self, data, ONCE
        if total > _MOST_EXPANDED:
            raise ValueError(
                f"The weights sum to {total:,}, and at most {_MOST_EXPANDED:,} values can be "
                "simulated one by one. Fit the counts with gj.fit_histogram."
            )
        return replace(self, size=total), np.repeat(data, counts.astype(int)), ONCE

    def redraw(self, key: Array, params: Params, weights: Weights) -> tuple[Array, Weights]:
        if self.grid is None:
            return self.sample(key, params), ONCE
        assert weights.count is not None
        shares = jnp.exp(self.family.masked_density(self.grid, params))
        counts = samplers.multinomial(key, weights.count.sum(), shares).astype(self.grid.dtype)
        return jnp.where(counts > 0, self.grid, self.grid[jnp.argmax(counts)]), Weights(
            frequencies=counts
        )

    @property
    def _kinked(self) -> bool:
        return self.family.smoothed() is not self.family

    def _own(self, params: Params) -> Params:
        return {name: params[name] for name in self.family.limits}

    def _extremes(self, data: Any, weights: Weights) -> tuple[Array, Array]:
        """The support must start by the first of these, and end no sooner than the second."""
        return weighted.extremes(data, weighted.shares(data, weights.factor))

    @property
    def _of_events(self) -> str:
        return " to weighted events" * self.weighted_events

    def _weighted(self, data: Any, x: Array) -> tuple[Self, Weights]:
        """The likelihood for the values `x`, which the user gave as `data`; and their weights."""
        given = {"weights": self.given.frequencies, "event_weights": self.given.events}
        require_aligned(data=data, **given)
        columns = {k: as_column(k, v, x.dtype, len(x)) for k, v in given.items() if v is not None}
        for name, column in columns.items():
            require_finite(name, column)
        frequencies, events, unit = columns.get("weights"), columns.get("event_weights"), None
        if frequencies is not None:
            refuse_rows(frequencies < 0, "weights is negative", NOT_FREQUENCIES)
            refuse_rows(frequencies.sum() == 0, "weights are all zero", "There is nothing to fit.")
        if events is not None:
            factor = Weights(frequencies=frequencies, events=events).factor
            assert factor is not None
            refuse_rows(
                factor.sum() <= 0,
                "event_weights do not have a positive sum",
                "There is nothing to fit.",
            )
            unit = namespace(factor).asarray((factor * events).sum() / factor.sum())
            events = events / unit
        ready = replace(self, given=ONCE, size=len(x), event_unit=unit)
        return ready, Weights(frequencies=frequencies, events=events)

    def _require_support(self, x: Array, space: Space, name: str = "data") -> None:
        if is_traced(x, space):
            return
        family, names = self.family, space.layout.names
        # Ends that depend on a free parameter come out as NaN, which no value is beyond.
        held = {
            k: space.values[i] if i in space.held else np.float64("nan")
            for i, k in enumerate(names)
        }
        with jax.ensure_compile_time_eval():
            low, high = (float(end) for end in family.support(held))
        if family.edges[0] and np.isnan(low):
            low = space.lower[names.index(family.edges[0])]
        remedy = "Choose another family, or correct those rows."
        refuse_rows(
            np.isfinite(x) & ((x < low) | (x > high)),
            f"{name} is outside the support of the {family.name} family",
            remedy,
        )
        if family.discrete:
            whole = f"{name} is not a whole number, as the {family.name} family needs,"
            refuse_rows(x != np.floor(x), whole, remedy)
