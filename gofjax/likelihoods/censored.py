"""Samples in which some values are known only to lie in an interval."""

import jax.numpy as jnp
import numpy as np

from gofjax.core.inputs import refuse_rows, require_finite
from gofjax.core.records import Array, namespace, record, replace
from gofjax.distributions.family import Params
from gofjax.likelihoods import expansion
from gofjax.likelihoods.capabilities.cdf import Cdf
from gofjax.likelihoods.capabilities.display import Display
from gofjax.likelihoods.capabilities.drawing import Drawing
from gofjax.likelihoods.capabilities.expectation import Expectation
from gofjax.likelihoods.capabilities.moments import SampleMoments
from gofjax.likelihoods.capabilities.tabulation import Tabulation
from gofjax.likelihoods.model import Point
from gofjax.likelihoods.observations import Observations
from gofjax.likelihoods.unbinned import Unbinned
from gofjax.numerics import weighted

Interval = tuple[Array, Array]
_UNKNOWN = (
    "With censored data this would need to know how the censoring came about, which the data do "
    "not say. Use maximum likelihood, the cases bootstrap and profile intervals; to judge a "
    "family, compare it with a wider one by gj.lr_test or by AIC."
)


@record
class CensoredModel(Unbinned):
    """The values are (low, high), ends included, and equal for a value that is known exactly."""

    ranked = False
    lacks = dict.fromkeys((Drawing, Expectation, Tabulation, Cdf, SampleMoments), _UNKNOWN) | {
        Display: "A histogram cannot show censored values. Use gj.plot_cdf(fit)."
    }

    def log_prob(self, params: Params, values: Interval) -> Array:
        low, high = values
        exact, family = low == high, self.family
        # Each formula gets a harmless stand-in where the other applies.
        density = family.masked_density(jnp.where(exact, low, jnp.inf), params)
        after = jnp.where(exact, -jnp.inf, family.before(low))
        return jnp.where(
            exact, density, family.log_between(after, jnp.where(exact, jnp.inf, high), params)
        )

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

    def information(self, at: Point) -> Array | None:
        if not self.kinked:
            return None
        rows, _ = self.scores(replace(at, observed=Observations(at.values)))
        return expansion.outer_sum(rows, at.observed.factor)

    @property
    def title(self) -> str:
        return f"Fit of the {self.family.name} distribution to censored data"

    def composition(self, observed: Observations) -> str | None:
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

    def empirical(self, observed: Observations) -> tuple[Array, Array, str]:
        low, high = observed.values
        if np.any((low != high) & (high != np.inf)):
            raise TypeError("Only right-censored data have a Kaplan-Meier curve to draw.")
        factor = np.ones(len(low)) if observed.factor is None else observed.factor
        x, place = np.unique(low, return_inverse=True)
        events = np.bincount(place, factor * (low == high))
        at_risk = np.cumsum(np.bincount(place, factor)[::-1])[::-1]
        return x, 1 - np.cumprod(1 - events / np.maximum(at_risk, 1e-300)), "Kaplan-Meier"


def as_intervals(x: Array, lower: Array | None, censored: Array | None) -> Interval:
    if lower is None:
        require_finite("data", x)
    else:
        remedy = "Each observation lies from lower to data; one end may be infinite."
        refuse_rows(~(lower <= x), "lower is above data, or one is NaN,", remedy)
        refuse_rows((abs(lower) == np.inf) & (abs(x) == np.inf), "both ends are infinite", remedy)
    high = x
    if censored is not None:
        neither = (censored != 0) & (censored != 1)
        refuse_rows(neither, "censored is not true or false", "Give booleans.")
        high = namespace(x, censored).where(censored == 1, np.inf, x).astype(x.dtype)
    return x if lower is None else lower, high
