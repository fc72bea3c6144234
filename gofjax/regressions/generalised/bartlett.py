"""How far a regression's mean likelihood ratio is above its degrees of freedom, to order 1 / n.

This is Lawley's (1956) expansion, for an exponential family with one linear predictor. With W
the rows' information, Z = X (XᵀWX)⁻¹ Xᵀ, and z its diagonal, the term of a model is

    Σᵢ zᵢ² dᵢ + Σᵢⱼ Zᵢⱼ³ (tᵢtⱼ / 6 + tᵢsⱼ + sᵢsⱼ) + Σᵢⱼ zᵢ Zᵢⱼ zⱼ (tᵢtⱼ / 4 + tᵢsⱼ + sᵢsⱼ),

where s is the slope of W in the predictor, t the expected third derivative of the log-likelihood,
and d gathers its fourth derivatives. A test's excess is the difference of its two models' terms.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import epsilon, xp
from gofjax.engine.base.records import Array, Number
from gofjax.engine.compilation import compiled
from gofjax.model.expansion import along
from gofjax.model.observations import weigh
from gofjax.model.problem import Problem
from gofjax.numerics import tolerances
from gofjax.regressions.families.outcomes import ExponentialOutcome
from gofjax.regressions.generalised.model import RegressionModel

# Past this much work, Zᵢⱼ³ is approximated by zᵢ Zᵢⱼ zⱼ, which is exact for a single factor.
_MOST_WORK = 3e7


def lawley_term(problem: Problem, theta: Array, separated: bool) -> Callable[[Array], Number]:
    """As `BartlettExpansion` describes it. It is NaN where a row's cumulants are not finite."""
    at = problem.sole(RegressionModel)
    cumulants = _cumulants(problem, theta)
    if separated:
        cumulants = xp.where(cumulants[0] < epsilon(cumulants) ** tolerances.NEAR, 0, cumulants)
    finite = xp.isfinite(cumulants).all()
    cumulants = xp.where(finite, cumulants, 0)
    places = at.space.sources[at.model.entries(at)[0]]
    columns = (places == np.c_[: len(theta)]) @ at.model.designs[0].columns
    sizes = xp.linalg.norm(columns, axis=1)
    sizes = xp.where(sizes > 0, sizes, 1)
    whole = functools.cache(lambda: _term(columns, *cumulants))

    def term(constraints: Array) -> Number:
        if not len(constraints):
            return whole()
        left_free = xp.linalg.svd(constraints / sizes)[2][len(constraints) :] / sizes
        return _term(left_free @ columns, *cumulants)

    return lambda constraints: xp.where(finite, term(constraints), np.nan)[()]


@compiled
def _cumulants(problem: Problem, theta: Array) -> Array:
    """Each row's W, s, t and d."""
    at = problem.sole(RegressionModel, theta)
    outcome = at.model.outcome
    inputs = at.model.inputs_at(at)
    assert isinstance(outcome, ExponentialOutcome)
    eta = inputs[outcome.main]
    if outcome.canonical:
        _, w, skewness, kurtosis = outcome.moments(inputs)
        w1: Array = jnp.where(w > 0, skewness * w**1.5, 0)
        rows = [w, w1, -w1, jnp.where(w > 0, -kurtosis * w**2 / 4, 0)]
    else:
        weights = [lambda own: outcome.weights(inputs | {outcome.main: own[0]})]
        means = [lambda own: outcome.link.inverse(own[0])]
        for functions, order in ((weights, 2), (means, 3)):
            for _ in range(order):
                functions.append(along(functions[-1], 0))
        (w, w1, w2), (_, m1, m2, m3) = ([f([eta]) for f in own] for own in (weights, means))
        # μ″ / μ′ and μ‴ / μ′, where μ is the mean as a function of the predictor.
        bend, twist = (jnp.where(m1 != 0, m / m1, 0) for m in (m2, m3))
        rows = [w, w1, w * bend - 2 * w1, (w2 - w1 * bend + w * (bend**2 - 2 * twist)) / 4]
    return jnp.stack([weigh(weigh(row, at.model.powers), at.observed.factor) for row in rows])


def _term(columns: Array, w: Array, w1: Array, third: Array, fourth: Array) -> Number:
    if not len(columns):
        return 0.0
    products = (columns * w) @ columns.T
    scale = xp.sqrt(xp.diag(products)) + (xp.diag(products) == 0)
    values, vectors = xp.linalg.eigh(products / scale / scale[:, None])
    kept = values > epsilon(values) ** tolerances.EIGENVALUE * values[-1]
    roots = xp.sqrt(xp.where(kept, values, np.inf))
    whitened = (vectors / roots / scale[:, None]).T @ columns
    z = xp.sum(whitened**2, 0)

    def paired(sums: list[Array], share: float) -> Number:
        a, b = sums
        return share * xp.vdot(a, a) + xp.vdot(a, b) + xp.vdot(b, b)

    chained = cubed = [whitened @ (z * cumulant) for cumulant in (third, w1)]
    if whitened.size * len(whitened) ** 2 < _MOST_WORK:
        pairs = (whitened[:, None] * whitened).reshape(-1, len(z))
        cubed = [pairs @ (whitened * cumulant).T for cumulant in (third, w1)]
    return z**2 @ fourth + paired(cubed, 1 / 6) + paired(chained, 1 / 4)
