"""Counts in cells: independent Poisson counts, or a multinomial share of a fixed total."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.records import Array, PyTree, length, record, static
from gofjax.engine.snapshots.program import Program, trace
from gofjax.inputs.arrays import masks_of, require_choice
from gofjax.inputs.signatures import Arguments, Converted
from gofjax.likelihoods.base.likelihood import Likelihood, OfFunction
from gofjax.likelihoods.common.images import by_place, on_grid
from gofjax.likelihoods.counts.tally import Tally, as_counts, planned, total_of
from gofjax.likelihoods.counts.weighted_cells import bind_cells
from gofjax.model.capabilities.display import Image, View
from gofjax.model.model import Point
from gofjax.model.observations import Observations
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem


@record
class Counts(OfFunction):
    """Counts whose means, or probabilities, are `expected(a, b, ...)`. See `gj.fit_counts`."""

    expected: Callable[..., Array]
    variances: Any
    size: int | None = static()
    multinomial: bool = static()

    def bind(self, space: Space, data: Any) -> Problem:
        return bind_cells(functools.partial(self._bind_counts, space), space, data, self.variances)

    def typical_data(self, params: PyTree) -> Array:
        values = jnp.asarray(self.arguments.spread(params)(params))
        if self.multinomial:
            return planned(self.size) * values / values.sum()
        return values

    def _bind_counts(self, space: Space, data: Any) -> tuple["CountsModel", Observations]:
        masks = [] if self.multinomial else masks_of(data)
        counts = as_counts("counts", np.ma.filled(data, 0) if masks else data, space.dtype)
        params = space.unpack(space.start)
        call = Converted(self.arguments.spread(params), space.dtype)
        program = trace(call, params, name="expected")
        if (shape := program.code.output_shapes.shape) not in ((), counts.shape):
            raise ValueError(
                f"counts has shape {counts.shape}, but expected gives shape {shape}. Give one "
                "value for each cell."
            )
        trials = total_of("counts", counts) if self.multinomial else None
        mask = (~masks[0]).reshape(-1).astype(space.dtype) if masks else None
        return CountsModel(program, trials, counts.shape), Observations(counts.reshape(-1), mask)

    @property
    def arguments(self) -> Arguments:
        return Arguments(self.expected, 0, "expected")


@record
class CountsModel(Tally):
    expected: Program
    trials: Array | None
    shape: tuple[int, ...] = length()
    fractional: bool = static(default=False)

    def mean(self, params: PyTree) -> Array:
        values = jnp.broadcast_to(self.expected(params), self.shape).reshape(-1)
        if self.trials is None:
            return values
        total = jnp.sum(values)
        return values * (self.trials / jnp.where(total > 0, total, jnp.nan))

    def raw(self, observed: Observations, count: int) -> Array:
        if observed.count is not None:
            raise ValueError('An estimator of your own needs every cell. Use kind="parametric".')
        return observed.values.reshape(self.shape)

    @property
    def title(self) -> str:
        return f"{'Poisson' if self.trials is None else 'Multinomial'} fit to counts"

    def image(self, at: Point) -> Image | None:
        if len(self.shape) != 2:
            return None
        (panel,) = self.panels(at, View(lambda values, _: np.asarray(values), False, None, None))
        return on_grid(*by_place(self.shape, None), panel.y, panel.line[1], panel.pulls)


def counts(
    expected: Callable[..., Array],
    *,
    sampling: str = "poisson",
    size: int | None = None,
    variances: Any = None,
) -> Likelihood:
    """The likelihood of counts with means or probabilities `expected(a, b, ...)`, for `gj.fit`.

    `size` is the multinomial total, and is needed only where there are no data yet. With
    `variances`, the data are sums of event weights, as for `gj.fit_counts`.
    """
    require_choice("sampling", sampling, ("poisson", "multinomial"))
    return Counts(expected, variances, size, sampling == "multinomial")
