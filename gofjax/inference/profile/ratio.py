"""The one likelihood ratio: twice the rise in cost from a wider fit to a held one."""

import jax
import jax.numpy as jnp
from jax import lax

from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.records import Array, Number, record, replace
from gofjax.fitting.core.toys import ToyStatistic
from gofjax.inference.profile.holds import HeldFit, Hold, Releasable, held_fit
from gofjax.model.capabilities.scale import dispersion_of
from gofjax.model.problem import Problem
from gofjax.solvers.solution import Effort


def delta_chi2(held_cost: Array, least: Array, dispersion: Number = 1.0) -> Array:
    """Minus twice the log ratio, in units of the variance where that was estimated."""
    return 2 * (held_cost - least) / dispersion


def nested_fits(
    problem: Problem, null: Hold, effort: Effort, wider: Releasable | None = None
) -> tuple[HeldFit, HeldFit]:
    """The fit under `null`, and then from there the fit under `wider`, or with nothing held."""
    if not isinstance(null, Releasable):
        narrow = held_fit(problem, null, effort)
        return narrow, held_fit(problem, _Free(narrow.theta), effort)

    def fitted(last: Array, hold: Releasable) -> tuple[Array, HeldFit]:
        found = held_fit(problem, hold.starting_at(last), in_turn)
        return found.theta, found

    # One solver makes both, which leaves half as much to compile.
    in_turn = replace(effort, common_start=False)
    both = jax.tree.map(lambda *pair: jnp.stack(pair), null, wider or null.released())
    start: Array = jnp.asarray(null.start)
    _, fits = lax.scan(fitted, start, both)
    return jax.tree.map(lambda own: own[0], fits), jax.tree.map(lambda own: own[1], fits)


@record
class NestedRatio(ToyStatistic):
    """The ratio of a toy, as a χ². `rank` is that of the wider model, for an estimated variance."""

    null: Releasable
    wider: Releasable | None
    rank: Array

    def __call__(self, problem: Problem, careful: bool) -> Replicate:
        narrow, wide = nested_fits(problem, self.null, Effort.for_replicate(careful), self.wider)
        rise = self.null.extrapolated_rise(delta_chi2(narrow.cost, wide.cost), narrow.theta)
        dispersion = dispersion_of(problem, wide.cost, self.rank, wide.theta)
        return jnp.maximum(rise, 0) / dispersion, narrow.is_answer & wide.is_answer


@record
class _Free(Hold):
    start: Array

    def imposed(self, problem: Problem, careful: bool) -> tuple[Problem, Array]:
        return problem, self.start
