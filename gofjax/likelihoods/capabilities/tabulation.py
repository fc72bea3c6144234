"""Cells of observed against expected. A sum has those of all its terms, or none."""

import abc
from typing import Any

import jax
import jax.numpy as jnp

from gofjax.core import rowwise
from gofjax.core.compilation import compiled
from gofjax.core.parameters import Space
from gofjax.core.records import Array, replace
from gofjax.likelihoods.cells import Cells
from gofjax.likelihoods.model import Model, Point
from gofjax.likelihoods.observations import Observations
from gofjax.likelihoods.problem import Problem
from gofjax.numerics import linalg


class Tabulation(Model):
    absent = (
        "This likelihood has no cells to compare, so there is no χ² test. Give your subclass a "
        "cells method, or pass a function of (params, data) as the statistic."
    )

    @abc.abstractmethod
    def cells(self, at: Point) -> Cells | None:
        """None if they have yet to be `binned`."""

    @property
    def fitted_to_cells(self) -> bool | None:
        """Whether a fit uses nothing but the cells, as the χ² table assumes; None if unknown."""
        return None

    def binned(self, at: Point, bins: Any) -> Model | None:
        """The model with cells, cut by `bins`; or None if it has its own."""
        return None


ALREADY_IN_CELLS = "bins is for fits to raw values; these data already are in cells."


def cells_at(problem: Problem, theta: Array) -> Cells | None:
    own = [at.model.cells(at) for at in problem.offering(Tabulation, theta)]
    known = [cells for cells in own if cells is not None]
    return Cells.joined(known) if known and len(known) == len(problem.terms) else None


def binned(problem: Problem, theta: Array, bins: Any = None) -> Problem:
    """The problem with cells in every term, or a refusal."""
    cut = [at.model.binned(at, bins) for at in problem.each(Tabulation, theta)]
    if bins is not None and not any(cut):
        raise ValueError(ALREADY_IN_CELLS)
    pairs = zip(problem.terms, cut, strict=True)
    return replace(problem, terms=tuple(replace(t, model=model or t.model) for t, model in pairs))


def is_fitted_to_cells(problem: Problem, theta: Array) -> bool:
    """A model that does not say is tried: its cost must follow the deviance of its cells."""
    return all(
        bool(_follows_deviance(at.model, at.observed, at.space, theta))
        if at.model.fitted_to_cells is None
        else at.model.fitted_to_cells
        for at in problem.each(Tabulation, theta)
    )


@compiled
def _follows_deviance(
    model: Tabulation, observed: Observations, space: Space, theta: Array
) -> Array:
    def both(theta: Array) -> Array:
        at = Point(model, observed, space, theta)
        cells = model.cells(at)
        deviance = jnp.nan if cells is None else cells.contributions("deviance").sum()
        return jnp.array([2 * at.cost(theta), deviance])

    own, cells = jax.jacfwd(both)(jnp.clip(rowwise.nudged(theta), *space.box))
    return jnp.all(jnp.abs(own - cells) <= linalg.epsilon(theta) ** 0.4 * jnp.abs(own))
