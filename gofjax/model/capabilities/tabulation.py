"""Cells of observed against expected. A sum has those of all its terms, or none."""

import abc
from typing import Any, ClassVar

from gofjax.engine.base.records import Array, replace
from gofjax.model.cells import Cells
from gofjax.model.model import Model, Point
from gofjax.model.problem import Problem


class Tabulation(Model):
    absent = (
        "This likelihood has no cells to compare, so there is no χ² test. Give your subclass a "
        "cells method, or pass a function of (params, data) as the statistic."
    )
    # Whether a fit is known to use nothing but the cells, as the χ² table assumes.
    fitted_to_cells: ClassVar[bool] = False

    @abc.abstractmethod
    def cells(self, at: Point) -> Cells | None:
        """None if they have yet to be `binned`."""

    def table_objection(self, at: Point) -> str | None:
        """Why the χ² table would not hold for these cells even if they were large, or None."""
        if self.fitted_to_cells or not at.space.size:
            return None
        return NOT_FROM_CELLS

    @property
    def idle_statistics(self) -> dict[str, str]:
        """Which of "pearson", "deviance" and "merged" cells would test nothing, each with why."""
        return {}

    def binned(self, at: Point, bins: Any) -> Model | None:
        """The model with cells, cut by `bins`; or None if it has its own."""
        return None


ALREADY_IN_CELLS = "bins is for fits to raw values; these data already are in cells."


NOT_FROM_CELLS = "the parameters came from raw values or a prior, and not from these cells alone"


def cells_at(problem: Problem, theta: Array) -> Cells | None:
    own = [at.model.cells(at) for at in problem.offering(Tabulation, theta)]
    known = [cells for cells in own if cells is not None]
    if known and len(known) == len(problem.terms):
        return Cells.joined(known)
    return None


def binned(problem: Problem, theta: Array, bins: Any = None) -> Problem:
    """The problem with cells in every term, or a refusal."""
    cut = [at.model.binned(at, bins) for at in problem.each(Tabulation, theta)]
    if bins is not None and not any(cut):
        raise ValueError(ALREADY_IN_CELLS)
    pairs = zip(problem.terms, cut, strict=True)
    return replace(problem, terms=tuple(replace(t, model=model or t.model) for t, model in pairs))


def cells_objection(problem: Problem, theta: Array) -> str | None:
    own = (at.model.table_objection(at) for at in problem.each(Tabulation, theta))
    return next(filter(None, own), None)
