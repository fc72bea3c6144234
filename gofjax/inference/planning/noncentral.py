"""Power with no simulation, from the noncentral laws of the tests."""

import dataclasses

import numpy as np

from gofjax.engine.base.arrays import to_host
from gofjax.engine.base.records import Array
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.result import Fit
from gofjax.fitting.errors.covariance import invert_information
from gofjax.fitting.functions.information import expected_at
from gofjax.inference.limits.expected import expected_distance
from gofjax.inference.planning.experiments import Experiment, variance_of, why_not_simulated
from gofjax.inputs.arrays import join
from gofjax.likelihoods.samples.sample_model import is_normal_sample
from gofjax.model.capabilities.curvature import is_quadratic
from gofjax.model.capabilities.expectation import Expectation
from gofjax.model.capabilities.scale import (
    ExponentialDispersion,
    estimates_scale,
    fitted_scatter,
)
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem

# The mean of simulated Hessians stands in for an information that has no formula.
# That is as many as hold so many rows in all, within these limits.
_ROWS_IN_HESSIANS = 20_000
_HESSIANS = (20, 2000)


@dataclasses.dataclass(frozen=True)
class Noncentral:
    """The law of a test of `df` values: χ², or with `error_df` F."""

    distance: float
    # For one tested value, on which side of the null the truth is.
    sign: int
    df: int
    error_df: float | None
    # How many more independent units there are than `error_df`.
    spent: float = 0

    @staticmethod
    def of(problem: Problem, null: Space, pilot: Experiment) -> "Noncentral":
        """At the start of the problem's space, with the errors of the `pilot`, if it is a fit."""
        space = problem.space
        scatter = _scatter(problem, null)
        rows = space.tested_by(null)
        error_df = None
        shift = rows @ (space.start - space.restrict(null.values))
        spent = space.size - len(scatter)
        if scatter or estimates_scale(problem):
            error_df = float(problem.rows) - spent
        if not (isinstance(pilot, Fit) and why_not_simulated(pilot)):
            if isinstance(pilot, Fit) and not has_expected_data(problem, null):
                count = int(np.clip(_ROWS_IN_HESSIANS // problem.units, *_HESSIANS))
                information = expected_at(problem, space.start, count, None, {})
                distance = _wald(shift, rows, np.linalg.pinv(information), space.names)
            else:
                distance = _distance(problem, null) / float(variance_of(pilot))
            return Noncentral(distance, _sign(shift), len(rows), error_df, spent)

        rows = _in_terms_of(pilot, space, rows)
        wald = _wald(shift, rows, pilot.cov, pilot.names)
        distance = wald
        if wald > 0 and has_expected_data(problem, null):
            # The model knows how the errors change towards the truth, and the pilot their size.
            usual = to_host(compiled(invert_information)(pilot.problem, pilot.theta)).inverse
            distance = _distance(problem, null) * wald / _wald(shift, rows, usual, pilot.names)
        if not pilot.estimator.model_based and pilot.flat_df is not None:
            each = np.broadcast_to(pilot.flat_df, pilot.theta.shape)
            error_df = float(each[rows.any(0)].min())
            spent = 1
        return Noncentral(distance, _sign(shift), len(rows), error_df, spent)

    def repeated(self, times: float) -> "Noncentral":
        """For so many times the data, in the same design."""
        error_df = self.error_df and (self.error_df + self.spent) * times - self.spent
        return dataclasses.replace(self, distance=self.distance * times, error_df=error_df)

    def power(self, alpha: float, side: int) -> float:
        from scipy import special

        df = self.df
        error_df = self.error_df
        distance = self.distance
        if error_df is not None and error_df < 1:
            return 0.0  # nothing is left to estimate the scatter from
        centre = side * self.sign * np.sqrt(distance)
        if error_df is None and side:
            return special.ndtr(special.ndtri(alpha) + centre)
        if error_df is None:
            return 1 - special.chndtr(special.chdtri(df, alpha), df, distance)
        if distance == 0:
            return alpha
        from scipy import stats  # which is slow to import

        if side:
            return stats.nct.sf(stats.t.isf(alpha, error_df), error_df, centre)
        return stats.ncf.sf(stats.f.isf(alpha, df, error_df), df, error_df, distance)


def has_expected_data(problem: Problem, null: Space) -> bool:
    return problem.offers(Expectation) or _means_suffice(problem, null)


def _means_suffice(problem: Problem, null: Space) -> bool:
    """As expected data, which they do for a classical regression whose scatter is not tested."""
    classical = problem.sole_offers(ExponentialDispersion)
    return classical and _scatter(problem, null) == fitted_scatter(problem)


def is_exact(problem: Problem, null: Space) -> bool:
    """Whether the test is of a linear mean under normal errors, where the law holds at any size."""
    if problem.sole_offers(ExponentialDispersion):
        linear = problem.sole(ExponentialDispersion).model.is_normal_linear
    elif not (linear := is_normal_sample(problem)):
        return is_quadratic(problem)
    scale = problem.data_terms[0].names.outer("scale")
    return linear and (scale in null.names) == (scale in problem.space.names)


def _scatter(problem: Problem, null: Space) -> list[str]:
    """The untested parameters that only scale the errors. F allows for estimating them."""
    names = fitted_scatter(problem)
    if is_normal_sample(problem):
        names = [problem.data_terms[0].names.outer("scale")]
    return [name for name in names if name in null.names]


def _distance(problem: Problem, null: Space) -> float:
    """The ratio on expected data, with the scatter known, as the noncentral F takes it."""
    space = problem.space
    means_suffice = _means_suffice(problem, null)
    if scatter := _scatter(problem, null):
        known = space.free[np.isin(space.names, scatter)]
        problem = problem.within(space.holding(known))
        null = null.holding(known)
    return float(expected_distance(problem, null, means_suffice=means_suffice)[0])


def _in_terms_of(pilot: Fit, space: Space, rows: np.ndarray) -> np.ndarray:
    """With a column for each of the pilot's parameters, of which `space` may hold more."""
    return rows @ (space.free[:, None] == pilot.space.free)


def _wald(shift: Array, rows: np.ndarray, covariance: Array, names: tuple[str, ...]) -> float:
    used = rows.any(0)
    block = covariance[np.ix_(used, used)]
    if not (np.isfinite(block).all() and np.diag(block).all()):
        tested = join(np.array(names)[used].tolist())
        raise ValueError(f"The fit does not show how much {tested} scatters, so it cannot plan.")
    return float(shift @ np.linalg.solve(rows[:, used] @ block @ rows[:, used].T, shift))


def _sign(shift: Array) -> int:
    return int(np.sign(shift[0]))
