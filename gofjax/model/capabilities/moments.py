"""A family's moments beside the sample's. Only a sum with one data set has them."""

import abc
from collections.abc import Sequence
from typing import Any

from gofjax.distributions.base.family import Family
from gofjax.engine.base.records import Array
from gofjax.model.model import Model, Point
from gofjax.model.observations import Observations
from gofjax.model.problem import Problem


class SampleMoments(Model):
    absent = 'method="moments" is for gj.fit_distribution and gj.fit_histogram.'

    family: Family

    @abc.abstractmethod
    def moments(self, at: Point) -> tuple[Sequence[Array], Observations]:
        """The model's mean and next three central moments, and the values that were seen."""


def moments_at(problem: Problem, theta: Array) -> tuple[Sequence[Array], Observations]:
    at = problem.sole(SampleMoments, theta)
    return at.model.moments(at)


def central_moments(moments: Sequence[Any]) -> list[Array]:
    """The mean and the next three central moments, from variance, skewness and kurtosis."""
    mean, variance, skewness, kurtosis = moments
    return [mean, variance, skewness * variance**1.5, (kurtosis + 3) * variance**2]
