"""A sample that is known only by its counts between edges."""

from typing import Any, Self

import jax
import jax.numpy as jnp

from gofjax.core.parameters import Space
from gofjax.core.records import Array, record, replace, static
from gofjax.distributions import catalogue
from gofjax.distributions.family import Family, Params
from gofjax.likelihoods.base import Likelihood
from gofjax.likelihoods.binning import as_edges
from gofjax.likelihoods.counts import Tally, as_counts, planned, total_of
from gofjax.likelihoods.of_family import OfFamily, central_moments
from gofjax.likelihoods.sums import Sums
from gofjax.likelihoods.weights import ONCE, Weights
from gofjax.numerics import weighted


@record
class Histogram(OfFamily, Tally):
    """Multinomial counts. Predictions are logs, so a count far out in a tail keeps its cost."""

    family: Family
    edges: Array
    trials: Array = None
    fractional: bool = static(default=False)

    def prepare(self, space: Space, data: Any) -> tuple[Self, Array, Weights]:
        counts, edges = (
            as_counts("counts", data, space.dtype),
            as_edges("edges", self.edges, space.dtype),
        )
        if counts.shape != (len(edges) - 1,):
            raise ValueError(
                f"counts has shape {counts.shape}, but {len(edges)} edges make {len(edges) - 1} "
                "cells. Give one more edge than counts."
            )
        return replace(self, edges=edges, trials=total_of("counts", counts)), counts, ONCE

    def typical_data(self, params: Params) -> Array:
        edges = as_edges("edges", self.edges, None)
        return replace(self, edges=edges, trials=float(planned(self.trials))).mean(params)

    def linear_predictor(self, params: Params) -> Array:
        return jax.nn.log_softmax(self.family.log_cells(self.edges, params)) + jnp.log(self.trials)

    def mean(self, params: Params) -> Array:
        return jnp.exp(self.linear_predictor(params))

    def terms(self, predicted: Array, data: Array) -> Array:
        log_ratio = jnp.where(data > 0, predicted - jnp.log(jnp.where(data > 0, data, 1)), 0)
        return jnp.where(data > 0, data * (jnp.expm1(log_ratio) - log_ratio), jnp.exp(predicted))

    def pull(self, predicted: Array, data: Array) -> Array:
        return jnp.exp(predicted) - data

    def stiffness(self, predicted: Array) -> Array:
        return jnp.exp(predicted)

    def points(self, data: Array, weights: Weights) -> tuple[Array, Array]:
        # An empty cell may lie outside the support, where starting formulas are not finite.
        middles = midpoints(self.edges, self.family.discrete)
        return jnp.where(data > 0, middles, middles[jnp.argmax(data)]), data

    def moments(self, params: Params, data: Array, weights: Weights) -> tuple[Any, ...]:
        """The model is grouped as the data are, so no correction for grouping is needed."""
        middles = midpoints(self.edges, self.family.discrete)
        grouped = weighted.moments(middles, self.mean(params) / self.trials)
        return central_moments(grouped), middles, Weights(frequencies=data)

    @property
    def title(self) -> str:
        return f"Fit of the {self.family.name} distribution to a histogram"


def histogram(
    family: Any, edges: Any, size: int | None = None, *, variances: Any = None
) -> Likelihood:
    """The likelihood of counts between `edges`, for `gj.fit`.

    `size` is the total count, and is needed only where there are no data yet. With
    `variances`, the data are sums of event weights, as for `gj.fit_counts`.
    """
    likelihood = Histogram(catalogue.family(family), edges, size)
    return likelihood if variances is None else Sums(likelihood, variances)


def midpoints(edges: Array, discrete: bool = False) -> Array:
    """The middle of each cell. An open cell is taken to be as wide as its neighbour."""
    widths = jnp.diff(edges)
    widths = jnp.where(jnp.isfinite(widths), widths, 1)
    first, last = (
        edges[1] - widths[min(1, len(widths) - 1)],
        edges[-2] + widths[max(-2, -len(widths))],
    )
    closed = jnp.where(edges == -jnp.inf, first, jnp.where(edges == jnp.inf, last, edges))
    closed = jnp.ceil(closed) - 0.5 if discrete else closed
    return (closed[1:] + closed[:-1]) / 2
