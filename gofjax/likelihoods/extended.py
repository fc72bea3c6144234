"""An unbinned likelihood in which the number of events is itself a Poisson count."""

import collections
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.core.records import Array, PyTree, namespace, record, replace, static
from gofjax.core.shell import holds
from gofjax.distributions import catalogue
from gofjax.distributions.composite import Mixture, log_mix
from gofjax.distributions.family import POSITIVE, Family, Limits, Params
from gofjax.likelihoods.base import Likelihood
from gofjax.likelihoods.capabilities.cdf import Cdf
from gofjax.likelihoods.capabilities.moments import SampleMoments
from gofjax.likelihoods.cells import Cells
from gofjax.likelihoods.model import Bound, Model, Point
from gofjax.likelihoods.observations import Observations
from gofjax.likelihoods.problem import total
from gofjax.likelihoods.sample import Sample
from gofjax.likelihoods.sample_model import SampleModel
from gofjax.likelihoods.unbinned import Unbinned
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
        unique = uses[name] == 1 and name not in self.labels
        return name if unique else f"{self.labels[i - 1]}_{name}"

    def events(self, p: Params) -> Array:
        return total(p[label] for label in self.labels)

    def intensity(self, x: Array, p: Params) -> Array:
        logs = [c.masked_density(x, q) for c, q in self._parts(p)]
        return log_mix([p[label] for label in self.labels], logs)

    def _shares(self, p: Params) -> list[Array]:
        return [p[label] / self.events(p) for label in self.labels]


@record
class Extended(Sample):
    family: Yields

    def arrange(self, p0: PyTree, fixed: PyTree) -> Params:
        return super().arrange({} if p0 is None else p0, fixed)

    def typical_data(self, params: Params) -> Array:
        size = max(round(float(self.family.events(params))), 1)
        return Sample(self.family, {}, size).typical_data(params)

    def model(self, size: int, event_unit: Array | None) -> SampleModel:
        return ExtendedModel(self.family, size, event_unit)


@record
class ExtendedModel(SampleModel):
    """A replicate has room for more events than it is likely to need; the rest are masked."""

    family: Yields

    separable = False  # the number of rows is itself data
    random_size = True

    @property
    def lacks(self) -> Mapping[type[Model], str]:
        return {Cdf: Cdf.absent, SampleMoments: SampleMoments.absent, **super().lacks}

    @property
    def title(self) -> str:
        events = "" if self.event_unit is None else " to weighted events"
        return f"Extended fit of {self.family.name}{events}"

    expand = Unbinned.expand  # the family's own sums leave out the yields

    def log_prob(self, params: Params, values: Array) -> Array:
        return self.family.intensity(values, params)

    def offset(self, params: Params) -> Array:
        return self.family.events(params) / (1 if self.event_unit is None else self.event_unit)

    def expected_size(self, at: Point) -> Array:
        return self.offset(at.params)

    def effective_count(self, at: Point) -> Array:
        return self.family.events(at.params) / 10  # a yield rests on the events under its own peak

    def cells(self, at: Point) -> Cells | None:
        events = self.offset(at.params)
        return self.bins.cells(self.family, at.params, at.observed, events) if self.bins else None

    def recorded_like(self, at: Point) -> tuple[Model, None]:
        return self, None

    def for_simulation(self, at: Point, raw: bool) -> Bound:
        events, count = self.family.events(at.params), at.observed.count
        usual = float(events) if holds(events > self.size) else self.size
        size = 64 * int((usual + 9 * np.sqrt(usual) + 20) // 64 + 1)
        padding, xp = (0, size - self.size), namespace(at.observed)
        present = xp.pad(xp.ones_like(at.values) if count is None else count, padding)
        return replace(self, size=size), Observations(xp.pad(at.values, padding, "edge"), present)

    def redraw(self, key: Array, at: Point) -> Observations:
        first, second = jax.random.split(key)
        count = samplers.poisson(first, self.family.events(at.params))
        x = jnp.where(count <= self.size, self.sample(second, at.params), jnp.nan)
        return Observations(x, mask=(jnp.arange(self.size) < count).astype(x.dtype))

    def resample(self, key: Array, at: Point) -> Observations:
        count = at.observed.count
        drawn = samplers.poisson(key, 1.0 if count is None else count, at.values.shape)
        return replace(at.observed, mask=None, frequencies=drawn.astype(at.space.dtype))


def extended(
    components: Mapping[str, Any],
    low: float | None = None,
    high: float | None = None,
    *,
    event_weights: Any = None,
) -> Likelihood:
    """The likelihood of events from several sources, seen from `low` to `high`, for `gj.fit`.

    `components` maps the name of each yield to its family. A family's parameters keep their names,
    or take the yield's as a prefix (`signal_scale`) where two families have the same. With
    `event_weights`, the yields are sums of weights.
    """
    families: list[Family] = [catalogue.family(family) for family in components.values()]
    if low is not None or high is not None:
        families = [catalogue.truncated(family, low, high) for family in families]
    return Extended(Yields(tuple(families), tuple(components)), {"event_weights": event_weights})
