"""Counts in named channels, which are sums of named samples. It is for one data set."""

import abc
from typing import NamedTuple

from gofjax.engine.base.records import Array, Number, PyTree
from gofjax.model.model import Model
from gofjax.model.problem import Problem


class Outline(NamedTuple):
    """A channel. The bins of all of them lie end to end."""

    name: str
    bins: int
    samples: tuple[str, ...]


class Composed(Model):
    absent = "This is for a fit of samples in channels, from gj.histfactory or gj.templates."

    channels: tuple[Outline, ...]
    # The parameter of interest: the strength of a signal, which is absent at 0.
    poi: str | None

    @abc.abstractmethod
    def by_sample(self, params: PyTree, values: PyTree) -> Array:
        """A row for each bin, with the expected count of each of its channel's samples, then 0."""

    def own_variances(self, params: PyTree, values: PyTree) -> Number:
        """The variances of those that no parameter stands for."""
        return 0.0

    def counts(self, values: PyTree) -> Array:
        """The observed count in each bin."""
        return values


def poi_of(problem: Problem) -> str | None:
    own = (term.model.poi for term in problem.terms if isinstance(term.model, Composed))
    return next(own, None)
