"""Independent values from one family, as the user gives them."""

from typing import Any

import numpy as np

from gofjax.distributions import catalogue
from gofjax.distributions.base.family import Family, Params
from gofjax.engine.base.arrays import is_traced, xp
from gofjax.engine.base.records import Array, Number, record, replace, static
from gofjax.engine.base.shell import check, holds
from gofjax.inputs.alignment import require_aligned
from gofjax.inputs.arrays import (
    NOT_FREQUENCIES,
    as_column,
    masks_of,
    refuse_rows,
    require_finite,
    without_masked,
)
from gofjax.inputs.groups import name_of
from gofjax.likelihoods.base.likelihood import Likelihood
from gofjax.likelihoods.common.of_family import OfFamily
from gofjax.likelihoods.counts.tally import planned
from gofjax.likelihoods.samples.censored import CensoredModel, as_intervals, is_one_sided, opened
from gofjax.likelihoods.samples.sample_model import SampleModel
from gofjax.model.observations import Observations
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem


@record
class Sample(OfFamily):
    """The data are the values. `columns` has what else the user gave for each, by its option."""

    family: Family
    columns: dict[str, Any]
    size: int = static(default=0)

    def bind(self, space: Space, data: Any) -> Problem:
        given = {name: column for name, column in self.columns.items() if column is not None}
        require_aligned(data=data, **given)  # before rows, and with them the labels, are dropped
        rows = len(data) if masks_of((data, given)) else 0
        data, given, kept = without_masked((data, given, np.arange(rows)))
        x = as_column("data", data, space.dtype)
        columns = {name: as_column(name, v, x.dtype, len(x)) for name, v in given.items()}
        observed, unit = with_weights(x, columns.get("weights"), columns.get("event_weights"))
        if rows:
            observed = replace(observed, cases=kept, given=rows)
        lower = columns.get("lower")
        flags = columns.get("censored")
        if lower is None and (flags is None or holds(~flags.any())):
            require_finite("data", x)
            seen = x if observed.factor is None else _without_unseen(x, observed.factor)
            _require_support(self.family, seen, space)
            return Problem.of(self.model(len(x), unit), replace(observed, values=seen), space)
        low, high = as_intervals(x, lower, flags)
        _require_support(self.family, xp.where(low == high, x, np.inf), space)
        if lower is not None:
            low, high = opened(low, high, *_known_support(self.family, space))
        model = CensoredModel(self.family, len(x), unit, lower is None or is_one_sided(low, high))
        return Problem.of(model, replace(observed, values=(low, high)), space)

    def axis_names(self, data: Any) -> tuple[str | None, str | None]:
        return name_of(data), None

    def model(self, size: int, event_unit: Array | None) -> SampleModel:
        return SampleModel(self.family, size, event_unit)

    def typical_data(self, params: Params) -> Array:
        if any(self.columns.get(name) is not None for name in ("censored", "lower")):
            raise ValueError(
                "A plan cannot use censored= or lower=, which describe data already seen. "
                "Write the censoring into a likelihood of your own, with a sampler."
            )
        size = planned(self.size)
        own = {name: params[name] for name in self.family.limits}
        return self.family.quantile((np.arange(size) + 0.5) / size, own)


def sample(
    family: Any,
    size: int = 0,
    *,
    weights: Any = None,
    event_weights: Any = None,
    censored: Any = None,
    lower: Any = None,
) -> Likelihood:
    """The likelihood of independent values from a family, for `gj.fit`.

    `size` is the number of values, and is needed only where there are no data yet.
    """
    columns = {"weights": weights, "event_weights": event_weights}
    columns |= {"censored": censored, "lower": lower}
    return Sample(catalogue.family(family), columns, size)


def with_weights(
    x: Array, frequencies: Array | None, events: Array | None
) -> tuple[Observations, Array | None]:
    """The observations, and the unit that any event weights are now in."""
    if frequencies is not None:
        require_finite("weights", frequencies)
        refuse_rows(frequencies < 0, "weights is negative", NOT_FREQUENCIES)
        refuse_rows(frequencies.sum() == 0, "weights are all zero", "There is nothing to fit.")
    if events is None:
        return Observations(x, frequencies=frequencies), None
    require_finite("event_weights", events)
    factor = events if frequencies is None else frequencies * events
    refuse_rows(
        factor.sum() <= 0, "event_weights do not have a positive sum", "There is nothing to fit."
    )
    unit = xp.asarray((factor * events).sum() / factor.sum())
    return Observations(x, frequencies=frequencies, events=events / unit), unit


def _without_unseen(x: Array, factor: Array) -> Array:
    """A value that was never seen may be anything, so another stands in for it."""
    if not is_traced(x, factor):
        return np.where(factor != 0, x, x[np.argmax(factor)])
    return x


def _known_support(family: Family, space: Space) -> tuple[Number, Number]:
    """Ends that depend on a free parameter come out as NaN, which no value is beyond."""
    held: dict[str, Any] = {
        k: space.values[i] if i in space.held else np.float64("nan")
        for i, k in enumerate(space.layout.names)
    }
    return family.support(held)


@check
def _require_support(family: Family, x: Array, space: Space) -> None:
    names = space.layout.names
    low, high = map(float, _known_support(family, space))
    if family.edges[0] and np.isnan(low):
        low = float(space.lower[names.index(family.edges[0])])
    remedy = "Choose another family, or correct those rows."
    outside = np.isfinite(x) & ((x < low) | (x > high))
    refuse_rows(outside, f"data is outside the support of the {family.name} family", remedy)
    if family.discrete:
        whole = f"data is not a whole number, as the {family.name} family needs,"
        refuse_rows(x != np.floor(x), whole, remedy)
