"""Counts that are a sum of simulated templates, whose own statistics are finite."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.distributions.base.family import POSITIVE, Limits
from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, PyTree, record, replace, static
from gofjax.engine.compilation import evaluated
from gofjax.inputs.alignment import require_aligned
from gofjax.inputs.arrays import (
    NOT_COUNTS,
    as_floats,
    join,
    masks_of,
    refuse_rows,
    require_finite,
    require_whole,
)
from gofjax.likelihoods.base.likelihood import Likelihood, Specification
from gofjax.likelihoods.counts import barlow_beeston
from gofjax.likelihoods.counts.tally import as_counts
from gofjax.model import expansion
from gofjax.model.capabilities.cases import Cases
from gofjax.model.capabilities.composition import Composed, Outline
from gofjax.model.capabilities.curvature import Curvature
from gofjax.model.capabilities.display import Display, Panel, View, cells_panel
from gofjax.model.capabilities.drawing import Drawing
from gofjax.model.capabilities.expectation import Expectation
from gofjax.model.capabilities.reporting import Reporting
from gofjax.model.capabilities.shortcuts import Shortcuts
from gofjax.model.capabilities.tabulation import Tabulation
from gofjax.model.cells import Cells
from gofjax.model.model import Bound, Point
from gofjax.model.observations import Observations
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem, total
from gofjax.numerics import samplers
from gofjax.numerics.counting import saturated_poisson

# The observed counts, and the effective simulated counts with a column for each template.
Values = tuple[Array, Array]


@record
class Templates(Specification):
    sums: list[Any]
    variances: list[Any]
    names: tuple[str, ...] = static()

    @property
    def parameters(self) -> dict[str, bool]:
        return dict.fromkeys(self.names, True)

    @property
    def limits(self) -> Limits:
        return dict.fromkeys(self.names, POSITIVE)

    def arrange(self, p0: PyTree, fixed: PyTree) -> PyTree:
        given: Any = dict.fromkeys(self.names, 1.0) if p0 is None else p0
        if not hasattr(given, "keys") and np.shape(given) == (len(self.names),):
            given = dict(zip(self.names, given, strict=True))
        given = super().arrange(dict(given), fixed) if hasattr(given, "keys") else {}
        if set(given) != set(self.names):
            raise ValueError(f"p0 must give the yields {join(self.names)}; got {p0!r}.")
        return {name: given[name] for name in self.names}

    def typical_data(self, params: PyTree) -> Array:
        sums = (as_floats(name, own) for name, own in zip(self.names, self.sums, strict=True))
        return total(params[k] * own / own.sum() for k, own in zip(self.names, sums, strict=True))

    def bind(self, space: Space, data: Any) -> Problem:
        require_aligned(counts=data, templates=tuple(self.sums), variances=tuple(self.variances))
        masks = masks_of(data)
        counts = as_counts("counts", np.ma.filled(data, 0) if masks else data, space.dtype)
        given = zip(self.names, self.sums, self.variances, strict=True)
        columns = [_effective(*own, counts) for own in given]
        simulated, weights = (xp.stack(own, 1) for own in zip(*columns, strict=True))
        seen = ~masks[0].reshape(-1) if masks else np.ones(counts.size, bool)
        model = TemplatesModel(simulated, weights, seen.astype(space.dtype), self.names)
        return Problem.of(model, Observations((counts.reshape(-1), simulated)), space)


def _effective(name: str, sums: Any, variances: Any, counts: Array) -> tuple[Array, Array]:
    """A template's effective counts, and the weight of one. An empty bin has the usual weight."""
    label = f"the template {name}"
    sums = as_floats(label, sums, counts.dtype)
    if variances is None:
        squares = sums
    else:
        squares = as_floats(f"the variances of {name}", variances, sums.dtype)
    for what, own in ((label, sums), (f"the variances of {name}", squares)):
        if own.shape != counts.shape:
            raise ValueError(f"counts has shape {counts.shape}, but {what} has {own.shape}.")
        require_finite(what, own)
    if variances is None:
        remedy = "Give the raw simulated counts; or if they are scaled or weighted, variances= too."
        require_whole(label, sums, remedy)
    refuse_rows(sums < 0, f"{label} is negative", "Merge such bins with their neighbours.", "bin")
    refuse_rows(sums.sum() == 0, f"{label} is empty", "Leave it out.")
    remedy = "Give each bin's sum of squared weights."
    refuse_rows(
        (squares <= 0) & (sums > 0), f"the variance of {name} is not positive", remedy, "bin"
    )
    filled = sums > 0
    weights = xp.where(
        filled, squares / xp.where(filled, sums, 1), xp.abs(squares).sum() / sums.sum()
    )
    return (sums / weights).reshape(-1), weights.reshape(-1)


@record
class TemplatesModel(
    Curvature, Cases, Drawing, Expectation, Tabulation, Composed, Shortcuts, Reporting, Display
):
    """Every replicate draws the templates afresh, as well as the data."""

    given: Array
    weights: Array
    # 0 for a bin whose count is masked. Its simulated events still count towards the yields.
    seen: Array
    names: tuple[str, ...] = static()

    poi = None
    separable = exchangeable = False
    fitted_to_cells = True
    title = "Fit of templates with finite statistics"

    @property
    def channels(self) -> tuple[Outline, ...]:  # type: ignore[override]
        return (Outline("", len(self.seen), self.names),)

    def costs(self, params: PyTree, values: Values) -> Array:
        return barlow_beeston.half_deviances(self._bins(params, values))

    def log_prob(self, params: PyTree, values: Values) -> Array:
        return saturated_poisson(values[0]) - self.costs(params, values)

    def expand(self, at: Point, stable: bool) -> expansion.Expansion:
        return expansion.exact(at.cost, at.theta)

    def magnitude(self, observed: Observations) -> Array:
        return observed.values[0].sum() + observed.values[0].size

    def guess(self, at: Point) -> Array:
        each = jnp.maximum(at.values[0].sum(), 1) / len(self.names)
        own = np.isin(at.space.names, self.names)
        return jnp.clip(jnp.where(own, each, at.theta), *at.space.box)

    def sample(self, key: Array, params: PyTree) -> Values:
        values = (self.seen, self.given)
        return self._about(
            key, (self.by_sample(params, values).sum(1) * self.seen, self.given)
        ).values

    def redraw(self, key: Array, at: Point) -> Observations:
        return self._about(key, self._expected(at))

    def resample(self, key: Array, at: Point) -> Observations:
        return self._about(key, at.values)

    def asimov(self, at: Point) -> Bound:
        return self, Observations(self._expected(at))

    def expected_information(self, at: Point) -> Array:
        return self.expand(replace(at, observed=self.asimov(at)[1]), False).curvature

    def by_sample(self, params: PyTree, values: Values) -> Array:
        return self._strengths(params, values) * values[1]

    def own_variances(self, params: PyTree, values: Values) -> Array:
        return self._strengths(params, values) ** 2 * values[1]

    def counts(self, values: Values) -> Array:
        return np.where(self.seen > 0, values[0], np.nan)

    def cells(self, at: Point) -> Cells:
        counts = at.values[0]
        params = at.params
        mean, spread = (
            f(params, at.values).sum(1) * self.seen for f in (self.by_sample, self.own_variances)
        )
        some = mean > 0
        deviances = 2 * self.costs(params, at.values)
        safe = jnp.where(some, mean, 1)
        # A bin with no simulated events is judged by its deviance, which is finite.
        unexplained = jnp.sqrt(jnp.maximum(lax.stop_gradient(deviances), 0))
        residuals = jnp.where(some, (counts - mean) / jnp.sqrt(safe + spread), unexplained)
        weight = (some | (counts > 0)).astype(mean.dtype)
        return Cells(counts, mean, residuals, deviances, weight, (safe + spread) / safe**2)

    def panels(self, at: Point, view: View) -> list[Panel]:
        cells = evaluated(lambda: self.cells(at))
        panel = cells_panel(view, self.counts(at.values), cells.expected)
        return [panel._replace(pulls=np.where(self.seen > 0, cells.residuals, np.nan))]

    def require_whole(self, observed: Observations) -> None:
        require_whole("counts", observed.values[0], NOT_COUNTS)

    def _strengths(self, params: PyTree, values: Values) -> Array:
        return jnp.stack([params[name] for name in self.names]) * self._shares(values)

    def _shares(self, values: Values) -> Array:
        return self.weights / jnp.sum(self.weights * values[1], 0)

    def _bins(self, params: PyTree, values: Values) -> barlow_beeston.Bins:
        strengths = self._strengths(params, values) * self.seen[:, None]
        return barlow_beeston.Bins(*values, self._shares(values), strengths)

    def _expected(self, at: Point) -> Values:
        contents = barlow_beeston.fitted_contents(bins := self._bins(at.params, at.values))
        return jnp.sum(bins.strengths * contents, 1), contents

    def _about(self, key: Array, means: Values) -> Observations:
        pairs = zip(jax.random.split(key), means, strict=True)
        return Observations(
            tuple(samplers.poisson(k, mean).astype(mean.dtype) for k, mean in pairs)
        )


def templates(
    simulated: Mapping[str, Any], *, variances: Mapping[str, Any] | None = None
) -> Likelihood:
    """The likelihood of counts from sources whose shapes are simulated histograms, for `gj.fit`.

    `simulated` maps the name of each yield to its counts, in bins of any shape. Their finite
    statistics enter every error and test. For weighted ones, `variances` has the sums of squares.
    """
    if not hasattr(simulated, "keys") or not len(names := tuple(simulated.keys())):
        raise ValueError('Give the templates by name, as in {"signal": counts, "other": counts}.')
    given = {} if variances is None else variances
    if not hasattr(given, "keys") or not set(given.keys()) <= set(names):
        raise ValueError(f"variances must be by name, among {join(names)}.")
    return Templates([simulated[k] for k in names], [given.get(k) for k in names], names)
