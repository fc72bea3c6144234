"""Any log-density that the user writes."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.distributions.base.family import Limits
from gofjax.engine.base.arrays import xp
from gofjax.engine.base.keys import as_key, typed_key
from gofjax.engine.base.records import Array, Number, PyTree, length, record, replace, static
from gofjax.engine.compilation import evaluated
from gofjax.engine.snapshots import rowwise
from gofjax.engine.snapshots.program import Program, trace
from gofjax.engine.snapshots.rowwise import BLOCK
from gofjax.inputs.arrays import describe_rows, refuse_rows, with_promoted
from gofjax.likelihoods.base.cross_checks import (
    own_cells_objection,
    require_totals,
    warn_unless_drawn_alike,
)
from gofjax.likelihoods.base.likelihood import Likelihood, Specification
from gofjax.likelihoods.base.masking import unmasked
from gofjax.model.capabilities.cases import Cases
from gofjax.model.capabilities.curvature import Curvature, by_blocks
from gofjax.model.capabilities.display import (
    Display,
    Panel,
    View,
    agreement_panel,
    cells_panel,
)
from gofjax.model.capabilities.drawing import Drawing
from gofjax.model.capabilities.reporting import Reporting
from gofjax.model.capabilities.tabulation import Tabulation
from gofjax.model.cells import Cells
from gofjax.model.expansion import MANY_ROWS, Expansion
from gofjax.model.missing_rows import Rows
from gofjax.model.model import Bound, Model, Point, float_dtype
from gofjax.model.observations import Observations
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem

Sampler = Callable[[Array, PyTree], PyTree]


@record
class Custom(Specification):
    """`log_prob(params, data)`, one term for each observation. See `gj.mle`.

    A user's own subclass of `Likelihood` comes this way too, as `own`. Its methods are traced for
    each fit as functions are, since its class says nothing of the globals that they read.
    """

    density: Callable[[PyTree, PyTree], Array]
    sampler: Sampler | None
    own: Likelihood | None = None

    @property
    def limits(self) -> Limits:
        return self.own.limits if self.own else {}

    def typical_data(self, params: PyTree) -> PyTree:
        if self.sampler is None:
            raise ValueError(Drawing.absent)
        return self.sampler(typed_key(as_key(0)), params)

    def bind(self, space: Space, data: Any) -> Problem:
        params = space.unpack(space.start)
        own = self.own

        def snapshot(data: PyTree) -> tuple[Program, PyTree]:
            def traced(data: PyTree) -> tuple[Program, PyTree]:
                return trace(self.density, params, data, name="log_prob"), data

            return with_promoted("data", data, space.dtype, traced)

        data, present = unmasked(data, params, snapshot)
        # A subclass may give missing values a meaning.
        for path, leaf in jax.tree.leaves_with_path(data) if own is None else ():
            refuse_rows(
                xp.isnan(leaf).any(tuple(range(1, leaf.ndim))),
                f"data{jax.tree_util.keystr(path)} is missing (NaN)",
                "Remove or correct those rows.",
            )
        density, data = snapshot(data)
        output = density.code.output_shapes
        if not hasattr(output, "shape"):
            raise TypeError("log_prob must return one array, with a term for each observation.")
        size = math.prod(output.shape[:1])
        several = output.size > 1 or any(leaf.size > 1 for leaf in jax.tree.leaves(data))
        cells = own and trace(own.cells, params, data, name="cells")
        if cells and not isinstance(cells.code.output_shapes, Cells | None):
            raise TypeError(
                "cells must return gj.Cells, as from gj.Cells.of_counts(observed, expected)."
            )
        if cells and cells.code.output_shapes:
            require_totals(cells, space, data)
        kept = present if present is not None and len(present) > size else None
        model = CustomModel(
            density,
            self.sampler and _trace_sampler(self.sampler, params, data, kept),
            cells if cells and cells.code.output_shapes else None,
            _for_block(density, params, data, size) if size >= MANY_ROWS else None,
            size,
            size == 1 and several,
            (own or self).title,
        )
        mask = None if present is None or kept is not None else present.astype(space.dtype)
        return Problem.of(model, Observations(data, mask), space)


@record
class CustomModel(Curvature, Cases, Drawing, Tabulation, Reporting, Display):
    density: Program
    sampler: Program | None
    tabulate: Program | None
    # The density for a block of rows, where there are many and each stands by itself.
    block_density: Program | None
    size: int = length()
    # Whether many observations are hidden in one term.
    summed: bool = static()
    title: str = static(default="")

    separable = costly_curvature = True

    @property
    def exchangeable(self) -> bool:
        """Rows of cells are a design, as the cells of counts are, so they are drawn afresh."""
        return not (self.sampler and self.tabulate)

    @property
    def lacks(self) -> Mapping[type[Model], str]:
        has = {Cases: not self.summed, Drawing: self.sampler, Tabulation: self.tabulate}
        has[Display] = self.tabulate
        return {capability: capability.absent for capability, given in has.items() if not given}

    def log_prob(self, params: PyTree, values: PyTree) -> Array:
        terms = self.density(params, values).astype(float_dtype(params))
        return terms.reshape(self.size, -1).sum(1)

    def units(self, values: PyTree) -> int:
        return self.size

    def expand(self, at: Point, stable: bool) -> Expansion:
        block = self.block_density
        return by_blocks(at, replace(self, density=block, size=BLOCK) if block else None)

    def sample(self, key: Array, params: PyTree) -> PyTree:
        assert self.sampler is not None
        return self.sampler(jax.random.key_data(key), params)

    def for_simulation(self, at: Point, raw: bool) -> Bound:
        if self.tabulate:
            warn_unless_drawn_alike(self, at.observed, at.space, at.theta)
        return self, at.observed

    def table_objection(self, at: Point) -> str | None:
        return own_cells_objection(at)

    def fault(self, at: Point) -> str | None:
        if not (missing := Rows((self.size,)).any(at.values, np.isnan)).any():
            return None
        return f"data is NaN in {describe_rows(missing)}, which numpy.ma can mask"

    def cells(self, at: Point) -> Cells | None:
        assert self.tabulate is not None
        cells = self.tabulate(at.params, at.values)
        count = at.observed.count
        # Cells that do not run along the rows cannot follow a mask.
        if count is None or len(cells.weight) == len(count):
            return cells.counted(count)
        return None

    def panels(self, at: Point, view: View) -> list[Panel]:
        if (cells := evaluated(lambda: self.cells(at))) is None:
            raise ValueError(Display.absent)
        if cells.sparsity.any() and cells.constraints <= 1:
            observed = np.where(cells.weight > 0, cells.observed, np.nan)
            return [cells_panel(view, observed, cells.expected)]
        return [agreement_panel(cells.only(cells.weight > 0), None)]

    def capacity(self, at: Point) -> float:
        return math.inf  # a term may hold many observations, or a share of a penalty

    def sample_size(self, at: Point) -> Number:
        return math.nan if self.summed else at.rows

    def minibatch(self, at: Point, picks: Array, like: Any) -> Bound:
        if like is None:
            whole = not Rows((self.size,)).stand_alone(self.density, at.params, at.values)
        else:
            whole = like.size != len(picks) or like.size == self.size
        if whole:
            return self, at.observed
        rows = (picks * self.size).astype(int)
        values = Rows((self.size,)).take(at.values, rows)
        density = self.density.for_arguments(at.params, values) if like is None else like.density
        model = replace(self, density=density, size=len(rows), block_density=None)
        return model, at.observed.share(values, rows, self.size, at.space.dtype)

    def resample(self, key: Array, at: Point) -> Observations:
        if self.size == 1:
            raise ValueError(Cases.absent)
        return super().resample(key, at)


def specified(likelihood: Likelihood) -> Specification:
    """A built-in likelihood as it is, and a user's own as its functions."""
    if isinstance(likelihood, Specification):
        return likelihood
    if not isinstance(likelihood, Likelihood):
        raise TypeError(
            f"likelihood must be a gj.Likelihood, as from gj.curve(f, x); got "
            f"{type(likelihood).__name__}. For a plain log-density, use gj.mle; for a family, "
            "gj.fit_distribution."
        )
    draws = type(likelihood).sample is not Likelihood.sample
    return Custom(likelihood.log_prob, likelihood.sample if draws else None, likelihood)


def custom(
    log_prob: Callable[[PyTree, PyTree], Array],
    *,
    sample: Callable[[Array, PyTree], PyTree] | None = None,
) -> Likelihood:
    """The likelihood with terms `log_prob(params, data)`, for `gj.fit`."""
    if not callable(log_prob):
        raise TypeError(f"log_prob must be a function; got {type(log_prob).__name__}.")
    return Custom(log_prob, sample)


def _for_block(density: Any, params: PyTree, data: PyTree, size: int) -> Any:
    block = jax.tree.map(lambda a: a[:BLOCK] if a.shape[:1] == (size,) else a, data)
    found = rowwise.for_block(density, BLOCK, params, block)
    if found and found.code.output_shapes.shape[:1] == (BLOCK,):
        return found
    return None


def _trace_sampler(sample: Sampler, params: PyTree, data: PyTree, kept: Array | None) -> Any:
    like = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), data)
    draw = functools.partial(_draw_like, sample, like, kept)
    return trace(draw, np.zeros(2, np.uint32), params, name="sample", parameters=2)


def _draw_like(sample: Sampler, like: PyTree, kept: Any, words: Array, params: PyTree) -> PyTree:
    wanted, structure = jax.tree.flatten(like)
    drawn = jax.tree.leaves(sample(typed_key(words), params))
    if kept is not None:  # the masked rows were dropped from the data, and the sampler draws them
        drawn = [leaf[kept] if np.shape(leaf)[:1] == kept.shape else leaf for leaf in drawn]
    if [np.shape(leaf) for leaf in drawn] != [leaf.shape for leaf in wanted]:
        raise ValueError(
            f"sample returns arrays of shapes {[np.shape(leaf) for leaf in drawn]}, but the "
            f"data have {[leaf.shape for leaf in wanted]}. Return a whole data set like data."
        )
    return jax.tree.unflatten(
        structure, [jnp.asarray(new, old.dtype) for new, old in zip(drawn, wanted, strict=True)]
    )
