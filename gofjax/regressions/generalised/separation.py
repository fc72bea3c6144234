"""Which terms predict some rows perfectly, so that their coefficients run to infinity."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.records import Array, PyTree
from gofjax.engine.compilation import evaluated
from gofjax.inputs.arrays import join
from gofjax.model.model import Point
from gofjax.model.observations import weigh
from gofjax.numerics.linalg import Spectrum
from gofjax.numerics.products import weighted_products
from gofjax.regressions.generalised.linked import Linked
from gofjax.results.formatting import plural

# The terms are found from so many of the separated rows, those nearest to the divide.
_MOST_ROWS = 3000
# A row is certain if its cost is below this.
_CERTAIN = 1e-7
# For another parameter, it has run off if its cost is this flat, over this far a step.
_FLAT = 1e-5
_FURTHER = 20.0
# The linear program's own tolerance, below which an entry of its answer is 0.
_FEASIBLE = 1e-7


def is_separated(at: Point[Linked]) -> Array:
    """Whether some change of the main coefficients moves only rows that are certain already."""
    model = at.model
    places = at.model.entries(at)[0]
    counts = weigh(jnp.ones(model.size, at.theta.dtype), at.observed.factor)
    certain = (_certain_sides(at) != 0) & (counts > 0)
    # A bound is an end to the way, and the search finds that by itself.
    free = (
        (at.space.sources[places] >= 0)
        & jnp.isinf(at.space.lower[places])
        & jnp.isinf(at.space.upper[places])
    )
    design = model.designs[0]

    def loses_rank() -> Array:
        columns = design.columns if at.space.held or at.space.narrowed else design.stable
        used = ((counts > 0).astype(columns.dtype), ((counts > 0) & ~certain).astype(columns.dtype))
        products = [weighted_products(columns, columns, rows, True) for rows in used]
        scale = jnp.sqrt(jnp.diag(products[0]))
        every, rest = lax.map(
            lambda own: Spectrum.of(own, None, scale, free).rank, jnp.stack(products)
        )
        return rest < every

    return lax.cond(certain.any(), loses_rank, lambda: jnp.zeros((), bool))


def _certain_sides(at: Point[Linked]) -> Array:
    outcome = at.model.outcome
    inputs = at.model.inputs_at(at)
    return outcome.sides(inputs, at.values) * (outcome.costs(inputs, at.values) < _CERTAIN)


def separation(at: Point[Linked]) -> str | None:
    """A sentence that names the fewest terms at fault, if that is why no estimate is finite."""
    model = at.model
    found = []
    counts = np.ones(at.units) if at.observed.count is None else at.observed.count
    for (name, _), design, places in zip(
        model.outcome.links, model.designs, model.entries(at), strict=False
    ):
        eta, sides = _sides(at, name)
        sides = sides * (counts > 0)
        free = np.isin(places, at.space.free)
        rows = np.flatnonzero(sides)
        rows = rows[np.argsort(np.abs(eta[rows]))[:_MOST_ROWS]]
        columns = np.asarray(design.columns, float)
        columns = columns / np.maximum(np.abs(columns).max(1, keepdims=True), 1e-300)
        steady: Any = np.linalg.qr(columns[:, (sides == 0) & (counts > 0)].T, mode="r")
        pushed = (columns[:, rows] * sides[rows]).T
        if not len(rows):
            continue
        way, moved = _way(pushed, steady, free)
        if not moved.any():
            continue
        for term in [term for term in design.terms.terms[::-1] if term.factors]:
            fewer = free & ~np.isin(np.arange(len(free)), term.columns)
            if way[list(term.columns)].any():
                other, still = _way(pushed, steady, fewer)
            else:
                other, still = (way, moved)
            if still.sum() == moved.sum():
                free = fewer
                way = other
        sides[rows[~moved]] = 0
        prefix = design.prefix
        names = [
            design.names[used[0]] if len(used) == 1 else prefix + term.name
            for term in design.terms.terms
            if term.factors and (used := [i for i in term.columns if way[i]])
        ]
        rest = f"{plural(round(counts @ (sides != 0)), 'row')} of {counts.sum():,.0f}"
        subject = join(names or [f"{prefix}Intercept"])
        found.append(f"{subject} {'together predict' if len(names) > 1 else 'predicts'} {rest}")
    if not found:
        return None
    return (
        f"The data are separated: {join(found)} as well as can be, so the estimate is infinite. "
        "gj.conf_int, gj.anova and gj.lr_test still apply, and the other terms keep their errors. "
        "For a finite one, drop or merge such a term, or add a log_prior."
    )


def _sides(at: Point[Linked], name: str) -> tuple[np.ndarray, np.ndarray]:
    """The predictor, and for each row the way that it can go on at no cost: 1, -1, or else 0."""

    def found() -> PyTree:
        inputs = at.model.inputs_at(at)
        if name == at.model.outcome.main:
            return inputs[name], _certain_sides(at)
        steps = (0.0, _FURTHER, -_FURTHER)
        moved = [inputs | {name: inputs[name] + step} for step in steps]
        here, *further = (at.model.outcome.costs(own, at.values) for own in moved)
        up, down = (jnp.abs(own - here) < _FLAT for own in further)
        return inputs[name], jnp.where(up & down, jnp.sign(inputs[name]), 1.0 * up - down)

    return evaluated(found)


def _way(pushed: np.ndarray, steady: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least change of `free` coefficients that moves most `pushed` rows on; and which it moves.

    It moves no `steady` row. A row may be all but certain without being separated.
    """
    from scipy import sparse
    from scipy.optimize import linprog

    count, size = pushed.shape
    both = [np.hstack([rows, -rows]) for rows in (pushed, steady)]
    found = linprog(
        np.concatenate([np.full(2 * size, 1e-7), -np.ones(count)]),
        sparse.hstack([sparse.csr_array(-both[0]), sparse.eye_array(count)]),
        np.zeros(count),
        sparse.hstack([sparse.csr_array(both[1]), sparse.csr_array((len(steady), count))]),
        np.zeros(len(steady)),
        [(0, None if own else 0) for own in np.tile(free, 2)] + [(0, 1)] * count,
    )
    x = found.x if found.success else np.zeros(2 * size + count)
    way = x[:size] - x[size : 2 * size]
    return np.where(np.abs(way) > _FEASIBLE * np.abs(way).max(), way, 0), x[2 * size :] > 0.5
