"""The expected counts of a workspace, and their derivatives at the cost of one evaluation."""

import math
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.records import Array, record, replace, static
from gofjax.engine.compilation import evaluated
from gofjax.inputs.arrays import join
from gofjax.likelihoods.counts.tally import Tally
from gofjax.model.capabilities.composition import Composed, Outline
from gofjax.model.expansion import Expansion
from gofjax.model.model import Bound, Point
from gofjax.model.observations import Observations
from gofjax.numerics import samplers
from gofjax.numerics.counting import half_deviance
from gofjax.results.formatting import plural
from gofjax.workspaces.interpolation import log_factor, rounded_size, slope_and_bend

# How far below 0 an empty bin can pull its expected count.
_GIVE = 0.01


@record
class WorkspaceModel(Tally, Composed):
    """`params` is the vector of all the parameters, and a cell is a sample in a bin.

    A cell's count is shifted by histosys modifiers, then scaled by normsys modifiers and factors.
    """

    nominal: Array
    # The places of the histosys parameters; and for each cell, what each adds for α and for |α|.
    shifters: Array
    shifts: Array
    # For each use of a normsys in a cell: its parameter's place, the cell's, and a `factor_table`.
    scalers: Array
    scaled: Array
    scalings: Array
    # Layers of a parameter's place for each cell. The place past the last stands for 1.
    factors: Array
    # The log-probability of the constraints on parameters that the workspace fixes.
    constant: Array
    channels: tuple[Outline, ...] = static()
    poi: str | None = static()
    measurement: str = static()

    trials = None
    fractional = True

    def mean(self, params: Array) -> Array:
        return self.by_sample(params, None).sum(1)

    def by_sample(self, params: Array, values: Array | None) -> Array:
        return self._scaled(*self._inputs(params))

    def loss(self, predicted: Array, values: Array) -> Array:
        """An empty bin pulls its expected count down, so a steep wall stops that at about 0.

        With none, as in pyhf, the fit could gain without limit from a negative count.
        """
        seen = values > 0
        empty = predicted + jnp.minimum(predicted, 0) ** 2 / (2 * _GIVE)
        return jnp.where(seen, half_deviance(values, jnp.where(seen, predicted, 1)), empty)

    def loss_slope(self, predicted: Array, values: Array) -> Array:
        wall = jnp.where(values > 0, 0, jnp.minimum(predicted, 0) / _GIVE)
        return super().loss_slope(predicted, values) + wall

    def step_weights(self, predicted: Array, values: Array) -> Array:
        """Scoring would make an empty bin stiffer than that wall as its expected count neared 0."""
        return self.working_weights(jnp.where(values > 0, predicted, jnp.maximum(predicted, _GIVE)))

    def sample(self, key: Array, params: Array) -> Array:
        return samplers.poisson(key, jnp.maximum(self.mean(params), 0)).astype(params.dtype)

    def asimov(self, at: Point) -> Bound:
        return self, replace(at.observed, values=jnp.maximum(self.mean(at.params), 0))

    def slopes(self, at: Point) -> tuple[Array, Array]:
        mean, rows, _ = self._derivatives(at.params)
        return mean, at.space.of_theta(rows).T

    def low_rank(self, at: Point) -> Expansion:
        """With each parameter's own second derivative, which a one-sided variation makes large."""
        mean, rows, bends = self._derivatives(at.params)
        local = self.low_rank_of(at, mean, at.space.of_theta(rows).T)
        weights = at.space.of_theta(bends(self._loss_and_slope(at, mean)[1]))
        return replace(local, curvature=replace(local.curvature, weights=weights))

    def _derivatives(self, params: Array) -> tuple[Array, Array, Callable[[Array], Array]]:
        """The mean, its slopes by bin, and the diagonal of the Hessian of a weighted sum of it.

        Each use of a parameter bears on one bin, so one backward pass gives all their slopes.
        """
        bins, width = self.nominal.shape
        count = len(self.shifters)
        counts, alpha, factors = self._inputs(params)
        cells, pull_back = jax.vjp(self._scaled, counts, alpha, factors)
        of_counts, of_scalers, of_factors = pull_back(jnp.ones_like(cells))
        odd, even = jnp.split(jnp.einsum("bs,bsk->bk", of_counts, self.shifts), [count], 1)
        turn, bend = slope_and_bend(rounded_size, params[self.shifters])
        rows = jnp.zeros((bins, len(params) + 1), cells.dtype)
        rows = rows.at[:, self.shifters].set(odd + even * turn)
        rows = rows.at[self.scaled // width, self.scalers].add(of_scalers)
        rows = rows.at[np.arange(bins)[:, None], self.factors].add(of_factors)

        def bends(weights: Array) -> Array:
            first, second = slope_and_bend(lambda a: log_factor(a, self.scalings)[0], alpha)
            own = (weights[:, None] * cells).ravel()[self.scaled] * (first**2 + second)
            found = jnp.zeros_like(params).at[self.shifters].set(weights @ even * bend)
            return found.at[self.scalers].add(own)

        return cells.sum(1), rows[:, :-1], bends

    def _inputs(self, params: Array) -> tuple[Array, Array, Array]:
        alpha = params[self.shifters]
        counts = self.nominal + self.shifts @ jnp.concatenate([alpha, rounded_size(alpha)])
        return counts, params[self.scalers], jnp.append(params, 1)[self.factors]

    def _scaled(self, counts: Array, alpha: Array, factors: Array) -> Array:
        logs, negative = log_factor(alpha, self.scalings)
        blank = jnp.zeros(counts.size, counts.dtype).at[self.scaled]
        scale = jnp.exp(blank.add(logs)) * (1 - 2 * (blank.add(negative.astype(logs.dtype)) % 2))
        return math.prod(jnp.unstack(factors), start=counts * scale.reshape(counts.shape))

    def log_prob(self, params: Array, values: Array) -> Array:
        return super().log_prob(params, values) + self.constant / values.size

    @property
    def title(self) -> str:
        return "HistFactory fit"

    def composition(self, observed: Observations) -> str:
        bins = plural(len(self.nominal), "bin")
        channels = plural(len(self.channels), "channel")
        return f"{bins} in {channels}; the others are auxiliary measurements"

    def facts(self) -> dict[str, str]:
        of = f"of {self.poi}" if self.poi else "with no parameter of interest among the modifiers"
        return {"measurement": f"{self.measurement}, {of}"}

    def fault(self, at: Point) -> str | None:
        for place, expected, seen in self._bins(at):
            if not (expected > 0 or (seen == 0 and np.isfinite(expected))):
                return f"{place} expects {expected:g} events and has {seen:g}"
        return None

    def remarks(self, at: Point) -> list[str]:
        walled = join(place for place, expected, _ in self._bins(at) if expected < 0)
        if walled:
            return [f"The expected count is held at about 0 in {walled}, not to go below."]
        return []

    def _bins(self, at: Point) -> Iterator[tuple[str, float, float]]:
        places = (f"bin {i} of channel {c.name!r}" for c in self.channels for i in range(c.bins))
        return zip(places, evaluated(lambda: self.mean(at.params)), at.values, strict=True)
