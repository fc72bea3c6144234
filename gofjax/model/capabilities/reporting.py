"""What a model can tell its user. A sum tells all that its terms do."""

import math

import numpy as np

from gofjax.engine.base.records import Array, Number
from gofjax.engine.compilation import evaluated
from gofjax.inputs.arrays import NOT_FREQUENCIES, describe_rows, require_whole
from gofjax.model.model import Model, Point
from gofjax.model.observations import Observations
from gofjax.model.problem import Problem, total


class Reporting(Model):
    def require_whole(self, observed: Observations) -> None:
        """Refuse fractions where the user's data stand for numbers of observations."""
        if observed.frequencies is not None:
            require_whole("weights", observed.frequencies, NOT_FREQUENCIES)

    def capacity(self, at: Point) -> float:
        """The most parameters that these data could determine."""
        return at.units

    def sample_size(self, at: Point) -> Number:
        """The number of observations, as BIC counts them."""
        return at.rows

    def fault(self, at: Point) -> str | None:
        """What is not finite here in the user's terms, if that is more than which rows."""
        return None

    def composition(self, observed: Observations) -> str | None:
        """What the printout should say of how the rows were read."""
        return None

    def facts(self) -> dict[str, str]:
        """What else the printout should say of the model, by label."""
        return {}

    @property
    def coefficients(self) -> tuple[str, ...]:
        """The parameters for which 0 means that a term is absent."""
        return ()

    @property
    def counts_by_weights(self) -> bool:
        """Whether it took the user's `weights=` for numbers of observations."""
        return False

    def runaway(self, at: Point) -> str | None:
        """Why an estimate runs to infinity, if the model can tell."""
        return None

    def remarks(self, at: Point) -> list[str]:
        """What the printout should say of these estimates."""
        return []


def require_whole_counts(problem: Problem) -> None:
    for at in problem.offering(Reporting):
        at.model.require_whole(at.observed)


def capacity_of(problem: Problem) -> float:
    known = problem.offers(Reporting)
    if known:
        return total(at.model.capacity(at) for at in problem.each(Reporting))
    return math.inf


def sample_size_of(problem: Problem) -> Number:
    known = problem.offers(Reporting)
    if known:
        return total(at.model.sample_size(at) for at in problem.each(Reporting))
    return math.nan


def fault_at(problem: Problem, theta: Array) -> str | None:
    for i, at in enumerate(problem.at(theta), 1):
        fault = own.model.fault(at) if (own := at.offering(Reporting)) else None
        if not fault and (bad := ~np.isfinite(_terms(at))).any():
            fault = f"the log-probability is not finite in {describe_rows(bad)}"
        if fault:
            several = len(problem.data_terms) > 1 or (at.model.auxiliary and len(problem.terms) > 1)
            return (f"in term {i} of the sum, " if several else "") + fault
    return None


def _terms(at: Point) -> Array:
    return evaluated(lambda: at.model.log_prob(at.params, at.values))


def title_of(problem: Problem) -> str:
    count = len(problem.terms)
    own = problem.data_terms or problem.terms
    if len(own) > 1:
        return f"Joint fit of {count} terms"
    return own[0].model.title


def composition_of(problem: Problem) -> str:
    own = (at.model.composition(at.observed) for at in problem.offering(Reporting))
    return "; ".join(filter(None, own))


def remarks_at(problem: Problem, theta: Array) -> list[str]:
    return [r for at in problem.offering(Reporting, theta) for r in at.model.remarks(at)]


def facts_of(problem: Problem) -> dict[str, str]:
    return {
        k: v
        for t in problem.terms
        if isinstance(t.model, Reporting)
        for k, v in t.model.facts().items()
    }


def coefficients_of(problem: Problem) -> tuple[str, ...]:
    terms = [(t.model, t.names) for t in problem.terms if isinstance(t.model, Reporting)]
    return tuple(
        dict.fromkeys(names.outer(k) for model, names in terms for k in model.coefficients)
    )


def runaway_at(problem: Problem, theta: Array) -> str:
    return " ".join(
        filter(None, (at.model.runaway(at) for at in problem.offering(Reporting, theta)))
    )
