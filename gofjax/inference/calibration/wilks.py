"""Whether Wilks's theorem holds for a test of parameters, and what corrects its table if not.

The thresholds are the project's own, set by the rejection rates that `bench/size.py` measures.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, Number
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.separated import is_separated
from gofjax.inference.calibration.asymptotics import Asymptotics
from gofjax.inference.calibration.laws import BartlettLaw, FittedScatterLaw, Law
from gofjax.inference.calibration.policy import Judgement
from gofjax.model.capabilities.curvature import information_in
from gofjax.model.capabilities.drawing import UNCHECKED, Drawing, draws_whole_numbers
from gofjax.model.capabilities.large_sample import BartlettExpansion
from gofjax.model.capabilities.scale import fitted_scatter
from gofjax.model.capabilities.support import edge_parameters
from gofjax.model.capabilities.tabulation import Tabulation
from gofjax.model.problem import Problem, total
from gofjax.results.status import Status

# With this many counts behind a test, skewness moves a 5% size by about a third of a percent.
ENOUGH_COUNTS = 30.0
# A single cell makes the statistic coarse, and needs this many more.
_MORE_FOR_ONE_CELL = 170.0
# A mean that is too high by this share, over the root of the degrees of freedom, moves a 5% size
# by half a percent; and by the second, to about 8%.
EXCESS_ALLOWED = 0.04
_GROSS_EXCESS = 0.25
# Past this excess, the next order of Lawley's expansion matters too.
_EXCESS_TRUSTED = 0.2
# Where no toys can be drawn a rough excess stands in, up to a limit. Past it, continuous data take
# that of a normal sample. That of counts would grow without end as they vanish.
_MOST_ROUGH_EXCESS = 1.0
_MOST_ROUGH_EXCESS_OF_COUNTS = 0.5


@dataclasses.dataclass(frozen=True)
class WilksConditions:
    """The conditions of the theorem for a fit, at the point `theta` of a null.

    A test is given by `rows`, the gradients of what it holds, and by the entries `tested` of theta
    if it holds those. With a `margin`, the sample must be that many times as large as is enough.
    """

    fit: Fit
    theta: Array
    margin: float = 1.0

    def objection(self, rows: Array, tested: Sequence[int] = ()) -> str | None:
        """Why the plain table does not hold, for any statistic, or None if it does."""
        return self.irregularity(tested) or self._shortfall(rows, self._allowed)

    def judge_ratio(
        self, plain: Law, rows: Array, tested: Sequence[int] = (), shared: Array | None = None
    ) -> Judgement:
        """For the likelihood ratio. `shared` has rows for what the alternative holds too."""
        if irregularity := self.irregularity(tested):
            return Judgement(irregularity)
        fit = self.fit
        if shared is None:
            shared = rows[:0]
        law = scatter_law(fit, plain, len(shared))
        if law is not None and not rows[:, is_scatter(fit)].any():
            return self._with_fitted_scatter(law)
        correctable = self._is_correctable(plain)
        if correctable and self._lawley_term is not None:
            return self._by_lawley(plain, rows, shared)
        objection = self._shortfall(rows, self._allowed)
        correctable = bool(correctable and fit.traits.coefficients and fit.rank == fit.space.size)
        # A rough factor is good to about a half, so it leaves no more than the plain table may.
        if objection and correctable and not self._shortfall(rows, 2 * self._allowed):
            factor = 1 + float(self.rough_excess(rows))
            return Judgement(objection, BartlettLaw(plain.df, factor=factor))
        return Judgement(objection)

    def irregularity(self, tested: Sequence[int] = ()) -> str | None:
        """What would spoil the table however large the sample were."""
        found = self._irregularities(np.isin(np.arange(self.fit.space.size), tested))
        return next((reason for reason, is_so in found.items() if is_so), None)

    def is_smooth(self, tested: Sequence[int] = ()) -> bool:
        """Whether the ratio's law is a multiple of χ² that changes little from null to null."""
        if self._asymptotics is None or self._has_counts:
            return False
        return not (self.irregularity(tested) or self._nonlinearity)

    def rough_excess(self, rows: Array) -> Number:
        """Roughly the share by which the ratio's mean exceeds the table's, or 0 if unknown."""
        if self._asymptotics is None:
            return 0.0
        return self._asymptotics.excess(rows)

    def first_order_factor(self, rows: Array, is_tested: Array) -> Array:
        """Bartlett's factor as well as a formula gives it, for where no toys can be drawn.

        It is 1 where the table holds. Unlike the judgements, it runs under any transform, so it
        takes a mask for the tested entries.
        """
        if self._asymptotics is None:
            return xp.ones((), self.theta.dtype)
        df = len(rows)
        typical = self._asymptotics.excess(rows, typical=True)
        of_counts = xp.minimum(typical, _MOST_ROUGH_EXCESS_OF_COUNTS)
        of_continuous = xp.minimum(typical, _MOST_ROUGH_EXCESS)
        of_continuous = xp.maximum(of_continuous, self._asymptotics.excess_of_normal(rows))
        excess = xp.where(self._has_counts, of_counts, of_continuous)
        if self._is_correctable(Law(df, self.fit.error_df)) and self._lawley_term is not None:
            by_lawley = self._lawley_excess(rows, rows[:0]) / df
            excess = xp.where(abs(by_lawley) * df**0.5 < _EXCESS_TRUSTED, by_lawley, excess)
        # Irregular counts have no expansion, but a continuous sample is small all the same.
        irregular = xp.stack(list(self._irregularities(is_tested).values())).any()
        needed = (abs(excess) * df**0.5 > self._allowed) & ~(irregular & self._has_counts)
        return xp.where(needed, 1 + excess, 1)

    def _irregularities(self, is_tested: Array) -> dict[str, Array]:
        """Whether each is so, by what to say of it."""
        fit = self.fit
        on_bound = fit.space.on_bound(self.theta)
        is_nuisance = ~is_tested & xp.less(*fit.space.box)
        nuisance_on_bound = is_nuisance & (on_bound | fit.flat_at_bound)
        has_edge = bool(set(fit.names) & edge_parameters(fit.problem))
        runs_off = fit.status == Status.NO_FINITE_OPTIMUM.value
        if is_separated(fit):  # rows that are certain, as in a level with no events, just drop out
            runs_off = ~is_tested.any() | (is_tested & fit.errors.undetermined).any()
        return {
            "an estimate runs to infinity": runs_off,
            "several tested values are on bounds": (on_bound & is_tested).sum() > 1,
            "a nuisance parameter is on a bound": nuisance_on_bound.any(),
            "the support depends on a parameter": has_edge,
            "a prior bears on the estimates": self._prior_share > self._allowed,
        }

    def _is_correctable(self, plain: Law) -> bool:
        """Whether a factor for the ratio's mean would mend this table."""
        two_sided_chi2 = not (plain.side or plain.on_bound) and plain.error_df is None
        return two_sided_chi2 and not self.fit.space.narrowed

    def _lawley_excess(self, rows: Array, shared: Array) -> Number:
        """How far the ratio's mean is above its degrees of freedom."""
        term = self._lawley_term
        assert term is not None
        return term(shared) - term(xp.concatenate([shared, rows]))

    def _shortfall(self, rows: Array, excess_allowed: float) -> str | None:
        """How the data fall short of a large sample."""
        problem = self.fit.problem
        checkable = problem.offers(Drawing) or problem.offers(Tabulation)
        if self._asymptotics is None:
            unknown = "nothing shows how near this likelihood is to its large-sample law"
            return unknown if checkable else UNCHECKED
        excess = self._asymptotics.excess(rows) * len(rows) ** 0.5
        if not checkable:  # a row may hold any amount of data, so few rows prove nothing
            if excess > _GROSS_EXCESS and self.fit.rank > 2:
                return self._crowded
            return UNCHECKED
        singly = list(rows[:, None]) if len(rows) > 1 else []
        for some in [rows, *singly]:
            count, dominance = self._asymptotics.count(some)
            if count < self.margin * (ENOUGH_COUNTS + _MORE_FOR_ONE_CELL * dominance**4):
                return self._too_few(count)
        if excess > excess_allowed:
            return self._crowded
        return self._nonlinearity

    def _with_fitted_scatter(self, law: FittedScatterLaw) -> Judgement:
        """F allows for a small sample, but not for a mean that bends."""
        fit = self.fit
        if not fit.traits.coefficients and self._nonlinearity:
            return Judgement(self._nonlinearity)
        excess = (fit.rank + law.df / 2) / fit.n
        return Judgement(self._crowded if excess * law.df**0.5 > EXCESS_ALLOWED else None, law)

    def _by_lawley(self, plain: Law, rows: Array, shared: Array) -> Judgement:
        excess = self._lawley_excess(rows, shared)
        size = abs(float(excess)) / float(plain.df) ** 0.5
        if size < self._allowed:
            return Judgement(None)
        if size < _EXCESS_TRUSTED:
            return Judgement(
                self._crowded, BartlettLaw(plain.df, factor=1 + float(excess / plain.df))
            )
        return Judgement(self._shortfall(rows, self._allowed) or self._crowded)

    def _too_few(self, count: float) -> str:
        assert self._asymptotics is not None
        if self._asymptotics.has_counts:
            return f"the counts are small (the test rests on about {count:.3g} events)"
        if not count:
            return "the data hold no information on what is tested, at the null"
        return "the test rests on few observations"

    @property
    def _has_counts(self) -> Array:
        assert self._asymptotics is not None
        return self._asymptotics.has_counts | draws_whole_numbers(self.fit.problem)

    @property
    def _allowed(self) -> float:
        return EXCESS_ALLOWED / self.margin

    @property
    def _crowded(self) -> str:
        if self.fit.rank == 1:
            return "the data hold little information"
        return f"the data hold little information for each of the {self.fit.rank} parameters"

    @functools.cached_property
    def _asymptotics(self) -> Asymptotics | None:
        return Asymptotics.at(self.fit.problem, self.theta)

    @functools.cached_property
    def _nonlinearity(self) -> str | None:
        """By Bates and Watts's intrinsic curvature, a quarter of whose square is an excess."""
        if self._asymptotics is None:
            return None
        curvature = self._asymptotics.curvature(self.fit.summary.dispersion)
        if curvature**2 / 4 > self._allowed:
            return "the model is far from linear within its errors"
        return None

    @functools.cached_property
    def _lawley_term(self) -> Callable[[Array], Number] | None:
        problem = self.fit.problem
        if len(problem.terms) > 1 or not problem.offers(BartlettExpansion):
            return None
        model = problem.sole(BartlettExpansion).model
        return model.lawley_term(problem, self.theta, is_separated(self.fit))

    @functools.cached_property
    def _prior_share(self) -> Number:
        problem = self.fit.problem
        if all(at.units for at in problem.at()):
            return 0.0
        return _share_of_priors(problem, self.theta, self.fit.errors.inverse)


def bounds_tested(fit: Fit, tested: Sequence[int], null_theta: Array) -> Array:
    """How many of the tested values are on a bound."""
    return fit.space.on_bound(null_theta)[np.array(tested, int)].sum()


def scatter_law(fit: Fit, plain: Law, also_held: int = 0) -> FittedScatterLaw | None:
    """The law for a test that leaves the scatter free, if the fit has one among its parameters."""
    if not (fit.traits.own_df and fitted_scatter(fit.problem)):
        return None
    assert fit.errors.df is not None
    error_df = fit.errors.df.min() + also_held
    return FittedScatterLaw(
        plain.df, side=plain.side, on_bound=plain.on_bound, error_df=error_df, rows=fit.n
    )


def is_scatter(fit: Fit) -> np.ndarray:
    """Which entries of theta only scale the errors."""
    return np.isin(fit.names, fitted_scatter(fit.problem))


@compiled
def _share_of_priors(problem: Problem, theta: Array, covariance: Array) -> Array:
    """How much of the information a prior holds, and the square of its pull, in σ."""
    priors = [at for at in problem.at(theta) if not at.units]
    pull = total(jax.grad(at.cost)(theta) for at in priors)
    return jnp.sum(total(map(information_in, priors)) * covariance) + pull @ covariance @ pull
