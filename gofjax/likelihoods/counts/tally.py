"""What models of counts in cells share, whether they are Poisson or multinomial."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, Number, PyTree, replace
from gofjax.engine.base.shell import holds
from gofjax.engine.compilation import evaluated
from gofjax.inputs.arrays import (
    NOT_COUNTS,
    as_floats,
    describe_rows,
    refuse_rows,
    require_finite,
    require_whole,
)
from gofjax.likelihoods.common.response import Response
from gofjax.model.capabilities.cases import equal_roots
from gofjax.model.capabilities.display import Display, Panel, View, cells_panel
from gofjax.model.capabilities.drawing import Drawing
from gofjax.model.capabilities.reporting import Reporting
from gofjax.model.capabilities.tabulation import Tabulation
from gofjax.model.cells import Cells
from gofjax.model.model import Point
from gofjax.model.observations import Observations, weigh
from gofjax.numerics import samplers
from gofjax.numerics.counting import half_deviance, saturated_poisson
from gofjax.numerics.jacobians import hessian


class Tally(Response, Drawing, Tabulation, Reporting, Display):
    """Counts about their means. A multinomial is the same cost with the total held."""

    # The fixed number of observations, or None for Poisson counts.
    trials: Array | None
    # Whether the user vouched that the counts have Poisson's variance, whole or not.
    fractional: bool

    exchangeable = False
    fitted_to_cells = True

    def panel_of(self, view: View, observed: Observations, expected: Array) -> Panel:
        """The picture of any contents of these cells."""
        seen = np.where(True if observed.mask is None else observed.mask, observed.values, np.nan)
        return cells_panel(view, seen, expected, observed.variances)

    def panels(self, at: Point, view: View) -> list[Panel]:
        return [self.panel_of(view, at.observed, evaluated(lambda: self.mean(at.params)))]

    def loss(self, predicted: Array, values: Array) -> Array:
        return half_deviance(values, predicted)

    def loss_slope(self, predicted: Array, values: Array) -> Array:
        return 1 - values / jnp.where(values > 0, predicted, 1)

    def working_weights(self, predicted: Array) -> Array:
        possible = predicted >= jnp.finfo(predicted.dtype).tiny  # below that, 1 / x overflows
        return jnp.where(possible, 1 / jnp.where(possible, predicted, 1), 0)

    def log_prob(self, params: PyTree, values: Array) -> Array:
        terms = saturated_poisson(values) - self.costs(params, values)
        if self.trials is None:
            return terms
        return terms - saturated_poisson(self.trials) / terms.size

    def sample(self, key: Array, params: PyTree) -> Array:
        mean = self.mean(params)
        if self.trials is None:
            return samplers.poisson(key, mean).astype(mean.dtype)
        return samplers.multinomial(key, jnp.round(self.trials), mean).astype(mean.dtype)

    def magnitude(self, observed: Observations) -> Array:
        return jnp.sum(observed.values) + observed.values.size

    def information(self, at: Point) -> Array:
        predict = self._predict(at)
        factor = at.observed.factor
        return hessian(lambda t: jnp.sum(weigh(self.loss(predict(t), at.values), factor)), at.theta)

    def scores(self, at: Point) -> tuple[Array, Array | None]:
        if self.trials is None:
            return super().scores(at)
        # The observations are the trials: each cell's score occurs as often as its count.
        predicted, slopes = self.slopes(at)
        counts = at.values
        gain = self.loss_slope(predicted, 0 * counts) - self.loss_slope(predicted, 0 * counts + 1)
        return jnp.where(counts > 0, slopes * gain, 0).T, counts

    def information_roots(self, at: Point) -> Array:
        if self.trials is None:
            return super().information_roots(at)
        return equal_roots(at, self.trials)

    def resample(self, key: Array, at: Point) -> Observations:
        if self.trials is None:
            return super().resample(key, at)
        drawn = samplers.multinomial(key, jnp.round(self.trials), at.values)
        return replace(at.observed, values=drawn.astype(at.values.dtype))

    def cells(self, at: Point) -> Cells:
        cells = Cells.of_counts(at.values, self.mean(at.params), self.trials is not None)
        return cells.counted(at.observed.count)

    @property
    def separable(self) -> bool:
        return self.trials is None

    whole_numbers = separable

    def require_whole(self, observed: Observations) -> None:
        if not self.fractional:
            require_whole("counts", observed.values, NOT_COUNTS)

    def capacity(self, at: Point) -> float:
        return at.units - (self.trials is not None)

    def sample_size(self, at: Point) -> Number:
        if self.trials is None:
            return at.rows
        return self.trials

    def fault(self, at: Point) -> str | None:
        mean = evaluated(lambda: self.mean(at.params))
        for bad, fault in (
            (~np.isfinite(mean), "not finite"),
            (mean < 0, "negative"),
            ((mean == 0) & (at.values > 0), "0, though there are counts,"),
        ):
            if bad.any():
                return f"the expected count is {fault} in {describe_rows(bad, 'bin')}"
        return None


def planned(size: int | None) -> int:
    """The size of an experiment that has no data yet."""
    if not size:
        raise ValueError("With no data, the likelihood needs size=, the number of observations.")
    return size


def as_counts(name: str, values: Any, dtype: Any = None) -> Array:
    """Counts as floats. Expected counts pass through here too, so fractions are let through."""
    counts = as_floats(name, values, dtype)
    if counts.ndim == 0 or counts.size == 0:
        raise ValueError(f"{name} must be an array with one count for each cell.")
    require_finite(name, counts)
    refuse_rows(
        counts < 0,
        f"{name} is negative",
        "Give the raw counts, and put any background in the model instead of subtracting it. For "
        "sums of event weights, fit with variances=.",
    )
    return counts


def total_of(name: str, counts: Array) -> Array:
    """The number of trials behind multinomial counts."""
    total = counts.sum()
    if holds(total == 0):
        raise ValueError(f"{name} are all zero, so there are no observations to fit.")
    return xp.asarray(total)
