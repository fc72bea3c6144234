"""Intervals for functions of the parameters, which are found only when they are asked for."""

import dataclasses
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan, RunOptions, RunSite
from gofjax.batch.replicate import replicate
from gofjax.distributions.base.family import AT_INFINITY
from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, record, replace, static
from gofjax.engine.base.shell import for_derivatives, holds, kept_in
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.misfit import misfit
from gofjax.fitting.core.refit import Refit
from gofjax.fitting.core.result import Fit
from gofjax.inference.intervals.batches import of_each, profiles_of_batch
from gofjax.inference.intervals.inversion import Profiles, interval_ends
from gofjax.inference.intervals.linearised import Linearised
from gofjax.inference.intervals.parameters import end_notes, has_curved_valleys, why_not_profile
from gofjax.inference.intervals.table import Intervals
from gofjax.inference.intervals.thresholds import Thresholds
from gofjax.inference.intervals.wald import BoundsMap, over_ellipsoid, plain_ends, reach
from gofjax.inference.profile.derived_rays import DerivedRays, Reached, first_steps
from gofjax.inference.profile.holds import Penalised
from gofjax.inference.profile.quantity import Quantity
from gofjax.inference.profile.ray_search import End
from gofjax.inference.profile.rays import (
    where_known,
    with_derivatives,
    without_derivatives,
    working_covariance,
)
from gofjax.inference.profile.tangent_starts import started_along_tangents
from gofjax.inputs.arrays import join, require_level
from gofjax.model.capabilities.support import at_infinity
from gofjax.results.formatting import percent

# A saved result keeps these intervals, and any others that were asked for.
_LEVELS_KEPT = (0.6827, 0.9, 0.95, 0.99)
# Each end evaluates the whole function, so beyond this many entries they are linearised.
_MOST_ENTRIES = 2000
_FURTHER = 100.0
# A toy's penalty gives way by this many standard errors. A stiffer one would make a narrow valley,
# which is slow to follow.
_PENALTY_SD = 0.3


@record
class Propagated(Linearised):
    """A derived quantity. Its errors are by the delta method, and its intervals by `asked`."""

    asked: str = static()
    fit: Fit | None
    quantity: Quantity | None
    site: RunSite | None = static()
    # Once it is saved it has no function, and keeps the fields of some `Intervals`.
    kept: tuple[dict[str, Any], ...] = ()

    @property
    def method(self) -> str:
        return self.intervals(0.95).method

    def intervals(self, level: float) -> Intervals:
        require_level(level)
        known = vars(self).setdefault("_known", {k["level"]: Intervals(**k) for k in self.kept})
        if self.fit is None and level not in known:
            raise ValueError(
                f"This was saved with intervals at {join(map(percent, known))} only, and without "
                "its function. Ask for another level before saving."
            )
        return kept_in(known, level, lambda: self._found(level))

    def __getstate__(self) -> dict[str, Any]:
        """The function need not be one that can be pickled."""
        saved = self.saved()
        return {field.name: getattr(saved, field.name) for field in dataclasses.fields(saved)}

    def saved(self) -> "Propagated":
        if self.fit is None:
            return self
        levels = sorted({*_LEVELS_KEPT, *vars(self).get("_known", ())})
        kept = tuple(vars(self.intervals(level)) for level in levels)
        return replace(self, fit=None, quantity=None, site=None, kept=kept)

    def _found(self, level: float) -> Intervals:
        fit = self.fit
        count = self.layout.size
        assert fit is not None and self.site is not None
        why = None if self.asked == "profile" else why_not_profile(fit, count, linear=False)
        if self.asked == "auto" and count > _MOST_ENTRIES:
            why = why or "there are so many quantities"
        facts = (("method", f"Wald, since {why}"),)
        run = self.site.usable_options()
        # Wald's region is straight, so it would leave such valleys and overstate the error.
        has_region = fit.traits.dense and fit.space.size and not has_curved_valleys(fit)
        if why and (not has_region or count > _MOST_ENTRIES):
            return replace(super().intervals(level), facts=facts, notes=misfit(fit))
        if self.batch_shape and why:
            ends = of_each(_carried, self, self.batch_shape, (level,), run)
            return Intervals(ends, self.centre, self.layout, level, ("Wald",))
        if self.batch_shape:
            calibrated = self.asked == "auto"
            found = profiles_of_batch(
                _profile_in_batch, self, fit, count, (level,), calibrated, run
            )
            return Intervals(
                found.ends, self.centre, self.layout, level, found.methods, found.facts
            )
        if not why:
            return _profiled(self, level, run)[0]
        ends = _carried(self, level)
        states = xp.isinf(ends) * End.OPEN.value
        notes = (*(end_notes(self.names, level, ("Wald",), states, 0.0) or ()), *misfit(fit))
        return Intervals(ends, self.centre, self.layout, level, ("Wald",), facts, notes)


def _profile_in_batch(
    of: Propagated, level: float, **run: Unpack[RunOptions]
) -> tuple[Array, Array]:
    found, thresholds = _profiled(of, level, run)
    return found.ends, thresholds.factors


def _carried(of: Propagated, level: float) -> Array:
    """Wald's region for the parameters, carried through the function."""
    fit = of.fit
    assert fit is not None and of.quantity is not None
    into_bounds = BoundsMap.of(fit, plain_ends(fit, level), True)
    radii = (reach(level, of.reach_df) * xp.ones_like(of.centre)).astype(of.centre.dtype)
    stderr = xp.sqrt(xp.diag(working_covariance(fit)))
    hints = compiled(first_steps)(of.quantity, fit.theta, stderr, of.flat_stderr)[2]
    covariance = fit.errors.inverse * fit.summary.dispersion
    ends = over_ellipsoid(of.quantity, into_bounds, covariance, radii, without_derivatives(hints))
    unknown = of.flat_stderr[:, None] * np.array([-1, 1], ends.dtype)
    return xp.where(xp.isfinite(unknown), ends, unknown)


def _profiled(of: Propagated, level: float, run: RunOptions) -> tuple[Intervals, Thresholds]:
    fit = of.fit
    quantity = of.quantity
    assert fit is not None and quantity is not None
    profiles = _OfQuantity(fit, of.right, quantity, of.flat_stderr)
    found, thresholds = interval_ends(profiles, level, of.asked == "auto", run)
    values = thresholds.values.astype(fit.theta.dtype)
    # Of fits that are seen to have failed, only one with no finite optimum is let through to here.
    seen_to_fail = holds(~fit.success)
    infinite = at_infinity(fit.problem, fit.theta)
    if holds(infinite):
        found = _past_the_stand_in(found, quantity, infinite)
    ends = _following(found.value, quantity, found.theta)
    crossed = found.end == End.CROSSED
    ends = with_derivatives(ends, fit, found.theta, crossed, values, lambda _: found.slope)
    wraps = found.wraps.reshape(-1, 2).any(1, keepdims=True)
    ends = xp.where(wraps, np.array([-np.inf, np.inf], ends.dtype), ends.reshape(-1, 2))
    ends = xp.where(fit.success | seen_to_fail, ends, np.nan)
    states = xp.where(wraps, End.OPEN.value, found.end.reshape(-1, 2))
    states = states * (ends[:, :1] != ends[:, 1:])  # a constant has nothing to stop it
    ends = where_known(ends, states)
    notes = (
        *(end_notes(of.names, level, thresholds.methods, states, found.lowest) or ()),
        *misfit(fit),
    )
    said = (thresholds.methods, thresholds.facts, notes)
    return Intervals(ends, of.centre, of.layout, level, *said), thresholds


@record
class _OfQuantity(Profiles):
    fit: Fit
    gradients: Array
    quantity: Quantity
    stderr: Array

    def follow(self, thresholds: Array, run: RunOptions) -> Reached:
        fit = self.fit
        own_errors = xp.sqrt(xp.diag(working_covariance(fit)))
        steps = compiled(first_steps)(self.quantity, fit.theta, own_errors, self.stderr)
        refit = Refit.of(fit, finite=False)
        thresholds = thresholds.astype(fit.theta.dtype)
        job = DerivedRays(refit, fit.summary.dispersion, self.quantity, thresholds, *steps)
        job = without_derivatives(job)
        if holds(~fit.success) or holds(at_infinity(fit.problem, fit.theta)):
            job = started_along_tangents(job, run)
        return replicate(job, len(thresholds), Plan.of(0, run), "profiles")[0]

    def hold_at(self, ends: Reached, ray: int, delta: float) -> Penalised:
        theta = ends.theta[ray]
        # The standard error that the profile's slope implies there, in the cost's own units.
        error = (delta * self.fit.summary.dispersion) ** 0.5 / abs(ends.slope[ray])
        penalty_sd = np.asarray(_PENALTY_SD * error, theta.dtype)
        return Penalised(self.quantity, np.asarray(ray // 2), ends.value[ray], penalty_sd, theta)

    def gradients_at(self, theta: Array) -> Array:
        return compiled(Quantity.gradients)(self.quantity, theta)


@compiled
def _past_the_stand_in(found: Reached, quantity: Quantity, infinite: Array) -> Reached:
    """An end is infinite if it grows with estimates that a large number only stands in for."""
    rays = np.arange(len(found.value))
    further = jax.vmap(quantity)(jnp.where(infinite, _FURTHER * found.theta, found.theta))
    outwards = jnp.where(rays % 2, 1, -1)
    grows = outwards * further[rays, rays // 2] > _FURTHER**0.5 * jnp.abs(found.value)
    endless = grows & jnp.any(found.theta >= AT_INFINITY / 2, 1)
    return found._replace(
        value=jnp.where(endless, outwards * jnp.inf, found.value),
        end=jnp.where(endless, End.OPEN, found.end),
    )


@for_derivatives
def _following(ends: Array, quantity: Quantity, thetas: Array) -> Array:
    """Ends that move with whatever the function itself reads."""
    rays = np.arange(len(ends))
    moved = jax.vmap(quantity)(thetas)[rays, rays // 2]
    return ends + (moved - jax.lax.stop_gradient(moved))
