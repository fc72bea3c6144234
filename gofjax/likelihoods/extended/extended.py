"""An unbinned likelihood in which the number of events is itself a Poisson count."""

import collections
from collections.abc import Mapping
from typing import Any

from gofjax.distributions import catalogue
from gofjax.distributions.base.family import POSITIVE, Family, Limits, Params
from gofjax.distributions.mixture import Mixture, log_mix
from gofjax.engine.base.records import Array, PyTree, record, static
from gofjax.likelihoods.base.likelihood import Likelihood
from gofjax.likelihoods.extended.panels import Source, events_panel
from gofjax.likelihoods.extended.products import of_several_variables
from gofjax.likelihoods.extended.random_size import RandomSize
from gofjax.likelihoods.samples.sample import Sample
from gofjax.likelihoods.samples.sample_model import SampleModel
from gofjax.likelihoods.samples.unbinned import Unbinned
from gofjax.model.capabilities.cdf import Cdf
from gofjax.model.capabilities.display import Panel, View
from gofjax.model.capabilities.moments import SampleMoments
from gofjax.model.cells import Cells
from gofjax.model.model import Model, Point
from gofjax.model.problem import total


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
        if unique:
            return name
        return f"{self.labels[i - 1]}_{name}"

    def events(self, p: Params) -> Array:
        return total(p[label] for label in self.labels)

    def intensity(self, x: Array, p: Params) -> Array:
        logs = [c.masked_density(x, q) for c, q in self._parts(p)]
        return log_mix([p[label] for label in self.labels], logs)

    def sources(self, p: Params) -> list[Source]:
        own = zip(self.labels, self._parts(p), strict=True)
        return [Source(label, p[label], *part) for label, part in own]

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
class ExtendedModel(RandomSize, SampleModel):
    family: Yields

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

    def events(self, params: Params) -> Array:
        return self.family.events(params)

    def expected_size(self, at: Point) -> Array:
        return self.offset(at.params)

    def cells(self, at: Point) -> Cells | None:
        events = self.offset(at.params)
        if self.bins:
            return self.bins.cells(self.family, at.params, at.observed, events)
        return None

    def recorded_like(self, at: Point) -> tuple[Model, None]:
        return self, None

    def panels(self, at: Point, view: View) -> list[Panel]:
        unit = 1 if self.event_unit is None else self.event_unit
        return [events_panel(view, self.family.sources(at.params), at.observed, unit)]


def extended(
    components: Mapping[str, Any],
    low: Any = None,
    high: Any = None,
    *,
    event_weights: Any = None,
) -> Likelihood:
    """The likelihood of events from several sources, seen from `low` to `high`, for `gj.fit`.

    `components` maps the name of each yield to its family. A family's parameters keep their names,
    or take the yield's as a prefix (`signal_scale`) where two families have the same. With
    `event_weights`, the yields are sums of weights.

    For several variables, each source has a dict of their families, whose densities multiply, and
    `low` and `high` are dicts too. The data are a table with those columns. Sources that give a
    variable the same `(family, "label")` share its parameters, which take that label as a prefix.
    """
    if not isinstance(components, Mapping) or not components:
        raise ValueError('Give each source by the name of its yield, as in {"signal": "normal"}.')
    if any(isinstance(family, Mapping) for family in components.values()):
        return of_several_variables(components, low, high, event_weights)
    families: list[Family] = [catalogue.family(family) for family in components.values()]
    if low is not None or high is not None:
        families = [catalogue.truncated(family, low, high) for family in families]
    return Extended(Yields(tuple(families), tuple(components)), {"event_weights": event_weights})
