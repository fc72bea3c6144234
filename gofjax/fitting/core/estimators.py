"""The estimator interface, and maximum likelihood."""

import abc
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import lax

from gofjax.engine.base.records import Array, Number, record, replace, static
from gofjax.fitting.errors.covariance import Errors, assess
from gofjax.likelihoods.stack import stacked
from gofjax.model.capabilities.scale import dispersion_of
from gofjax.model.capabilities.shortcuts import closed_form, guess, restated
from gofjax.model.capabilities.support import confined
from gofjax.model.expansion import Expansion
from gofjax.model.problem import Problem
from gofjax.results.status import Status
from gofjax.solvers.external import verdict_without_matrix
from gofjax.solvers.implicit import as_optimum
from gofjax.solvers.minimize import minimize
from gofjax.solvers.solution import Effort, Solution

_FINISH = Effort(careful=True, tolerance=None, iterations=15)


class Estimator(abc.ABC):
    """A rule from data to parameters. A `Fit` keeps it, so that replicates use the same one."""

    # Whether it is as precise as maximum likelihood in large samples.
    efficient: ClassVar[bool] = True
    # Whether it finds the maximum of the likelihood, as profiles and ratio tests need.
    maximises: ClassVar[bool] = False
    # Whether its errors take the model's word for the scatter.
    model_based: ClassVar[bool] = True
    # Whether each of its errors has its own degrees of freedom.
    own_df: bool = False
    # Whether it allows for rows that the model does not describe.
    resists_outliers: ClassVar[bool] = False
    # Whether its values are assumed for a plan, whose data were never observed.
    assumed: ClassVar[bool] = False

    @abc.abstractmethod
    def solve(self, problem: Problem, start: Array, effort: Effort) -> Solution:
        """The estimate."""

    @abc.abstractmethod
    def errors(self, problem: Problem, theta: Array, local: Expansion | None = None) -> Errors:
        """The covariance of an estimate. `local` is the expansion there, if it is known."""

    def dispersion(self, problem: Problem, theta: Array, rank: Number) -> Array:
        """The variance that `errors` are in units of: 1, unless the model leaves it unknown."""
        return dispersion_of(problem, problem.cost(theta), rank, theta)

    def sees_no_scatter(self, problem: Problem, theta: Array) -> Array | bool:
        """Whether its `dispersion` is only rounding error, though some residuals are not."""
        return False

    @property
    @abc.abstractmethod
    def name(self) -> str: ...

    @property
    def needs_rows(self) -> bool:
        """Whether it takes each observation by itself, and not a table of frequencies."""
        return False

    @property
    def dense(self) -> bool:
        """Whether the covariance matrix is computed with the fit, and not only on request."""
        return True

    @property
    def error_df(self) -> int | None:
        """The degrees of freedom of its errors, if they are not the fit's own."""
        return None

    def for_replicates(self) -> "Estimator":
        """The same estimator in its quickest form, for a start near the answer."""
        return self

    @property
    def convention(self) -> str | None:
        """Where its standard errors come from, if not from the model's own information."""
        return None


@record
class MaximumLikelihood(Estimator):
    """The minimum of the likelihood's cost, by formula if there is one."""

    name = "maximum likelihood"
    maximises = True

    def solve(self, problem: Problem, start: Array, effort: Effort) -> Solution:
        inside = confined(problem)
        if (exact := closed_form(inside)) is not None:
            cost = problem.cost(exact)
            return settled(exact, cost, jnp.isfinite(cost), Status.NOT_FINITE)
        if inside is not problem:
            lower, upper = inside.space.box
            strays = jnp.any((start < lower) | (start > upper))
            start = jnp.where(strays, jnp.clip(guess(inside), lower, upper), start)
        still, start = lax.stop_gradient((inside, start))
        if (easier := restated(still)) is None:
            found = minimize(stacked(still), start, effort)
        else:
            found = minimize(easier.problem, easier.there(start), effort)
            found = replace(found, theta=easier.back(found.theta), expansion=None)
        return replace(found, theta=as_optimum(inside, found.theta))

    def errors(self, problem: Problem, theta: Array, local: Expansion | None = None) -> Errors:
        return assess(stacked(confined(problem)), theta, local)


def settled(theta: Array, cost: Array, valid: Array, otherwise: Status) -> Solution:
    """An estimate that needed no search."""
    status = jnp.where(valid, Status.CONVERGED, otherwise).astype(jnp.int32)
    return Solution(theta, cost, status, jnp.int32(0), jnp.int32(len(theta)))


@record
class External(MaximumLikelihood):
    """Maximum likelihood by another library's optimiser.

    With few parameters, a few Newton steps then verify the optimum and add the last digits.
    """

    search: Any
    small: bool = static()
    name = "maximum likelihood by an external optimiser"

    @property
    def dense(self) -> bool:
        return self.small

    def for_replicates(self) -> Estimator:
        if self.small:
            return MaximumLikelihood()
        return self

    def solve(self, problem: Problem, start: Array, effort: Effort) -> Solution:
        inside = confined(problem)
        search, still, start = lax.stop_gradient((self.search, inside, jnp.asarray(start)))
        theta, steps = search(still, start)
        if self.small:
            found = minimize(still, theta, _FINISH)
            found = replace(found, iterations=found.iterations + steps)
        else:
            found = verdict_without_matrix(still, theta, steps)
        return replace(found, theta=as_optimum(inside, found.theta))
