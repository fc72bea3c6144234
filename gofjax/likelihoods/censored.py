"""Samples in which some values are known only to lie in an interval."""

from typing import Any, NoReturn, Self

import jax.numpy as jnp
import numpy as np

from gofjax.core.alignment import require_aligned
from gofjax.core.inputs import as_column, refuse_rows, require_finite
from gofjax.core.parameters import Space
from gofjax.core.records import Array, is_traced, namespace, record, replace
from gofjax.distributions import catalogue
from gofjax.distributions.family import Params
from gofjax.likelihoods.expansion import Unpack, outer_sum
from gofjax.likelihoods.sample import Sample
from gofjax.likelihoods.weights import ONCE, Weights
from gofjax.numerics import weighted

Interval = tuple[Array, Array]


@record
class Censored(Sample):
    """The data are (low, high), ends included, and equal for a value that is known exactly."""

    # What the user said of the censoring, until `prepare` folds it into the data.
    above: Any = None
    lower: Any = None

    def prepare(self, space: Space, data: Any) -> tuple[Self, Interval, Weights]:
        require_aligned(data=data, censored=self.above, lower=self.lower)
        x = as_column("data", data, space.dtype)
        low, high = x, x
        if self.lower is None:
            require_finite("data", x)
        else:
            low = as_column("lower", self.lower, x.dtype, len(x))
            remedy = "Each observation lies from lower to data; one end may be infinite."
            refuse_rows(~(low <= x), "lower is above data, or one is NaN,", remedy)
            refuse_rows((abs(low) == np.inf) & (abs(x) == np.inf), "both ends are infinite", remedy)
        if self.above is not None:
            flags = as_column("censored", self.above, x.dtype, len(x))
            refuse_rows(
                (flags != 0) & (flags != 1), "censored is not true or false", "Give booleans."
            )
            high = namespace(x, flags).where(flags == 1, np.inf, x).astype(x.dtype)
        if not is_traced(low, high):
            self._require_support(np.where(low == high, x, np.inf), space)
        ready, weights = self._weighted(data, x)
        return replace(ready, above=None, lower=None), (low, high), weights

    def log_prob(self, params: Params, data: Interval) -> Array:
        low, high = data
        exact, family = low == high, self.family
        # Each formula gets a harmless stand-in where the other applies.
        density = family.masked_density(jnp.where(exact, low, jnp.inf), params)
        after = jnp.where(exact, -jnp.inf, family.before(low))
        return jnp.where(
            exact, density, family.log_between(after, jnp.where(exact, jnp.inf, high), params)
        )

    def points(self, data: Interval, weights: Weights) -> tuple[Array, Array | None]:
        low, high = data
        return jnp.where(
            high == jnp.inf, low, jnp.where(low == -jnp.inf, high, (low + high) / 2)
        ), weights.factor

    def closed_form(self, space: Space, data: Interval, weights: Weights) -> None:
        return None

    def guess(self, space: Space, data: Interval, weights: Weights) -> Array:
        theta = super().guess(space, data, weights)
        # An upper edge that starts on a censored value would make that value impossible.
        x, _ = self.points(data, weights)
        upper = np.array([name == self.family.edges[1] for name in space.names], bool)
        return jnp.clip(theta + jnp.where(upper, jnp.ptp(x) / 10, 0), *space.box)

    @property
    def convention(self) -> str:
        return (
            "empirical information"
            if self._kinked and not self.weighted_events
            else super().convention
        )

    def information(self, unpack: Unpack, theta: Array, data: Interval, weights: Weights) -> Array:
        if not self._kinked:
            return None
        return outer_sum(self.scores(unpack, theta, data, ONCE)[0], weights.factor)

    def expected_information(self, *_: Any) -> None:
        return None

    @property
    def title(self) -> str:
        return f"Fit of the {self.family.name} distribution to censored data"

    def composition(self, data: Interval, weights: Weights) -> str | None:
        low, high = data
        kinds = {
            "observed (failed)": low == high,
            "censored (the true value is higher)": high == np.inf,
            "censored on the left": low == -np.inf,
            "within an interval": (low < high) & np.isfinite(high - low),
        }
        count = 1 if weights.count is None else weights.count
        totals = [(np.sum(count * rows), kind) for kind, rows in kinds.items()]
        return ", ".join(f"{n:,.0f} {kind}" for i, (n, kind) in enumerate(totals) if n or i < 1)

    def _unknown(self, *_: Any) -> NoReturn:
        raise ValueError(
            "With censored data this would need to know how the censoring came about, which the "
            "data do not say. Use maximum likelihood, the cases bootstrap and profile intervals; "
            "to judge a family, compare it with a wider one by gj.lr_test or by AIC."
        )

    can_simulate = whole_numbers = False
    sample = asimov = for_simulation = binned = ordered_tails = moments = raw = _unknown  # type: ignore[assignment]

    def _extremes(self, data: Interval, weights: Weights) -> tuple[Array, Array]:
        low, high = data
        shares = weighted.shares(low, weights.factor)
        return weighted.extremes(high, shares)[0], weighted.extremes(low, shares)[1]


def sample(
    family: Any,
    size: int = 0,
    *,
    weights: Any = None,
    event_weights: Any = None,
    censored: Any = None,
    lower: Any = None,
) -> Sample:
    """The likelihood of independent values from a family, for `gj.fit`.

    `size` is the number of values, and is needed only where there are no data yet.
    """
    family, given = catalogue.family(family), Weights(frequencies=weights, events=event_weights)
    flags = np.ones(1) if is_traced(censored) else np.asarray(0 if censored is None else censored)
    if lower is None and not flags.any():
        return Sample(family, given, size)
    return Censored(family, given, size, above=censored, lower=lower)
