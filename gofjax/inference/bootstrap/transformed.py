"""A function of some draws, and what their default interval can still know of it."""

from collections.abc import Callable
from typing import Unpack

import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan, RunOptions, for_step
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Job, Replicate
from gofjax.engine.base.arrays import to_host, xp
from gofjax.engine.base.records import Array, PyTree, record, replace
from gofjax.engine.base.shell import warns
from gofjax.engine.compilation import compiled
from gofjax.inference.bootstrap.draws import Draws
from gofjax.inference.bootstrap.intervals.sources import Behaviour, Source, within_strata
from gofjax.inference.profile.quantity import Quantity
from gofjax.model.parameters import Space
from gofjax.numerics.jacobians import jacobian

# With more quantities than this, their correlations would cost more than the draws did.
_MOST_CORRELATED = 200


@warns
def transform(draws: Draws, g: Callable[[PyTree], PyTree], **run: Unpack[RunOptions]) -> Draws:
    """The draws of a function of whatever `draws` hold.

    Parameters
    ----------
    draws
        From a bootstrap, a jackknife or a posterior.
    g
        A JAX function of one draw, which may return any pytree.
    **run
        Where it is evaluated.

    Returns
    -------
    Draws

    Examples
    --------
    >>> draws = gj.bootstrap_statistic("mean", [2.0, 3.0, 4.0, 7.0])
    >>> float(gj.transform(draws, lambda mean: 1 / mean).value)
    0.25
    """
    bound = np.full(draws.layout.size, np.inf)
    quantity = Quantity.of(g, Space(draws.centre, -bound, bound, draws.layout), "g")
    values, ok = replicate(
        _Transform(quantity, draws.values), len(draws.success), Plan.of(0, run), "draws"
    )
    centre = to_host(compiled(Quantity.__call__)(quantity, draws.centre))
    other = draws.of_other(values, ok, centre, quantity.layout)
    if draws.source is not None and draws.layout.size <= _MOST_CORRELATED:
        other = replace(other, source=_Through(draws.source, draws.values, draws.centre, quantity))
    if draws.runaways is None:
        return other
    job = _Transform(quantity, draws.runaways)
    plan = Plan.of(0, for_step(run))
    return replace(other, runaways=replicate(job, len(draws.runaways), plan, "draws")[0])


@record
class _Transform(Job):
    quantity: Quantity
    values: Array

    random = retries = False

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        result = self.quantity(self.values[index])
        ok = jnp.isfinite(result).all() & ~jnp.isnan(self.values[index]).all()
        return jnp.where(ok, result, jnp.nan), ok

    @property
    def size(self) -> int:
        return self.quantity.layout.size + self.values.shape[1]


@record
class _Through:
    """The delta method carries each replicate's errors, with the correlations of all of them."""

    source: Source
    values: Array
    centre: Array
    quantity: Quantity

    # What ties do to the draws has been said of those that were transformed.
    repeats_rows = False

    def origin(self) -> None:
        return None

    def acceleration(self, run: RunOptions) -> Array:
        """Exact for a function of one quantity, or of independent ones."""
        spread, correlation = self._moments()
        moves = to_host(_moves(self.quantity, self.centre, spread))
        with np.errstate(invalid="ignore", divide="ignore"):
            shares = moves / xp.sqrt(xp.sum(moves * (correlation @ moves), 0))
        cubes = xp.nan_to_num(shares) ** 3
        return xp.nan_to_num(self.source.acceleration(run)) @ (
            cubes / xp.maximum(abs(cubes).sum(0), 1)
        )

    def standard_errors(self, count: int, run: RunOptions) -> tuple[Array | None, Array]:
        stderr, each = self.source.standard_errors(count, run)
        return self._carried(self._moments()[0] if stderr is None else stderr, each)

    def behaviour(self, values: Array, run: RunOptions) -> Behaviour:
        own = self.source.behaviour(self.values, run)
        used = to_host(_moves(self.quantity, self.centre, xp.ones_like(self.centre))) != 0
        smooth = ~(used & ~xp.reshape(own.smooth, (-1, 1))).any(0) & used.any(0)
        error_df = xp.where(used, xp.reshape(own.error_df, (-1, 1)), np.inf).min(0)
        found = Behaviour(own.units, own.df, smooth, error_df=error_df)
        if own.stderr is None:
            return found
        if own.each is None:
            return within_strata(found, values)
        stderr, each = self._carried(own.stderr, own.each)
        return replace(found, stderr=stderr, each=each)

    def _carried(self, stderr: Array, each: Array) -> tuple[Array, Array]:
        values = xp.concatenate([self.centre[None], self.values])
        job = _Errors(
            self.quantity, values, xp.concatenate([stderr[None], each]), self._moments()[1]
        )
        errors, _ = replicate(job, len(values), Plan.of(0, {}), "errors")
        return errors[0], errors[1:]

    def _moments(self) -> tuple[Array, Array]:
        """The draws' standard deviations and correlations."""
        known = xp.isfinite(self.values)
        count = xp.maximum(known.sum(0), 1)
        gaps = xp.where(known, self.values - self.centre, 0)
        gaps = xp.where(known, gaps - gaps.sum(0) / count, 0)
        norms = xp.linalg.norm(gaps, axis=0)
        units = gaps / xp.where(norms > 0, norms, 1)
        return norms / count**0.5, units.T @ units


@record
class _Errors(Job):
    quantity: Quantity
    values: Array
    errors: Array
    correlation: Array

    random = retries = False

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        moves = _moves(self.quantity, self.values[index], self.errors[index])
        return jnp.sqrt(jnp.sum(moves * (self.correlation @ moves), 0)), jnp.ones((), bool)

    @property
    def size(self) -> int:
        return self.quantity.layout.size * self.values.shape[1]


@compiled
def _moves(quantity: Quantity, values: Array, errors: Array) -> Array:
    """A row for each of `values`, of how far its error moves the function."""
    slopes = jacobian(quantity, values)[1]
    return jnp.where(slopes == 0, 0, slopes * errors[:, None])
