"""An unbinned likelihood in which the number of events is itself a Poisson count."""

import collections
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.core.records import Array, PyTree, is_traced, record, replace, static
from gofjax.distributions import catalogue
from gofjax.distributions.composite import Mixture, log_mix
from gofjax.distributions.family import POSITIVE, Family, Limits, Params
from gofjax.likelihoods.base import NO_LAW_OF_WEIGHTS, Likelihood, float_dtype
from gofjax.likelihoods.cells import Cells
from gofjax.likelihoods.sample import Sample
from gofjax.likelihoods.weights import Weights
from gofjax.numerics import samplers


@record
class Yields(Mixture):
    """A mixture whose shares come from the expected number of events in each component."""

    labels: tuple[str, ...] = static(default=())

    @property
    def name(self) -> str:
        return " + ".join(self.labels)

    @property
    def limits(self) -> Limits:
        own = {self.outer(i, k): pair for i, c in self._numbered for k, pair in c.limits.items()}
        return dict.fromkeys(self.labels, POSITIVE) | own

    def outer(self, i: int, name: str) -> str:
        """A parameter keeps its own name unless two components have it."""
        uses = collections.Counter(k for c in self.components for k in c.limits)
        return (
            name if uses[name] == 1 and name not in self.labels else f"{self.labels[i - 1]}_{name}"
        )

    def events(self, p: Params) -> Array:
        return sum(p[label] for label in self.labels)

    def intensity(self, x: Array, p: Params) -> Array:
        logs = [c.masked_density(x, q) for c, q in self._parts(p)]
        return log_mix([p[label] for label in self.labels], logs)

    def _shares(self, p: Params) -> list[Array]:
        return [p[label] / self.events(p) for label in self.labels]


@record
class Extended(Sample):
    """A replicate has room for more events than it is likely to need; the rest have weight 0."""

    family: Yields
    default_test = "pearson"
    separable = False  # the number of rows is itself data

    def arrange(self, p0: PyTree, fixed: PyTree) -> Params:
        return super().arrange({} if p0 is None else p0, fixed)

    def typical_data(self, params: Params) -> Array:
        size = max(round(float(self.family.events(params))), 1)
        return Sample(self.family, size=size).typical_data(params)

    def log_prob(self, params: Params, data: Array) -> Array:
        return self.family.intensity(data, params)

    def log_likelihood(self, params: Params, data: Array, weights: Weights) -> Array:
        return -self.total(params, data, weights)

    def offset(self, params: Params) -> Array:
        return self.family.events(params) / (1 if self.event_unit is None else self.event_unit)

    def effective_count(self, params: Params, data: Array, weights: Weights) -> Array:
        return self.family.events(params) / 10  # a yield rests on the events under its own peak

    def expected_size(self, params: Params, data: Array, weights: Weights) -> Array:
        return self.offset(params)

    @property
    def title(self) -> str:
        return f"Extended fit of {self.family.name}{self._of_events}"

    def cells(self, params: Params, data: Array, weights: Weights) -> Cells | None:
        if self.bins is None:
            return None
        return self.bins.cells(self.family, params, data, weights, self.offset(params))

    def ordered_tails(self, params: Params, data: Array) -> tuple[Array, Array]:
        return Likelihood.ordered_tails(self, params, data)

    def recorded_like(self, params: Params, data: Array) -> tuple[Likelihood, None]:
        return self, None

    def for_simulation(
        self, params: Params, data: Array, weights: Weights, raw: bool
    ) -> tuple[Self, Array, Weights]:
        if self.weighted_events:
            raise ValueError(NO_LAW_OF_WEIGHTS)
        events = self.family.events(params)
        usual = len(data) if is_traced(events) else max(len(data), float(events))
        size = 64 * int((usual + 9 * np.sqrt(usual) + 20) // 64 + 1)
        padding, xp = (0, size - len(data)), jnp if is_traced(data, weights) else np
        present = xp.ones_like(data) if weights.count is None else weights.count
        return (
            replace(self, size=size),
            xp.pad(data, padding, mode="edge"),
            Weights(mask=xp.pad(present, padding)),
        )

    def redraw(self, key: Array, params: Params, weights: Weights) -> tuple[Array, Weights]:
        first, second = jax.random.split(key)
        count = samplers.poisson(first, self.family.events(params))
        x = jnp.where(count <= self.size, self.sample(second, params), jnp.nan)
        return x, Weights(mask=(jnp.arange(self.size) < count).astype(x.dtype))

    def resample(
        self, key: Array, params: Params, data: Array, weights: Weights
    ) -> tuple[Array, Weights]:
        counts = samplers.poisson(key, 1.0 if weights.count is None else weights.count, data.shape)
        return data, Weights(frequencies=counts.astype(float_dtype(params)), events=weights.events)


def extended(
    components: Mapping[str, Any],
    low: float | None = None,
    high: float | None = None,
    *,
    event_weights: Any = None,
) -> Extended:
    """The likelihood of events from several sources, seen from `low` to `high`, for `gj.fit`.

    `components` maps the name of each yield to its family. A family's parameters keep their names,
    or take the yield's as a prefix (`signal_scale`) where two families have the same. With
    `event_weights`, the yields are sums of weights.
    """
    families: list[Family] = [catalogue.family(family) for family in components.values()]
    if low is not None or high is not None:
        families = [catalogue.truncated(family, low, high) for family in families]
    return Extended(Yields(tuple(families), tuple(components)), Weights(events=event_weights))
