"""Starting values for any regression: the best of a few simple fits."""

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.distributions.base.family import Params
from gofjax.engine.base.records import Array, Number
from gofjax.model.model import Point
from gofjax.model.observations import weigh
from gofjax.numerics import weighted
from gofjax.numerics.linalg import Spectrum
from gofjax.numerics.products import weighted_products
from gofjax.regressions.families.links import LINKS
from gofjax.regressions.families.restated import as_proposed
from gofjax.regressions.generalised.linked import Linked

# A parameter that has a link starts this far inside its limits.
_MARGIN = 0.02


def start(at: Point[Linked]) -> Array:
    """A line through what each row suggests, a fit that ignores the covariates, or the start."""
    model = at.model
    space = at.space
    outcome = model.outcome
    inputs = model.inputs_at(at)
    x = outcome.points(at.values)
    link = outcome.link
    seen = link.forward(outcome.seen(inputs, at.values))
    counts = weigh(jnp.ones_like(x), at.observed.factor)
    usable = jnp.where(jnp.isfinite(seen), counts, 0)
    seen = jnp.where(usable > 0, seen, 0)
    solvers = [_LeastSquares(at, i, counts) for i in range(len(model.designs))]

    def pooled(x: Array) -> Params:
        return outcome.family.estimate(x, weighted.shares(x, at.observed.factor), settle)

    def settle(name: str, value: Number) -> Array:
        if name in outcome.family.known:
            return weighted.mean(inputs[name] * jnp.ones_like(x), counts / counts.sum())
        if name in outcome.fitted[len(solvers) :]:
            (i,) = model.entries(at)[outcome.fitted.index(name)]
            low = space.lower[i]
            high = space.upper[i]
            if i in space.held:
                return space.values[i]
            return jnp.clip(value, low, high)
        return as_proposed(name, value)

    def completed(main: Array, others: Params) -> Array:
        groups = [solvers[0].coefficients(main)]
        for solver, name in zip(solvers[1:], outcome.fitted[1:], strict=False):
            groups.append(solver.coefficients(_linked(at, name, others[name]) + 0 * x))
        groups += [jnp.reshape(others[name], 1) for name in outcome.fitted[len(solvers) :]]
        places = np.concatenate(model.entries(at))
        full = jnp.asarray(space.values).at[places].set(jnp.concatenate(groups).astype(x.dtype))
        return jnp.clip(space.restrict(full), *space.box)

    def centred(eta: Array) -> Array:
        return eta - eta @ counts / counts.sum()

    flat = pooled(x)
    offset = model.designs[0].offset
    level = _linked(at, outcome.main, flat[outcome.main])
    level += 0 * x if offset is None else centred(offset)
    line = solvers[0].fitted(jnp.where(usable > 0, seen, seen @ usable / usable.sum()))
    if outcome.family.discrete:
        others = flat
    else:  # the values as they would be with every row's covariates at their mean
        alike = link.inverse(seen - centred(line))
        if outcome.of_logs:
            alike = jnp.exp(alike)
        others = pooled(jnp.where(usable > 0, alike, x[jnp.argmax(usable)]))
        line = centred(line) + _linked(at, outcome.main, others[outcome.main])
    tries = jnp.stack(
        [completed(line, others), completed(level, flat), jnp.clip(space.start, *space.box)]
    )
    costs = jnp.nan_to_num(jax.lax.map(at.cost, tries), nan=jnp.inf, posinf=jnp.inf)
    return tries[jnp.argmin(costs)]


def _linked(at: Point[Linked], name: str, value: Array) -> Array:
    low, high = at.model.outcome.family.limits[name]
    if low is not None:
        value = jnp.where(value > low, value, low + _MARGIN)
    if high is not None:
        value = jnp.where(value < high, value, high - _MARGIN)
    return LINKS[dict(at.model.outcome.links)[name]].forward(value)


class _LeastSquares:
    """Fits one design's free coefficients to a predictor."""

    def __init__(self, at: Point[Linked], which: int, counts: Array) -> None:
        space = at.space
        places = at.model.entries(at)[which]
        self.design = at.model.designs[which]
        self.counts = counts
        free = np.isin(places, space.free) & (space.lower[places] < space.upper[places])
        self.held = jnp.where(free, 0, space.values[places])
        products = weighted_products(self.design.columns, self.design.columns, counts, True)
        self.whitener = Spectrum.of(products, None, jnp.sqrt(jnp.diag(products)), free).whitener

    def coefficients(self, target: Array) -> Array:
        gaps = weigh(target - self.design.predictor(self.held), self.counts)
        return self.held + self.whitener @ (self.design.columns @ gaps @ self.whitener)

    def fitted(self, target: Array) -> Array:
        return self.design.predictor(self.coefficients(target))
