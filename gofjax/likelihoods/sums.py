"""Cells that hold sums of event weights, with the sums of their squares as variances.

Such sums have no likelihood, since the law of the weights is unknown. The cost only weighs the
cells against each other, so errors come from a sandwich with the stated variances.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.core.alignment import require_aligned
from gofjax.core.compilation import compiled
from gofjax.core.inputs import as_floats, masks_of, refuse_rows, require_finite
from gofjax.core.parameters import Space
from gofjax.core.records import Array, PyTree, is_traced, namespace, record, replace, to_host
from gofjax.likelihoods import expansion
from gofjax.likelihoods.base import Likelihood
from gofjax.likelihoods.cells import Cells, merging_groups
from gofjax.likelihoods.expansion import Expansion, Unpack
from gofjax.likelihoods.weights import Weights, weigh
from gofjax.numerics import samplers
from gofjax.numerics.counting import half_deviance

# A cell's scale comes from neighbours that hold at least this many effective events, (Σw)² / Σw².
_EVENTS_FOR_A_SCALE = 100
# Its variance, where weights cancel, comes from at least this many neighbours that have events.
_CELLS_FOR_A_VARIANCE = 4
# A cell with this many times the root of all the effective events can go by its own figures,
# and its neighbours must hold as many. With fewer, rare large weights could all be absent.
_SELF_SUFFICIENT = 10
# A tested cell expects at least this many effective events, and twice the root of them all.
_EVENTS_FOR_A_TEST = 25


class Totals(NamedTuple):
    sums: Array
    variances: Array


@record
class Sums(Likelihood):
    """`counts` is the likelihood that the cells would have if they held plain counts.

    With positive weights the cost is Poisson's, for counts in units of `scale`. Where weights
    cancel (`signed`), it is that of least squares with variances `scale`.
    """

    counts: Any
    # The user's variances, until `prepare` puts them with the data.
    variances: Any
    scale: Array = None
    signed: Array = None
    # For a test of fit, the group that each cell is merged into.
    groups: Array | None = None

    weighted_events = True
    factored = True
    fitted_to_cells = False
    convention = "sandwich, from the variances of the sums"

    @property
    def parameters(self) -> dict[str, bool] | None:
        return self.counts.parameters

    def arrange(self, p0: PyTree, fixed: PyTree) -> PyTree:
        return self.counts.arrange(p0, fixed)

    @property
    def limits(self) -> dict[str, tuple[float | None, float | None]]:
        return self.counts.limits

    def prepare(self, space: Space, data: Any) -> tuple[Likelihood, PyTree, Weights]:
        require_aligned(sums=data, variances=self.variances)
        sums, variances = (
            as_floats(name, np.ma.filled(given, 0) if masks_of(given) else given, space.dtype)
            for name, given in (("sums", data), ("variances", self.variances))
        )
        if variances.shape != sums.shape:
            raise ValueError(
                f"variances has shape {variances.shape}, but the sums have {sums.shape}. Give "
                "each cell's sum of squared weights."
            )
        require_finite("sums", sums)
        require_finite("variances", variances)
        masks, positive = masks_of((data, self.variances)), namespace(sums).maximum(sums, 0)
        absent = np.any(masks, 0)
        counts, _, weights = self.counts.prepare(
            space, np.ma.array(positive, mask=absent) if masks else positive
        )
        totals = Totals(*((values * ~absent).reshape(-1) for values in (sums, variances)))
        remedy = "Give each cell's sum of squared weights, which is 0 only for an empty cell."
        refuse_rows(totals.variances < 0, "variances is negative", remedy, "cell")
        refuse_rows((totals.variances == 0) & (totals.sums != 0), "variances is 0", remedy, "cell")
        # Variances that equal the means are Poisson's own law.
        if self.variances is data or (not is_traced(totals) and np.array_equal(*totals)):
            return replace(counts, fractional=True), totals.sums, weights
        scale, signed = to_host(_scales(totals))
        return Sums(counts, None, scale, signed), totals, weights

    def guess(self, space: Space, data: Totals, weights: Weights) -> Array:
        return self.counts.guess(space, jnp.maximum(data.sums, 0), weights)

    def fault(self, params: PyTree, data: Totals) -> str | None:
        return self.counts.fault(params, data.sums)

    def fitted(self, params: PyTree, data: Totals) -> Array:
        """The expected sums. A model of their shape alone gets the total that suits it best."""
        mean = self.counts.mean(params)
        if self.counts.trials is None:
            return mean
        say = jnp.where(self.signed, mean, 1) / self.scale
        return mean * (jnp.sum(say * data.sums) / jnp.sum(say * mean))

    def log_prob(self, params: PyTree, data: Totals) -> Array:
        return -self._terms(self.fitted(params, data), data.sums)

    def capacity(self, data: Totals) -> float:
        return self.counts.capacity(data.sums)

    def magnitude(self, data: Totals) -> Array:
        return jnp.sum(effective_events(*data)) + len(data.sums)

    def expand(
        self, unpack: Unpack, theta: Array, data: Totals, weights: Weights, stable: bool
    ) -> Expansion:
        fitted, slopes = expansion.jacobian(lambda t: self.fitted(unpack(t), data), theta)
        precision = weigh(self._precision(fitted), weights.factor)
        pull = jnp.where(
            precision > 0, (fitted - data.sums) * precision, weigh(1 / self.scale, weights.factor)
        )
        value = jnp.sum(weigh(self._terms(fitted, data.sums), weights.factor))
        return expansion.gauss_newton(value, slopes, pull, precision, stable)

    def information(self, unpack: Unpack, theta: Array, data: Totals, weights: Weights) -> Array:
        return jax.jacfwd(lambda t: self.expand(unpack, t, data, weights, False).gradient)(theta)

    def score_variance(self, unpack: Unpack, theta: Array, data: Totals, weights: Weights) -> Array:
        fitted, slopes = expansion.jacobian(lambda t: self.fitted(unpack(t), data), theta)
        gains = (slopes * self._precision(fitted)).T
        return expansion.outer_sum(gains, weigh(data.variances, weights.count))

    def irregular(self, space: Space, theta: Array) -> Array | None:
        return self.counts.irregular(space, theta)

    @property
    def title(self) -> str:
        return (
            self.counts.title.replace("Poisson fit", "Fit").replace("Multinomial fit", "Fit")
            + " of weighted events"
        )

    def remarks(self, params: PyTree) -> list[str]:
        return self.counts.remarks(params)

    def binned(self, bins: Any, params: PyTree, data: Totals, weights: Weights) -> "Sums":
        super().binned(bins, params, data, weights)
        expected = to_host(compiled(Sums.fitted)(self, params, data))
        return replace(self, groups=testable_groups(data, weigh(expected, weights.mask)))

    def cells(self, params: PyTree, data: Totals, weights: Weights) -> Cells | None:
        if self.groups is None:
            return None
        columns = (*data, self.fitted(params, data))
        sums, variances, expected = (
            jnp.zeros_like(column).at[self.groups].add(weigh(column, weights.count))
            for column in columns
        )
        return Cells.of_sums(sums, expected, variances, self.counts.trials is not None)

    def resample(
        self, key: Array, params: PyTree, data: Totals, weights: Weights
    ) -> tuple[Totals, Weights]:
        """Events of one weight, and of both signs if need be, with each cell's sum and variance."""
        sums, variances = data
        size = jnp.where(variances > 0, variances / jnp.maximum(abs(sums), variances**0.5), 1)
        rates = (variances / size**2 + jnp.stack([sums, -sums]) / size) / 2
        plus, minus = samplers.poisson(key, jnp.maximum(rates, 0)).astype(sums.dtype)
        return Totals(size * (plus - minus), size**2 * (plus + minus)), weights

    def _terms(self, fitted: Array, sums: Array) -> Array:
        poisson = half_deviance(*(jnp.where(self.signed, 1, value) for value in (sums, fitted)))
        return jnp.where(self.signed, (fitted - sums) ** 2 / 2, poisson) / self.scale

    def _precision(self, fitted: Array) -> Array:
        variance = jnp.where(self.signed, 1, fitted) * self.scale
        usable = variance > jnp.finfo(variance.dtype).tiny ** 0.5 * self.scale**2
        return jnp.where(usable, 1 / jnp.where(usable, variance, 1), 0)


def effective_events(sums: Array, variances: Array) -> Array:
    """How many unweighted events would be as precise."""
    return sums**2 / jnp.where(variances > 0, variances, jnp.inf)


def testable_groups(totals: Totals, expected: Array) -> np.ndarray:
    """Groups of neighbouring cells, each large enough for its sum to be near normal.

    A cell's own variance is not used: cells where it is low by chance would then stand alone.
    """
    events = np.abs(expected) / to_host(_typical_weights(totals))
    return merging_groups(events, max(_EVENTS_FOR_A_TEST, 2 * events.sum() ** 0.5))


@compiled
def _scales(totals: Totals) -> tuple[Array, Array]:
    """Each cell's scale, and whether any weights cancel.

    A scale that moved with the cell's own sum would bias the fit, so it comes from its neighbours.
    """
    sums, variances = totals = jax.lax.stop_gradient(totals)
    signed = jnp.any((sums < 0) | (sums**2 < (1 - 1e-3) * variances))
    columns = jnp.stack([variances, jnp.ones_like(sums), (variances > 0).astype(sums.dtype)])
    squares, cells, _ = _neighbours(columns, lambda near: near[2] >= _CELLS_FOR_A_VARIANCE)
    typical = jnp.where(_stands_alone(totals) | (squares == 0), variances, squares / cells)
    return jnp.where(signed, typical, _typical_weights(totals)), signed


@compiled
def _typical_weights(totals: Totals) -> Array:
    """Σw² / Σw about each cell."""
    own = jnp.stack([*totals, effective_events(*totals)])
    wanted = jnp.maximum(_EVENTS_FOR_A_SCALE, _SELF_SUFFICIENT * jnp.sum(own[2]) ** 0.5)
    near = _neighbours(own, lambda near: near[2] >= wanted)
    sums, variances, _ = jnp.where(_stands_alone(totals) | (near[1] == 0), own, near)
    return variances / jnp.maximum(jnp.abs(sums), variances**0.5)


def _stands_alone(totals: Totals) -> Array:
    events = effective_events(*totals)
    return events >= _SELF_SUFFICIENT * jnp.sum(events) ** 0.5


def _neighbours(columns: Array, enough: Any) -> Array:
    """Each row summed over the nearest other cells: 1, 2, 4, ... on each side, until `enough`."""
    size = columns.shape[1]

    def shifted(rows: Array, by: int) -> Array:
        return jnp.pad(rows, ((0, 0), (size, size)))[:, size - by : 2 * size - by]

    left, right, reach = shifted(columns, 1), shifted(columns, -1), 1
    near = left + right
    while reach < size - 1:
        left, right, reach = left + shifted(left, reach), right + shifted(right, -reach), 2 * reach
        near = jnp.where(enough(near), near, left + right)
    return near
