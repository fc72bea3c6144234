"""Cells that hold sums of event weights, with the sums of their squares as variances.

Such sums have no likelihood, since the law of the weights is unknown. The cost only weighs the
cells against each other, so errors come from a sandwich with the stated variances.
"""

from collections.abc import Callable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import to_host, xp
from gofjax.engine.base.records import Array, PyTree, record, replace
from gofjax.engine.base.shell import holds
from gofjax.engine.compilation import compiled, evaluated
from gofjax.inputs.alignment import require_aligned
from gofjax.inputs.arrays import as_floats, masks_of, refuse_rows, require_finite
from gofjax.likelihoods.common.effective_events import (
    Totals,
    cell_scales,
    effective_events,
    testable_groups,
)
from gofjax.likelihoods.counts.tally import Tally
from gofjax.model import expansion
from gofjax.model.capabilities.cases import Cases
from gofjax.model.capabilities.curvature import Curvature
from gofjax.model.capabilities.display import Display, Panel, View
from gofjax.model.capabilities.drawing import NO_LAW_OF_WEIGHTS, Drawing
from gofjax.model.capabilities.expectation import Expectation
from gofjax.model.capabilities.reporting import Reporting
from gofjax.model.capabilities.shortcuts import Shortcuts, guess
from gofjax.model.capabilities.support import Support, irregular
from gofjax.model.capabilities.tabulation import ALREADY_IN_CELLS, Tabulation
from gofjax.model.cells import Cells
from gofjax.model.expansion import Expansion
from gofjax.model.model import Point
from gofjax.model.observations import Observations, weigh
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem
from gofjax.numerics import samplers
from gofjax.numerics.counting import half_deviance
from gofjax.numerics.jacobians import hessian, jacobian


def bind_cells(
    bind_counts: Callable[[Any], tuple[Tally, Observations]], space: Space, data: Any, given: Any
) -> Problem:
    """The problem of counts; or if variances are `given`, of sums of weights in the same cells."""
    if given is None:
        return Problem.of(*bind_counts(data), space)
    require_aligned(sums=data, variances=given)
    sums, variances = (
        as_floats(name, np.ma.filled(column, 0) if masks_of(column) else column, space.dtype)
        for name, column in (("sums", data), ("variances", given))
    )
    if variances.shape != sums.shape:
        raise ValueError(
            f"variances has shape {variances.shape}, but the sums have {sums.shape}. Give each "
            "cell's sum of squared weights."
        )
    require_finite("sums", sums)
    require_finite("variances", variances)
    masks = masks_of((data, given))
    positive = xp.maximum(sums, 0)
    absent = np.any(masks, 0)
    counts, observed = bind_counts(np.ma.array(positive, mask=absent) if masks else positive)
    sums, variances = ((values * ~absent).reshape(-1) for values in (sums, variances))
    remedy = "Give each cell's sum of squared weights, which is 0 only for an empty cell."
    refuse_rows(variances < 0, "variances is negative", remedy, "cell")
    refuse_rows((variances == 0) & (sums != 0), "variances is 0", remedy, "cell")
    # Variances that equal the means are Poisson's own law.
    if given is data or holds((sums == variances).all()):
        return Problem.of(replace(counts, fractional=True), replace(observed, values=sums), space)
    model = WeightedCells(counts, *to_host(cell_scales(Totals(sums, variances))))
    return Problem.of(model, replace(observed, values=sums, variances=variances), space)


@record
class WeightedCells(Curvature, Cases, Tabulation, Shortcuts, Support, Reporting, Display):
    """`counts` is the model that the cells would have if they held counts.

    With positive weights the cost is Poisson's, for counts in units of `scale`. Where weights
    cancel (`signed`), it is that of least squares with variances `scale`.
    """

    counts: Tally
    scale: Array
    signed: Array
    # For a test of fit, the group that each cell is merged into.
    groups: Array | None = None

    factored = separable = exchangeable = True

    convention = "sandwich, from the variances of the sums"
    edge_parameters = ()
    lacks = dict.fromkeys((Drawing, Expectation), NO_LAW_OF_WEIGHTS)

    def fitted(self, params: PyTree, sums: Array) -> Array:
        """The expected sums. A model of their shape alone gets the total that suits it best."""
        mean = self.counts.mean(params)
        if self.counts.trials is None:
            return mean
        say = jnp.where(self.signed, mean, 1) / self.scale
        return mean * (jnp.sum(say * sums) / jnp.sum(say * mean))

    def log_prob(self, params: PyTree, values: Array) -> Array:
        return -self._terms(self.fitted(params, values), values)

    def expand(self, at: Point, stable: bool) -> Expansion:
        fitted, slopes = self._slopes(at)
        factor = at.observed.factor
        precision = weigh(self._precision(fitted), factor)
        first = jnp.where(
            precision > 0, (fitted - at.values) * precision, weigh(1 / self.scale, factor)
        )
        value = jnp.sum(weigh(self._terms(fitted, at.values), factor))
        return expansion.gauss_newton(value, slopes, first, precision, stable)

    def information(self, at: Point) -> Array:
        def cost(theta: Array) -> Array:
            terms = self._terms(self.fitted(at.space.unpack(theta), at.values), at.values)
            return jnp.sum(weigh(terms, at.observed.factor))

        return hessian(cost, at.theta)

    def magnitude(self, observed: Observations) -> Array:
        return jnp.sum(effective_events(*_totals(observed))) + observed.values.size

    def score_variance(self, at: Point) -> Array:
        fitted, slopes = self._slopes(at)
        variances = _totals(at.observed).variances
        gains = (slopes * self._precision(fitted)).T
        return expansion.outer_sum(gains, weigh(variances, at.observed.count))

    def resample(self, key: Array, at: Point) -> Observations:
        """Events of one weight, and of both signs if need be, with each cell's sum and variance."""
        sums, variances = _totals(at.observed)
        size = jnp.where(variances > 0, variances / jnp.maximum(jnp.abs(sums), variances**0.5), 1)
        rates = (variances / size**2 + jnp.stack([sums, -sums]) / size) / 2
        plus, minus = samplers.poisson(key, jnp.maximum(rates, 0)).astype(sums.dtype)
        sums = size * (plus - minus)
        variances = size**2 * (plus + minus)
        return replace(at.observed, values=sums, variances=variances)

    def binned(self, at: Point, bins: Any) -> Self:
        if bins is not None:
            raise ValueError(ALREADY_IN_CELLS)
        expected = to_host(compiled(WeightedCells.fitted)(self, at.params, at.values))
        return replace(
            self, groups=testable_groups(_totals(at.observed), weigh(expected, at.observed.mask))
        )

    def cells(self, at: Point) -> Cells | None:
        if self.groups is None:
            return None
        sums, variances, expected = (
            jnp.zeros_like(column).at[self.groups].add(weigh(column, at.observed.count))
            for column in (*_totals(at.observed), self.fitted(at.params, at.values))
        )
        return Cells.of_sums(sums, expected, variances, self.counts.trials is not None)

    def guess(self, at: Point) -> Array:
        positive = Observations(jnp.maximum(at.values, 0))
        return guess(Problem.of(self.counts, positive, at.space))

    def irregular(self, at: Point) -> Array:
        return irregular(Problem.of(self.counts, at.observed, at.space), at.theta)

    def capacity(self, at: Point) -> float:
        return self.counts.capacity(at)

    def fault(self, at: Point) -> str | None:
        return self.counts.fault(at)

    def remarks(self, at: Point) -> list[str]:
        return self.counts.remarks(at)

    @property
    def title(self) -> str:
        title = self.counts.title.replace("Poisson f", "F").replace("Multinomial f", "F")
        return f"{title} of weighted events"

    def panels(self, at: Point, view: View) -> list[Panel]:
        fitted = evaluated(lambda: self.fitted(at.params, at.values))
        panel = self.counts.panel_of(view, at.observed, fitted)
        x, y = panel.labels
        return [panel._replace(labels=(x, y.replace("count", "sum of weights")))]

    def _slopes(self, at: Point) -> tuple[Array, Array]:
        unpack = at.space.unpack
        reverse = at.observed.mask is None
        return jacobian(lambda t: self.fitted(unpack(t), at.values), at.theta, reverse)

    def _terms(self, fitted: Array, sums: Array) -> Array:
        poisson = half_deviance(*(jnp.where(self.signed, 1, value) for value in (sums, fitted)))
        return jnp.where(self.signed, (fitted - sums) ** 2 / 2, poisson) / self.scale

    def _precision(self, fitted: Array) -> Array:
        variance = jnp.where(self.signed, 1, fitted) * self.scale
        usable = variance > jnp.finfo(variance.dtype).tiny ** 0.5 * self.scale**2
        return jnp.where(usable, 1 / jnp.where(usable, variance, 1), 0)


def _totals(observed: Observations) -> Totals:
    assert observed.variances is not None
    return Totals(observed.values, observed.variances)
