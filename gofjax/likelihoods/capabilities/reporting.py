"""What a model can tell its user. A sum tells all that its terms do."""

import math

import numpy as np

from gofjax.core.compilation import evaluated
from gofjax.core.inputs import NOT_FREQUENCIES, describe_rows, require_whole
from gofjax.core.records import Array, Number, PyTree
from gofjax.likelihoods.model import Model, Point
from gofjax.likelihoods.observations import Observations
from gofjax.likelihoods.problem import Problem, total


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

    def remarks(self, params: PyTree) -> list[str]:
        """What the printout should say of these estimates."""
        return []


def require_whole_counts(problem: Problem) -> None:
    for at in problem.offering(Reporting):
        at.model.require_whole(at.observed)


def capacity_of(problem: Problem) -> float:
    known = problem.offers(Reporting)
    return total(at.model.capacity(at) for at in problem.each(Reporting)) if known else math.inf


def sample_size_of(problem: Problem) -> Number:
    known = problem.offers(Reporting)
    return total(at.model.sample_size(at) for at in problem.each(Reporting)) if known else math.nan


def fault_at(problem: Problem, theta: Array) -> str | None:
    for i, at in enumerate(problem.at(theta), 1):
        fault = own.model.fault(at) if (own := at.offering(Reporting)) else None
        if not fault and (bad := ~np.isfinite(_terms(at))).any():
            fault = f"the log-probability is not finite in {describe_rows(bad)}"
        if fault:
            return f"in term {i} of the sum, " * (len(problem.terms) > 1) + fault
    return None


def _terms(at: Point) -> Array:
    return evaluated(lambda: at.model.log_prob(at.params, at.values))


def title_of(problem: Problem) -> str:
    count = len(problem.terms)
    return f"Joint fit of {count} terms" if count > 1 else problem.terms[0].model.title


def composition_of(problem: Problem) -> str:
    own = (at.model.composition(at.observed) for at in problem.offering(Reporting))
    return "; ".join(filter(None, own))


def remarks_at(problem: Problem, theta: Array) -> list[str]:
    return [r for at in problem.offering(Reporting, theta) for r in at.model.remarks(at.params)]
