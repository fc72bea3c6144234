"""The ways to make a bootstrap replicate of a fit's data."""

import abc

import jax.numpy as jnp

from gofjax.core.compilation import compiled
from gofjax.core.records import Array, record, static, to_host
from gofjax.estimation.refit import Refit
from gofjax.estimation.robust import leverage_at, spare
from gofjax.likelihoods.problem import Problem
from gofjax.uncertainty.designs import Design

KINDS = ("cases", "parametric", "residuals", "wild")


class Scheme(abc.ABC):
    @abc.abstractmethod
    def __call__(self, key: Array, problem: Problem, theta: Array) -> Problem: ...


@record
class Parametric(Scheme):
    def __call__(self, key: Array, problem: Problem, theta: Array) -> Problem:
        return problem.redrawn(key, theta)


@record
class Cases(Scheme):
    design: Design

    def __call__(self, key: Array, problem: Problem, theta: Array) -> Problem:
        if self.design.plain:
            return problem.resampled(key, theta)
        held = problem.likelihood.case_weights(problem.data, problem.weights)
        if held is None or self.design.clusters is not None or self.design.strata is None:
            return problem.reweighted(self.design.counts(key))
        # The observations are what is drawn, and a row holds several of them, or none.
        return problem.reweighted(
            self.design.redistribute(key, held) / jnp.where(held > 0, held, 1)
        )


@record
class Residuals(Scheme):
    """The fitted values plus residuals: resampled, or if `wild`, in place with random signs."""

    design: Design
    residuals: Array
    wild: bool = static()

    def __call__(self, key: Array, problem: Problem, theta: Array) -> Problem:
        if self.wild:
            drawn = self.residuals * self.design.signs(key).astype(theta.dtype)
        else:
            drawn = self.residuals[self.design.draw(key)]
        data = problem.likelihood.with_residuals(problem.space.unpack(theta), drawn)
        return problem.given(data, problem.weights)


def make_scheme(kind: str, refit: Refit, design: Design) -> tuple[Scheme, Refit]:
    if kind == "cases":
        return Cases(design), refit
    if kind == "parametric":
        if not design.plain:
            raise ValueError('clusters, strata and block do not apply to kind="parametric".')
        return Parametric(), refit.for_simulation()
    if kind == "residuals" and (
        design.clusters is not None or any(w.count is not None for w in refit.problem.all_weights)
    ):
        raise ValueError(
            'Residuals cannot be swapped between clusters or masked rows. Use kind="wild".'
        )
    residuals = to_host(_restored(refit.problem, refit.theta, centred=kind == "residuals"))
    return Residuals(design, residuals, kind == "wild"), refit


@compiled
def _restored(problem: Problem, theta: Array, *, centred: bool) -> Array:
    """Residuals with the variance put back that fitting takes out of them."""
    residuals = problem.residuals(theta) / jnp.sqrt(spare(leverage_at(problem, theta)))
    return residuals - centred * residuals.mean()
