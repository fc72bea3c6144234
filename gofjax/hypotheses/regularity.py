"""Whether Wilks's theorem, or its form for one bound, holds for a null."""

import numpy as np

from gofjax.core.compilation import compiled
from gofjax.core.records import Array, to_host
from gofjax.estimation.result import Fit
from gofjax.hypotheses.calibration import UNCHECKED
from gofjax.likelihoods.capabilities.drawing import Drawing
from gofjax.likelihoods.capabilities.large_sample import effective_count
from gofjax.likelihoods.capabilities.support import edge_parameters
from gofjax.likelihoods.capabilities.tabulation import Tabulation

# With this many counts behind a test, skewness moves a 5% size by about a third of a percent.
ENOUGH_COUNTS = 30.0
# A single cell makes the statistic coarse, and needs this many more.
_MORE_FOR_ONE_CELL = 170.0


def bounds_tested(fit: Fit, tested: tuple[int, ...], null_theta: Array) -> Array:
    """How many of the tested values are on a bound."""
    return fit.space.on_bound(null_theta)[np.array(tested)].sum()


def objection(fit: Fit, tested: tuple[int, ...], null_theta: Array) -> str | None:
    """Why no table holds at `null_theta`, or None."""
    nuisance = ~np.isin(np.arange(len(null_theta)), tested)
    problem = fit.problem
    if bounds_tested(fit, tested, null_theta) > 1:
        return "several tested values are on bounds"
    if (fit.space.on_bound(null_theta) | fit.flat_at_bound)[nuisance].any():
        return "a nuisance parameter is on a bound"
    if set(fit.names) & edge_parameters(problem):
        return "the support depends on a parameter"
    if not (problem.offers(Drawing) or problem.offers(Tabulation)):
        return UNCHECKED
    if (found := to_host(compiled(effective_count)(problem, null_theta, nuisance))) is None:
        return "nothing shows how near this likelihood is to its large-sample law"
    count, dominance = found
    if count < ENOUGH_COUNTS + _MORE_FOR_ONE_CELL * dominance**4:
        return f"the counts are small (about {count:.3g} bear on the test)"
    return None
