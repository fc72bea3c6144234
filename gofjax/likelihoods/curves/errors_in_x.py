"""A curve whose x is measured with error too: orthogonal distance regression, or York's fit."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.arrays import epsilon, select, to_host
from gofjax.engine.base.records import Array, PyTree, record, replace
from gofjax.engine.compilation import compiled
from gofjax.likelihoods.curves.model import CurveModel
from gofjax.model.capabilities.display import Panel, View
from gofjax.model.model import Bound, Point
from gofjax.model.observations import Observations
from gofjax.numerics import random

# Steps of the search for each true x, and those after it that carry the derivatives. A step is
# rescaled by the rate at which it contracts only above the last.
_MOST_STEPS = 60
_LAST_STEPS = 2
_SLOWEST = 0.1
Measured = tuple[Array, PyTree]
# A sum of squares may rise by so many roundings. Steps end at this power of the precision.
_ROUNDINGS = 8
_LAST_GAIN = 0.9


@record
class BothErrors(CurveModel):
    """The values are (y, x). The model's own `x` is where new data are drawn about.

    The arrays of x and of `sigma_x` are alike, with the rows along their last axes.
    """

    sigma_x: PyTree

    title = "Least-squares fit with errors in x"

    def predicted(self, params: PyTree, values: Measured) -> Array:
        """Each point's distance from the curve, in standard deviations and with its sign."""
        return self._tangent(params, values, self._shifts(params, values))[0]

    departures = predicted

    def loss_slope(self, predicted: Array, values: Measured) -> Array:  # type: ignore[override]
        return predicted

    def observed_y(self, values: Measured) -> Array:
        return values[0]

    def with_departures(self, at: Point, pulls: Array) -> Measured:
        params = at.params
        measured = at.values[1]
        shifts = self._shifts(params, at.values)
        _, along, sigma = self._tangent(params, at.values, shifts)
        x = jax.tree.map(jnp.add, measured, shifts)
        y = self._curve(params, x) + pulls * self.noise.sigma**2 / sigma
        return y, jax.tree.map(lambda x, a: x - pulls * a, x, along)

    def sample(self, key: Array, params: PyTree) -> Measured:  # type: ignore[override]
        leaves, structure = jax.tree.flatten(self.sigma_x)
        noise = [
            jnp.sqrt(self.variance)
            * sigma
            * random.normal(key, sigma.shape, 2 * i).astype(sigma.dtype)
            for i, sigma in enumerate(leaves, 1)
        ]
        return super().sample(key, params), jax.tree.map(
            jnp.add, self.x, jax.tree.unflatten(structure, noise)
        )

    def for_simulation(self, at: Point, raw: bool) -> Bound:
        return replace(
            self, x=to_host(compiled(BothErrors._nearest)(self, at.params, at.values))
        ), at.observed

    def asimov(self, at: Point) -> Bound:
        return self, replace(at.observed, values=(self.mean(at.params), self.x))

    def total_squares(self, observed: Observations) -> Array:
        return jnp.full_like(self.variance, jnp.nan)

    def minibatch(self, at: Point, picks: Array, like: Any) -> Bound:
        return self, at.observed

    def conditions(self) -> Array:
        """Equal readings of x need not be repeats."""
        return np.arange(self._size)[:, None]

    def panels(self, at: Point, view: View) -> list[Panel]:
        found = super().panels(at, view)
        if self.variable() is None or self.estimates_scale:
            return found
        stretches = self.stretches(view)
        return [
            p._replace(across=self.sigma_x[s.rows]) for p, s in zip(found, stretches, strict=True)
        ]

    def _curve(self, params: PyTree, x: PyTree) -> Array:
        return replace(self, x=x).mean(params)

    def _nearest(self, params: PyTree, values: Measured) -> PyTree:
        return jax.tree.map(jnp.add, values[1], self._shifts(params, values))

    def _tangent(
        self, params: PyTree, values: Measured, shifts: PyTree
    ) -> tuple[Array, PyTree, Array]:
        """The distance to the tangent at x + shifts, and how far x moves in each unit of it.

        Last is the error of y, with that of x carried over.
        """
        y, x = values
        fitted, pull_back = jax.vjp(
            lambda x: self._curve(params, x), jax.tree.map(jnp.add, x, shifts)
        )
        (slopes,) = pull_back(jnp.ones_like(fitted))
        slopes = jax.tree.map(lambda g, s: jnp.where(s > 0, g, 0), slopes, self.sigma_x)
        sigma = jnp.sqrt(
            self.noise.sigma**2 + _by_row(lambda g, s: (g * s) ** 2, slopes, self.sigma_x)
        )
        along = jax.tree.map(lambda g, s: g * s**2 / sigma, slopes, self.sigma_x)
        return (y - fitted + _by_row(jnp.multiply, slopes, shifts)) / sigma, along, sigma

    def _shifts(self, params: PyTree, values: Measured) -> PyTree:
        """From each x to the nearest point of the curve, by way of the tangent's."""
        model, p, (y, x) = lax.stop_gradient((self, params, values))

        def squares(shifts: PyTree) -> Array:
            gaps = model.noise.whiten(y - model._curve(p, jax.tree.map(jnp.add, x, shifts)))
            return gaps**2 + model._dot(shifts, shifts)

        def step(state: PyTree) -> PyTree:
            count, shifts, least, share, _ = state
            moves = model._moves(p, (y, x), shifts)
            tried = jax.tree.map(lambda d, move: d + share * move, shifts, moves)
            length = model._dot(moves, moves)
            # A step that overshoots gains less than the tangent promised.
            better = (new := squares(tried)) <= least * (
                1 + _ROUNDINGS * epsilon(y)
            ) - share * length / 2
            going = share**2 * length > epsilon(y) ** _LAST_GAIN * (1 + least)
            shifts, least = select(better, (tried, new), (shifts, least))
            return count + 1, shifts, least, jnp.where(better, share, share / 2), going.any()

        still = jax.tree.map(jnp.zeros_like, x)
        start = (0, still, squares(still), jnp.ones_like(y), jnp.ones((), bool))
        shifts = lax.while_loop(lambda s: (s[0] < _MOST_STEPS) & s[4], step, start)[1]
        # Newton's share of a step: one over how fast the step shrinks as it is taken.
        along = model._tangent(p, (y, x), shifts)[1]
        change = jax.jvp(lambda own: model._moves(p, (y, x), own), (shifts,), (along,))[1]
        rate = -model._dot(change, along) / model._dot(along, along)
        share = 1 / jnp.where(rate > _SLOWEST, rate, 1)

        def polish(_: int, shifts: PyTree) -> PyTree:
            """These carry the derivatives of the nearest point."""
            return jax.tree.map(
                lambda d, move: d + share * move, shifts, self._moves(params, values, shifts)
            )

        return lax.fori_loop(0, _LAST_STEPS, polish, shifts)

    def _dot(self, first: PyTree, second: PyTree) -> Array:
        """For each row, in units of its errors in x."""
        return _by_row(
            lambda a, b, s: jnp.where(s > 0, a * b / s**2, 0), first, second, self.sigma_x
        )

    def _moves(self, params: PyTree, values: Measured, shifts: PyTree) -> PyTree:
        distance, along, _ = self._tangent(params, values, shifts)
        return jax.tree.map(lambda a, d: distance * a - d, along, shifts)


def _by_row(function: Any, *trees: PyTree) -> Array:
    """The sum over each row's variables."""
    parts = jax.tree.leaves(jax.tree.map(function, *trees))
    return sum(part.reshape(-1, part.shape[-1]).sum(0) for part in parts)  # type: ignore[return-value]
