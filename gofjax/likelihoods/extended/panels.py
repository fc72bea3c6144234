"""The picture of an extended fit: the events in each bin, and what each source expects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gofjax.distributions.base.family import Family, Params
from gofjax.engine.base.records import Array, Number
from gofjax.engine.compilation import evaluated
from gofjax.likelihoods.common.binning import beyond_view, drawn_edges
from gofjax.model.capabilities.display import Panel, View, counts_panel
from gofjax.model.observations import Observations
from gofjax.results.formatting import number


class Source(NamedTuple):
    name: str
    events: Number
    family: Family
    params: Params


def events_panel(
    view: View, sources: Sequence[Source], observed: Observations, unit: Number
) -> Panel:
    """Any event weights are in this `unit`."""
    x = observed.values
    factor = observed.factor
    discrete = sources[0].family.discrete
    ends = np.array(evaluated(lambda: [s.family.support(s.params) for s in sources]), float)
    window = [end for end in (ends[:, 0].min(), ends[:, 1].max()) if np.isfinite(end)]
    reach = np.append(x, window) if len(window) == 2 and not view.logarithmic else x
    edges = drawn_edges(view, reach, len(x), discrete)
    seen = np.histogram(x, edges, weights=factor)[0] * unit
    squares = None
    if factor is not None and observed.events is not None:
        squares = np.histogram(x, edges, weights=factor * observed.events)[0] * unit**2
    smooth = edges if discrete else view.span(edges, 400)
    widths = np.diff(edges)

    def by_source() -> tuple[list[Array], list[Array]]:
        cells = [s.family.log_cells(edges, s.params) for s in sources]
        return cells, cells if discrete else [
            s.family.masked_density(smooth, s.params) for s in sources
        ]

    sizes = np.array([[source.events] for source in sources])
    expected, heights = (sizes * np.exp(logs) for logs in evaluated(by_source))
    even = np.allclose(widths, widths[0])
    per = widths / widths[0] if even else widths
    heights = heights / per if discrete else heights * (widths[0] if even else 1)
    what = "events" if squares is None else "sum of weights"
    labels = ("x", f"{what} per {number(widths[0], 3) if even else 'unit'}")
    middles = (edges[1:] + edges[:-1]) / 2
    parts = tuple(zip((s.name for s in sources), heights, strict=True)) * (len(sources) > 1)
    rest = {"line": (smooth, heights.sum(0)), "labels": labels, "floor": 0.1 / per.max()}
    rest["name"] = "fit" + beyond_view(x, edges)
    return counts_panel(middles, seen, expected.sum(0), squares, per, components=parts, **rest)
