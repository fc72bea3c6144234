"""An extended likelihood of events with several variables, independent within each source."""

import collections
import functools
import math
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.distributions import catalogue
from gofjax.distributions.base.family import POSITIVE, Family, Limits, Params
from gofjax.distributions.mixture import log_mix
from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, PyTree, length, record, replace, static
from gofjax.engine.base.shell import require_direct
from gofjax.engine.compilation import evaluated
from gofjax.inputs.alignment import require_aligned
from gofjax.inputs.arrays import (
    as_column,
    as_count,
    join,
    masks_of,
    refuse_rows,
    require_finite,
    without_masked,
)
from gofjax.likelihoods.base.likelihood import Specification
from gofjax.likelihoods.extended.panels import Source, events_panel
from gofjax.likelihoods.extended.random_size import RandomSize
from gofjax.likelihoods.samples.sample import with_weights
from gofjax.model.capabilities.curvature import Curvature, by_blocks
from gofjax.model.capabilities.display import Display, Panel, View
from gofjax.model.capabilities.drawing import NO_LAW_OF_WEIGHTS, Drawing
from gofjax.model.capabilities.reporting import Reporting
from gofjax.model.capabilities.tabulation import Tabulation
from gofjax.model.cells import Cells
from gofjax.model.expansion import Expansion
from gofjax.model.model import Model, Point, float_dtype
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem, total
from gofjax.numerics import random

# A limit on the grid of a χ² test, which grows as a power of the number of variables.
_MOST_CELLS = 100_000


@record
class Factor:
    """One source's family for one variable, with the fit's `names` for its parameters."""

    family: Family
    names: tuple[str, ...] = static()

    def own(self, params: Params) -> Params:
        return {k: params[name] for k, name in zip(self.family.limits, self.names, strict=True)}


@record
class Products(Specification):
    """`factors` has a row for each source, with an entry for each variable."""

    factors: list[list[Factor]]
    event_weights: Any
    sources: tuple[str, ...] = static()
    variables: tuple[str, ...] = static()
    window: tuple[tuple[float, float], ...] = static()

    @property
    def limits(self) -> Limits:
        own = (zip(f.names, f.family.limits.values(), strict=True) for f in self._all)
        return dict.fromkeys(self.sources, POSITIVE) | {k: v for pairs in own for k, v in pairs}

    @property
    def parameters(self) -> dict[str, bool]:
        return dict.fromkeys(self.limits, True)

    def arrange(self, p0: PyTree, fixed: PyTree) -> Params:
        usual: dict[str, Any] = {
            name: f.family.usual[k]
            for f in self._all
            for k, name in zip(f.family.limits, f.names, strict=True)
            if k in f.family.usual
        }
        given = usual | (super().arrange(dict(p0), fixed) if hasattr(p0, "keys") else {})
        if set(given) != set(self.limits):
            raise ValueError(f"p0 must be a dict with {', '.join(self.limits)}; got {p0!r}.")
        return {name: given[name] for name in self.limits}

    def typical_data(self, params: Params) -> PyTree:
        size = max(round(float(sum(params[name] for name in self.sources))), 1)
        drawn = evaluated(lambda: self._model(size, None).sample(jax.random.key(0), params))
        return dict(zip(self.variables, drawn.T, strict=True))

    def bind(self, space: Space, data: Any) -> Problem:
        names = getattr(data, "columns", None)
        names = list(data if isinstance(data, Mapping) else () if names is None else names)
        if missing := [name for name in self.variables if name not in names]:
            raise ValueError(f"data must be a table or a dict with the columns {join(missing)}.")
        given = (tuple(data[name] for name in self.variables), self.event_weights)
        require_aligned(data=given[0], event_weights=given[1])
        rows = len(given[0][0]) if masks_of(given) else 0
        (raw, weights), kept = without_masked((given, np.arange(rows)))
        size = len(as_column(self.variables[0], raw[0], space.dtype))
        named = zip(self.variables, raw, strict=True)
        columns = [as_column(name, column, space.dtype, size) for name, column in named]
        for name, column, (low, high) in zip(self.variables, columns, self.window, strict=True):
            require_finite(name, column)
            outside = f"{name} is outside [{low:g}, {high:g}]"
            refuse_rows((column < low) | (column > high), outside, "Select the events first.")
        for factor in self._all:
            unfitted = {*factor.family.known, *factor.family.edges}
            for k, name in zip(factor.family.limits, factor.names, strict=True):
                if k in unfitted and name in space.names:
                    raise ValueError(
                        f"{name} cannot be fitted among several variables. Use fixed=."
                    )
        if weights is None:
            weights = None
        else:
            weights = as_column("event_weights", weights, space.dtype, size)
        observed, unit = with_weights(xp.stack(columns, 1), None, weights)
        if rows:
            observed = replace(observed, cases=kept, given=rows)
        return Problem.of(self._model(size, unit), observed, space)

    def _model(self, size: int, unit: Array | None) -> "ProductsModel":
        return ProductsModel(self.factors, unit, self.sources, self.variables, size)

    @property
    def _all(self) -> list[Factor]:
        return [factor for row in self.factors for factor in row]


@record
class ProductsModel(RandomSize, Curvature, Tabulation, Reporting, Display):
    """The values have a column for each variable."""

    factors: list[list[Factor]]
    event_unit: Array | None
    sources: tuple[str, ...] = static()
    variables: tuple[str, ...] = static()
    size: int = length()
    # For a test of fit: each variable's edges.
    edges: list[Array] | None = None

    exchangeable = True

    @property
    def lacks(self) -> Mapping[type[Model], str]:
        weighted = self.event_unit is not None
        if weighted:
            return dict.fromkeys((Drawing, Tabulation), NO_LAW_OF_WEIGHTS)
        return {}

    @property
    def title(self) -> str:
        return f"Extended fit of {' + '.join(self.sources)} in {join(self.variables)}"

    @property
    def convention(self) -> str:
        weighted = "sandwich, from the squares of the event weights"
        if self.event_unit is None:
            return super().convention
        return weighted

    def events(self, params: Params) -> Array:
        return total(params[name] for name in self.sources)

    def log_prob(self, params: Params, values: Array) -> Array:
        logs = [
            total(f.family.masked_density(values[:, j], f.own(params)) for j, f in enumerate(row))
            for row in self.factors
        ]
        return log_mix([params[name] for name in self.sources], logs)

    @property
    def costly_curvature(self) -> bool:
        return all(f.family.smoothed() is f.family for row in self.factors for f in row)

    def expand(self, at: Point, stable: bool) -> Expansion:
        factors = [[replace(f, family=f.family.smoothed()) for f in row] for row in self.factors]
        smooth = replace(self, factors=factors)
        return by_blocks(replace(at, model=smooth), smooth)

    def sample(self, key: Array, params: Params) -> Array:
        keys = iter(jax.random.split(key, 1 + len(self.sources) * len(self.variables)))
        chosen = random.uniform(next(keys), (self.size, 1)) * self.events(params)
        events = jnp.full((self.size, len(self.variables)), jnp.nan, float_dtype(params))
        for name, row in zip(self.sources, self.factors, strict=True):
            own = [f.family.draw(next(keys), f.own(params), (self.size,)) for f in row]
            events = jnp.where(chosen >= 0, jnp.stack(own, 1).astype(events.dtype), events)
            chosen -= params[name]
        return events

    def binned(self, at: Point, bins: Any) -> Self:
        """A grid with `bins` cells along each variable, which share its events evenly."""
        require_direct("A test of several variables", at.observed)
        usual = max(round((2 * self.size**0.4) ** (1 / len(self.variables))) + 1, 2)
        count = usual if bins is None else as_count("bins", bins, 2)
        if count ** len(self.variables) > _MOST_CELLS:
            raise ValueError(f"That many bins make over {_MOST_CELLS:,} cells, which is the most.")
        cuts = np.quantile(at.values, np.arange(1, count) / count, axis=0).T
        edges = [np.r_[-np.inf, np.unique(own), np.inf].astype(at.values.dtype) for own in cuts]
        return replace(self, edges=edges)

    def cells(self, at: Point) -> Cells | None:
        if self.edges is None:
            return None
        params = at.params
        edges = self.edges

        def expected(name: str, row: list[Factor]) -> Array:
            logs = (f.family.log_cells(e, f.own(params)) for f, e in zip(row, edges, strict=True))
            return params[name] * jnp.exp(functools.reduce(lambda a, b: a[..., None] + b, logs))

        means = total(map(expected, self.sources, self.factors))
        places = tuple(jnp.sum(at.values[:, j, None] >= e[1:-1], 1) for j, e in enumerate(edges))
        count = 1 if at.observed.count is None else at.observed.count
        return Cells.of_counts(jnp.zeros_like(means).at[places].add(count).ravel(), means.ravel())

    @property
    def views(self) -> int:
        return len(self.variables)

    def panels(self, at: Point, view: View) -> list[Panel]:
        """The projection on one variable."""
        params = at.params
        j = view.which
        own = zip(self.sources, (row[j] for row in self.factors), strict=True)
        sources = [Source(name, params[name], f.family, f.own(params)) for name, f in own]
        unit = 1 if self.event_unit is None else self.event_unit
        panel = events_panel(view, sources, replace(at.observed, values=at.values[:, j]), unit)
        return [panel._replace(labels=(self.variables[j], panel.labels[1]))]


def of_several_variables(
    components: Mapping[str, Any], low: Any, high: Any, event_weights: Any
) -> Products:
    """See `gj.extended`."""
    variables = tuple(next(own for own in components.values() if isinstance(own, Mapping)))
    for source, own in components.items():
        if not variables or not isinstance(own, Mapping) or set(own) != set(variables):
            raise ValueError(f"{source} needs a dict with a family for each of {join(variables)}.")
    for ends in (low, high):
        if not (ends is None or (isinstance(ends, Mapping) and set(ends) <= set(variables))):
            raise ValueError(f"low and high must be dicts by variable, among {join(variables)}.")
    window = {v: ((low or {}).get(v), (high or {}).get(v)) for v in variables}
    families = {}
    labels = {}
    for place in ((source, v) for source in components for v in variables):
        given = components[place[0]][place[1]]
        ends = window[place[1]]
        given, labels[place] = given if isinstance(given, tuple) else (given, None)
        family = catalogue.family(given)
        families[place] = family if ends == (None, None) else catalogue.truncated(family, *ends)
    names = _names(families, labels)
    factors = [[Factor(families[s, v], names[s, v]) for v in variables] for s in components]
    limits = tuple(
        (-math.inf if a is None else float(a), math.inf if b is None else float(b))
        for a, b in window.values()
    )
    return Products(factors, event_weights, tuple(components), variables, limits)


def _names(
    families: dict[tuple[str, str], Family], labels: dict[tuple[str, str], str | None]
) -> dict[tuple[str, str], tuple[str, ...]]:
    """The shortest of `name`, `source_name` and `source_variable_name` that is its own."""

    def choices(source: str, variable: str, name: str) -> list[str]:
        if label := labels[source, variable]:
            return [f"{label}_{name}"]
        return [name, f"{source}_{name}", f"{source}_{variable}_{name}"]

    every = {
        place: [choices(*place, k) for k in family.limits] for place, family in families.items()
    }
    uses = collections.Counter(name for own in every.values() for some in own for name in some)
    uses.update({source for source, _ in families})
    return {
        place: tuple(next((name for name in some if uses[name] == 1), some[-1]) for some in own)
        for place, own in every.items()
    }
