"""What extended models share: the number of events is itself a Poisson count."""

import abc

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, PyTree, replace
from gofjax.engine.base.shell import holds
from gofjax.model.capabilities.cases import Cases
from gofjax.model.capabilities.drawing import Drawing
from gofjax.model.capabilities.large_sample import LargeSample
from gofjax.model.model import Bound, Point
from gofjax.model.observations import Observations
from gofjax.numerics import samplers


class RandomSize(Cases, Drawing, LargeSample):
    """A replicate has room for more events than it is likely to need; the rest are masked."""

    size: int
    event_unit: Array | None

    separable = False  # the number of rows is itself data
    random_size = True

    @abc.abstractmethod
    def events(self, params: PyTree) -> Array:
        """How many are expected."""

    def offset(self, params: PyTree) -> Array:
        return self.events(params) / (1 if self.event_unit is None else self.event_unit)

    def effective_count(self, at: Point) -> Array:
        return self.events(at.params) / 10  # a yield rests on the events under its own peak

    def for_simulation(self, at: Point, raw: bool) -> Bound:
        events = self.events(at.params)
        count = at.observed.count
        usual = float(events) if holds(events > self.size) else self.size
        size = 64 * int((usual + 9 * np.sqrt(usual) + 20) // 64 + 1)
        present = xp.ones(self.size, at.values.dtype) if count is None else count
        padded = at.values[np.minimum(np.arange(size), self.size - 1)]
        return replace(self, size=size), Observations(
            padded, xp.pad(present, (0, size - self.size))
        )

    def redraw(self, key: Array, at: Point) -> Observations:
        first, second = jax.random.split(key)
        count = samplers.poisson(first, self.events(at.params))
        x = jnp.where(count <= self.size, self.sample(second, at.params), jnp.nan)
        return Observations(x, mask=(jnp.arange(self.size) < count).astype(x.dtype))

    def resample(self, key: Array, at: Point) -> Observations:
        count = at.observed.count
        drawn = samplers.poisson(key, 1.0 if count is None else count, at.values.shape[:1])
        return replace(at.observed, mask=None, frequencies=drawn.astype(at.space.dtype))
