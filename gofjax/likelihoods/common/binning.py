"""Cutting raw values into cells for a χ² test."""

import numbers
from typing import Any

import jax.numpy as jnp
import numpy as np

from gofjax.distributions.base.family import Family, Params
from gofjax.engine.base.arrays import is_traced, xp
from gofjax.engine.base.records import Array, record, static
from gofjax.engine.compilation import evaluated
from gofjax.inputs.arrays import as_count, as_floats, refuse_rows
from gofjax.likelihoods.common.effective_events import Totals, testable_groups
from gofjax.model.capabilities.display import Panel, View, counts_panel
from gofjax.model.cells import Cells, merging_groups
from gofjax.model.observations import Observations, weigh
from gofjax.results.formatting import plural

# Cochran's rule for a χ² test, and a limit far above any useful number of cells.
_LEAST_EXPECTED = 5.0
_MOST_CELLS = 100_000
# Weighted events are first cut into this many cells.
_FINE = 256
# A picture with far outliers goes this many times the width of the middle 80% beyond that.
_IN_VIEW = 2.5
# Edges are padded to a multiple of this, so that similar data sets share a compiled program.
_PADDED_TO = 8
# With fewer edges, comparing a value with them all is quicker than bisection.
_FEW_EDGES = 64
# Whole numbers get a cell each if they span less than four times the usual cells, and this many
# more.
_FEW_VALUES = 30


@record
class Bins:
    """Fixed `edges`, or `count` cells of equal probability that follow the parameters."""

    edges: Array | None
    count: int = static(default=0)

    def tally(
        self, family: Family, p: Params, x: Array, weights: Array | None
    ) -> tuple[Array, Array]:
        """The count in each cell, and its probability."""
        if self.edges is None:
            place = jnp.minimum(jnp.exp(family.masked_tails(x, p)[0]) * self.count, self.count - 1)
            shares = jnp.full(self.count, 1 / self.count, x.dtype)
        else:
            method = "compare_all" if len(self.edges) < _FEW_EDGES else "scan"
            place = jnp.searchsorted(self.edges, x, side="right", method=method) - 1
            shares = jnp.exp(family.log_cells(self.edges, p))
        counts = jnp.zeros_like(shares).at[place.astype(int)].add(1 if weights is None else weights)
        return counts, shares

    def cells(
        self, family: Family, p: Params, observed: Observations, total: Array | None = None
    ) -> Cells:
        """The sample in these cells. With no expected `total`, only their shares are tested."""
        x = observed.values
        factor = observed.factor
        events = observed.events
        seen, shares = self.tally(family, p, x, factor)
        expected = (seen.sum() if total is None else total) * shares
        if factor is None or events is None:
            return Cells.of_counts(seen, expected, total is None)
        squares = self.tally(family, p, x, factor * events)[0]
        return Cells.of_sums(seen, expected, squares, total is None)


def choose(bins: Any, family: Family, p: Params, observed: Observations) -> Bins:
    """The cells for `bins`: edges, a number of equiprobable cells, or None for the default."""
    x = observed.values
    counts = observed.count
    if bins is not None and not isinstance(bins, numbers.Real):
        return _with_edges(_covering(as_edges("bins", bins, x.dtype), x))
    hidden = is_traced(p, observed)
    if hidden and (family.discrete or (counts is not None and bins is None)):
        raise ValueError("Under jit or vmap, cells cannot follow the data. Give bins as edges.")
    total = len(x) if counts is None or hidden else float(counts.sum())
    usual = int(max(min(2 * total**0.4, total / _LEAST_EXPECTED), len(p) + 2))
    count = usual if bins is None else as_count("bins", bins, 2)
    if count > _MOST_CELLS:
        raise ValueError(f"bins is {count:,}, and at most {_MOST_CELLS:,} cells can be tested.")
    if not family.discrete:
        return Bins(None, count)
    first, last = family.quantile([0.1 / (total + 1), 1 - 0.1 / (total + 1)], p)
    if bins is None and last - first < 4 * usual + _FEW_VALUES:
        # One cell for each value, merged until each expects enough.
        edges = np.arange(first + 1, last + 1.5)
        expected = total * np.diff([0, *family.cdf(edges - 1, p), 1])
        groups = merging_groups(expected, min(_LEAST_EXPECTED, total / 10))
        inner = edges[np.diff(groups) > 0]
    else:
        inner = np.unique(family.quantile(np.arange(1, count) / count, p)) + 1
    return _with_edges(np.concatenate([[-np.inf], inner, [np.inf]]).astype(x.dtype))


def choose_for_events(bins: Any, family: Family, p: Params, observed: Observations) -> Bins:
    """Fixed cells, merged until each holds enough weighted events."""
    fine = choose(_FINE if bins is None and not family.discrete else bins, family, p, observed)
    x = observed.values
    factor = observed.factor
    events = observed.events
    assert factor is not None and events is not None
    edges: Any = family.quantile(np.linspace(0, 1, fine.count + 1), p) if fine.count else fine.edges
    edges = np.concatenate([[-np.inf], np.unique(edges)[1:-1], [np.inf]]).astype(x.dtype)
    place = np.searchsorted(edges, x, side="right") - 1

    sums, squares = (np.bincount(place, factor * power, len(edges) - 1) for power in (1, events))
    expected = sums.sum() * np.diff(family.cdf(np.asarray(family.before(edges)), p))
    groups = testable_groups(Totals(sums, squares), expected)
    return _with_edges(edges[np.diff(groups, prepend=-1, append=len(groups)) > 0])


def histogram_panel(
    view: View, family: Family, p: Params, observed: Observations, total: float
) -> Panel:
    """A sample's density in cells, with the family's. `total` is how many values it expects."""
    x = observed.values
    factor = observed.factor
    events = observed.events
    edges = drawn_edges(view, x, total, family.discrete)
    seen = np.histogram(x, edges, weights=factor)[0]
    per = total * np.diff(edges)
    squares = None
    if events is not None:
        squares = np.histogram(x, edges, weights=evaluated(lambda: weigh(events, factor)))[0]
    expected = total * np.exp(evaluated(lambda: family.log_cells(edges, p)))
    low = edges[:-1]
    high = edges[1:]
    middles = np.sqrt(low * high) if view.logarithmic and edges[0] > 0 else (low + high) / 2
    line: tuple[Array, Array] = (edges, expected / per)
    unit = "probability"
    if not family.discrete:
        line = (smooth := view.span(edges, 300), family.pdf(smooth, p))
        unit = "density"
    name = family.name + beyond_view(x, edges)
    rest = {"line": line, "labels": ("x", unit), "name": name, "floor": 0.1 / per.max()}
    return counts_panel(middles, seen, expected, squares, per, **rest)


def drawn_edges(view: View, x: Array, total: float, discrete: bool) -> np.ndarray:
    """The bins of a picture of so many values."""
    count: Any = view.bins if np.isscalar(view.bins) else int(np.clip(2 * total**0.4, 5, 80))
    if np.ndim(view.bins):
        return np.asarray(view.bins, float)
    if discrete:
        step = np.ceil((np.ptp(x) + 1) / max(count, 40))
        return np.arange(float(x.min()), float(x.max()) + 1 + step, step) - 0.5
    low, high = np.quantile(x, [0.1, 0.9])
    reach = _IN_VIEW * (high - low)
    if not view.logarithmic and 0 < 4 * reach < np.ptp(x):  # a heavy tail would hide the peak
        x = x[(x > low - reach) & (x < high + reach)]
    return view.span(x, count + 1)


def beyond_view(x: Array, edges: Array) -> str:
    count = int(np.sum((x < edges[0]) | (x > edges[-1])))
    if count:
        return f" ({plural(count, 'value')} off the axis)"
    return ""


def as_edges(name: str, values: Any, dtype: Any) -> Array:
    edges = as_floats(name, values, dtype)
    if edges.ndim != 1 or len(edges) < 2:
        raise ValueError(f"{name} must list the edges of the cells; got shape {edges.shape}.")
    refuse_rows(~(edges[1:] > edges[:-1]), f"{name} do not increase", "Sort them.", "cell")
    return edges


def _covering(edges: Array, x: Array) -> Array:
    """Edges for the whole line: an outer cell is opened, or one is added if values lie beyond."""
    if is_traced(edges, x):
        return jnp.asarray(edges).at[0].set(-np.inf).at[-1].set(np.inf)
    inner = edges[int(x.min() >= edges[0]) : len(edges) - int(x.max() <= edges[-1])]
    return np.concatenate([[-np.inf], inner, [np.inf]]).astype(edges.dtype)


def _with_edges(edges: Array) -> Bins:
    padding = -len(edges) % _PADDED_TO
    return Bins(xp.pad(edges, (0, padding), mode="edge"))
