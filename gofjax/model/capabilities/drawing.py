"""Drawing new data. A sum can if every term can, and each term draws with a key of its own."""

import abc
from collections.abc import Sequence

import jax

from gofjax.engine.base.records import Array, PyTree, replace
from gofjax.model.model import Bound, Model, Point
from gofjax.model.observations import Observations
from gofjax.model.problem import Problem

NO_LAW_OF_WEIGHTS = (
    "This needs a likelihood or new data drawn from one, and weighted events have neither, since "
    "the law of their weights is unknown. Use standard errors, Wald intervals and tests, gj.gof, "
    'or gj.bootstrap with kind="cases".'
)


# The objection where nothing is known against a table, and no toys could check it.
UNCHECKED = "nothing shows that the table holds for this model"


class Drawing(Model):
    absent = (
        "This needs new data drawn from the model, but the likelihood cannot draw them. Pass "
        "sample=lambda key, params: ... to gj.mle, or give your subclass a sample method."
    )
    # Whether the number of rows is drawn too, so that a replicate ends in masked padding.
    random_size = False

    @abc.abstractmethod
    def sample(self, key: Array, params: PyTree) -> PyTree:
        """New values."""

    def redraw(self, key: Array, at: Point) -> Observations:
        """One parametric replicate."""
        return replace(at.observed, values=self.sample(key, at.params))

    def for_simulation(self, at: Point, raw: bool) -> Bound:
        """The same data in the form that `redraw` makes; with `raw`, one row an observation."""
        return self, at.observed

    def raw(self, observed: Observations, count: int) -> PyTree:
        """The data as a user's estimator takes them; `count` is the number of observations."""
        return observed.values

    def recorded_like(self, at: Point) -> tuple[Model, str | None]:
        """The model whose samples are tied as these data are, and how, if they have ties."""
        return self, None

    @property
    def whole_numbers(self) -> bool:
        """Whether the data are one array of independent whole numbers, none negative."""
        return False


def keys_for(problem: Problem, key: Array) -> Sequence[Array]:
    """A key for each term. Stored replicates depend on a lone likelihood's using `key` itself."""
    if problem.alone:
        return [key]
    return list(jax.random.split(key, len(problem.terms)))


def redrawn(problem: Problem, key: Array, theta: Array) -> Problem:
    """The problem with data drawn from the model at `theta`."""
    return problem.given(map(redraw_term, keys_for(problem, key), problem.at(theta)))


def redraw_term(key: Array, at: Point) -> Observations:
    return at.requiring(Drawing).model.redraw(key, at)


def for_simulation(problem: Problem, theta: Array, raw: bool = False) -> Problem:
    """The problem in the form that `redrawn` needs."""
    return problem.changed(Drawing, lambda at: at.model.for_simulation(at, raw), theta)


def data_for_statistic(problem: Problem) -> PyTree:
    """What a user's function is given, which would take masked entries for observations."""
    if any(term.observed.mask is not None for term in problem.terms):
        raise ValueError(
            "A statistic of your own takes whole arrays, so neither masked entries nor a varying "
            "number of events. Drop the masked entries, or count the events in bins."
        )
    return problem.data


def raw_data(problem: Problem, count: int) -> PyTree:
    if any(at.model.random_size for at in problem.each(Drawing)):
        raise ValueError("An estimator of your own cannot take a varying number of events.")
    own = tuple(at.model.raw(at.observed, count) for at in problem.each(Drawing))
    return own[0] if problem.alone else problem.data


def recorded_like(problem: Problem, theta: Array) -> tuple[Problem, str | None]:
    """The problem whose replicates are tied as its data are; and how, if they have ties."""
    ties = []

    def change(at: Point[Drawing]) -> Bound:
        model, how = at.model.recorded_like(at)
        ties.append(how)
        return model, at.observed

    return problem.changed(Drawing, change, theta), next(filter(None, ties), None)


def draws_whole_numbers(problem: Problem) -> bool:
    return problem.alone and any(at.model.whole_numbers for at in problem.offering(Drawing))
