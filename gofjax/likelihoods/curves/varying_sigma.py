"""A curve whose errors are a function of its own value."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.records import Array, PyTree, record, static
from gofjax.engine.compilation import evaluated
from gofjax.engine.graph.vector_math import log
from gofjax.engine.snapshots.program import Program
from gofjax.inputs.arrays import describe_rows
from gofjax.likelihoods.curves.model import CurveModel
from gofjax.model import expansion
from gofjax.model.capabilities.cdf import Cdf, Staircase, of_exact_values
from gofjax.model.capabilities.expectation import Expectation
from gofjax.model.capabilities.large_sample import Pieces, Piecewise
from gofjax.model.capabilities.prediction import Predictor
from gofjax.model.capabilities.scale import FittedScatter
from gofjax.model.capabilities.tabulation import Tabulation
from gofjax.model.expansion import Expansion
from gofjax.model.model import Bound, Model, Point
from gofjax.model.noise import Noise
from gofjax.model.observations import weigh
from gofjax.numerics.counting import LOG_2PI
from gofjax.numerics.elementary import sort
from gofjax.numerics.jacobians import jacobian
from gofjax.numerics.special import normal_tails

_FITTED = 'sigma has parameters of its own, so a sum of squares tests nothing. Use the "ad" test.'


@record
class VaryingSigma(CurveModel, FittedScatter, Cdf, Piecewise):
    """`sigma(params, mean)` is for one value. The fit is by the whole normal likelihood."""

    sigma: Program
    scatter_parameters: tuple[str, ...] = static(default=())

    title = "Fit with errors that follow the curve"
    convention = "expected information"
    discrete = fitted_to_cells = False

    @property
    def lacks(self) -> Mapping[type[Model], str]:
        if self.scatter_parameters:
            return {Tabulation: _FITTED, Expectation: Expectation.absent}
        return {Cdf: Cdf.absent, Expectation: Expectation.absent}

    def grouping(self, at: Point) -> None:
        """A row's error may depend on any group's parameters."""

    def noise_at(self, params: PyTree) -> Noise:
        sigma = self._sigma(params, self.mean(params))
        return Noise(sigma, 1 / sigma)

    def costs(self, params: PyTree, values: Array) -> Array:
        return self.departures(params, values) ** 2 / 2 + log(self.noise_at(params).sigma)

    def log_prob(self, params: PyTree, values: Array) -> Array:
        return -self.costs(params, values) - LOG_2PI / 2

    def squares(self, at: Point) -> Array:
        return jnp.sum(weigh(self.departures(at.params, at.values) ** 2, at.observed.factor))

    def expand(self, at: Point, stable: bool) -> Expansion:
        roots, pulls = self._scoring(at)
        factor = None if at.observed.factor is None else jnp.tile(at.observed.factor, 2)
        slopes = roots.reshape(len(at.theta), -1)
        first = -weigh(pulls.ravel(), factor)
        return expansion.gauss_newton(at.cost(at.theta), slopes, first, factor, stable)

    def scores(self, at: Point) -> tuple[Array, Array | None]:
        roots, pulls = self._scoring(at)
        return (roots * pulls).sum(1).T, at.observed.count

    def information_roots(self, at: Point) -> Array:
        return self._scoring(at)[0].T

    def pieces(self, at: Point) -> Pieces:
        count = weigh(jnp.ones_like(at.values), at.observed.count)
        slopes = (self.information_roots(at) * jnp.sqrt(count)[:, None, None]).reshape(
            -1, len(at.theta)
        )
        return Pieces(slopes, jnp.ones_like(slopes[:, 0]), jnp.zeros((), bool))

    def magnitude(self, observed: Any) -> Any:
        return self.units(observed.values)

    def total_squares(self, observed: Any) -> Array:
        return jnp.full_like(self.variance, jnp.nan)

    def table_objection(self, at: Point) -> str | None:
        return "sigma depends on the fit"

    def staircase(self, at: Point) -> Staircase:
        return of_exact_values(normal_tails(sort(self.departures(at.params, at.values))))

    def minibatch(self, at: Point, picks: Array, like: Any) -> Bound:
        return self, at.observed

    def with_sigma(self, params: PyTree, found: Predictor) -> Predictor:
        mean = evaluated(lambda: found.mean(params, found.inputs).reshape(-1))
        return found._replace(sigma=evaluated(lambda: self._sigma(params, mean)))

    def fault(self, at: Point) -> str | None:
        bad = ~np.isfinite(evaluated(lambda: self.noise_at(at.params).sigma))
        return super().fault(at) or (
            f"sigma is not positive in {describe_rows(bad)}" if bad.any() else None
        )

    def _sigma(self, params: PyTree, mean: Array) -> Array:
        params = self.as_traced(params)
        sigma = jax.vmap(lambda one: self.sigma(params, one))(jnp.asarray(mean)).astype(mean.dtype)
        return jnp.where(sigma > 0, sigma, jnp.nan)

    def _scoring(self, at: Point) -> tuple[Array, Array]:
        """For the mean and for the variance: roots of each row's information, and its pulls."""

        def both(theta: Array) -> Array:
            params = at.space.unpack(theta)
            mean = self.mean(params)
            own = jnp.stack([mean, log(self._sigma(params, mean))])
            if at.observed.mask is None:
                return own
            return jnp.where(at.observed.mask > 0, own, 0)

        (mean, logs), slopes = jacobian(both, at.theta, reverse=False)
        pulls = (at.values - mean) * jnp.exp(-logs)
        units = jnp.stack([jnp.exp(-logs), jnp.full_like(logs, 2**0.5)])
        return slopes * units, jnp.stack([pulls, (pulls**2 - 1) / 2**0.5])
