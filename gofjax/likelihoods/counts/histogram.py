"""A sample that is known only by its counts between edges."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.distributions import catalogue
from gofjax.distributions.base.family import Family, Params
from gofjax.engine.base.records import Array, record, static
from gofjax.engine.compilation import evaluated
from gofjax.inputs.arrays import as_floats
from gofjax.likelihoods.base.likelihood import Likelihood
from gofjax.likelihoods.common.binning import as_edges
from gofjax.likelihoods.common.of_family import FamilyModel, OfFamily
from gofjax.likelihoods.counts.tally import Tally, as_counts, planned, total_of
from gofjax.likelihoods.counts.weighted_cells import bind_cells
from gofjax.model.capabilities.display import Panel, View, counts_panel
from gofjax.model.capabilities.moments import SampleMoments, central_moments
from gofjax.model.model import Point
from gofjax.model.observations import Observations
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem
from gofjax.numerics import weighted


@record
class Histogram(OfFamily):
    family: Family
    edges: Any
    variances: Any
    size: int | None = static()

    def bind(self, space: Space, data: Any) -> Problem:
        def bind_counts(data: Any) -> tuple[HistogramModel, Observations]:
            counts = as_counts("counts", data, space.dtype)
            edges = as_edges("edges", self.edges, space.dtype)
            if counts.shape != (len(edges) - 1,):
                raise ValueError(
                    f"counts has shape {counts.shape}, but {len(edges)} edges make "
                    f"{len(edges) - 1} cells. Give one more edge than counts."
                )
            model = HistogramModel(self.family, edges, total_of("counts", counts))
            return model, Observations(counts)

        return bind_cells(bind_counts, space, data, self.variances)

    def typical_data(self, params: Params) -> Array:
        edges = as_edges("edges", self.edges, None)
        trials = as_floats("size", planned(self.size))
        return evaluated(lambda: HistogramModel(self.family, edges, trials).mean(params))


@record
class HistogramModel(FamilyModel, Tally, SampleMoments):
    """Multinomial counts. Predictions are logs, so a count far out in a tail keeps its cost."""

    family: Family
    edges: Array
    trials: Array
    fractional: bool = static(default=False)

    def linear_predictor(self, params: Params) -> Array:
        return jax.nn.log_softmax(self.family.log_cells(self.edges, params)) + jnp.log(self.trials)

    def mean(self, params: Params) -> Array:
        return jnp.exp(self.linear_predictor(params))

    def loss(self, predicted: Array, values: Array) -> Array:
        log_ratio = jnp.where(values > 0, predicted - jnp.log(jnp.where(values > 0, values, 1)), 0)
        half_deviance = values * (jnp.expm1(log_ratio) - log_ratio)
        return jnp.where(values > 0, half_deviance, jnp.exp(predicted))

    def loss_slope(self, predicted: Array, values: Array) -> Array:
        return jnp.exp(predicted) - values

    def working_weights(self, predicted: Array) -> Array:
        return jnp.exp(predicted)

    @property
    def title(self) -> str:
        return f"Fit of the {self.family.name} distribution to a histogram"

    def points(self, observed: Observations) -> tuple[Array, Array]:
        # An empty cell may lie outside the support, where starting formulas are not finite.
        middles = midpoints(self.edges, self.family.discrete)
        counts = observed.values
        return jnp.where(counts > 0, middles, middles[jnp.argmax(counts)]), counts

    def moments(self, at: Point) -> tuple[Sequence[Array], Observations]:
        """The model is grouped as the data are, so no correction for grouping is needed."""
        middles = midpoints(self.edges, self.family.discrete)
        grouped = weighted.moments(middles, self.mean(at.params) / self.trials)
        return central_moments(grouped), Observations(middles, frequencies=at.values)

    def panel_of(self, view: View, observed: Observations, expected: Array) -> Panel:
        middles = evaluated(lambda: midpoints(self.edges, self.family.discrete))
        edges = np.ceil(self.edges) - 0.5 if self.family.discrete else np.array(self.edges)
        edges[0], edges[-1] = 2 * middles[0] - edges[1], 2 * middles[-1] - edges[-2]
        even = np.allclose(np.diff(edges), edges[1] - edges[0])
        per = 1.0 if even else np.diff(edges)
        closed = np.isfinite(self.edges).all()
        x = "x" if closed else "x (an open cell is drawn at its neighbour's width)"
        y = "count" if even else "count per unit"
        rest = {"line": (edges, expected / per), "labels": (x, y)}
        seen = observed.values
        variances = observed.variances
        return counts_panel(middles, seen, expected, variances, per, name=self.family.name, **rest)


def histogram(
    family: Any, edges: Any, size: int | None = None, *, variances: Any = None
) -> Likelihood:
    """The likelihood of counts between `edges`, for `gj.fit`.

    `size` is the total count, and is needed only where there are no data yet. With
    `variances`, the data are sums of event weights, as for `gj.fit_counts`.
    """
    return Histogram(catalogue.family(family), edges, variances, size)


def midpoints(edges: Array, discrete: bool = False) -> Array:
    """The middle of each cell. An open cell is taken to be as wide as its neighbour."""
    widths = jnp.diff(edges)
    widths = jnp.where(jnp.isfinite(widths), widths, 1)
    first = edges[1] - widths[min(1, widths.size - 1)]
    last = edges[-2] + widths[max(-2, -widths.size)]
    closed = jnp.where(edges == -jnp.inf, first, jnp.where(edges == jnp.inf, last, edges))
    if discrete:
        closed = jnp.ceil(closed) - 0.5
    return (closed[1:] + closed[:-1]) / 2
