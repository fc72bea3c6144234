"""A sample from an exponential family that is known only by its sufficient statistics."""

from typing import Any

import jax.numpy as jnp

from gofjax.distributions import catalogue
from gofjax.distributions.base.family import Family, Params
from gofjax.engine.base.records import Array, record
from gofjax.inputs.arrays import as_floats, join, refuse_rows, require_finite, require_whole
from gofjax.likelihoods.common.of_family import FamilyModel, OfFamily, flat, settler
from gofjax.likelihoods.samples.sample_model import SampleModel
from gofjax.model.capabilities.cases import Cases
from gofjax.model.capabilities.cdf import Cdf
from gofjax.model.capabilities.drawing import Drawing
from gofjax.model.capabilities.expectation import Expectation
from gofjax.model.capabilities.moments import SampleMoments
from gofjax.model.capabilities.tabulation import Tabulation
from gofjax.model.model import Bound, Point
from gofjax.model.observations import Observations
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem

_NO_VALUES = (
    "This needs the individual values, and the fit has only their sufficient statistics. Use "
    "gj.fit_distribution."
)


@record
class Sufficient(OfFamily):
    """The data are the statistics, by name."""

    family: Family
    size: Any

    def bind(self, space: Space, data: Any) -> Problem:
        needed = self.family.sufficient()
        if set(data) != set(needed):
            raise ValueError(f"The {self.family.name} needs {join(needed)}; got {join(data)}.")
        means = {name: as_floats(name, data[name], space.dtype).reshape(()) for name in needed}
        for name, value in means.items():
            require_finite(name, value)
            refuse_rows("variance" in name and value < 0, f"{name} is negative", "Correct it.")
        size = as_floats("n", self.size, space.dtype)
        refuse_rows(~(size > 0), "n is not positive", "Give the number of observations.")
        require_whole("n", size, "Give the number of observations.")
        observed = Observations(means, frequencies=size.reshape(1))
        return Problem.of(SufficientModel(self.family), observed, space)


@record
class SufficientModel(FamilyModel, Expectation):
    """One unit, with the sample size as its frequency. What is expected is what it is of values."""

    family: Family

    lacks = dict.fromkeys((Drawing, Cases, Tabulation, Cdf, SampleMoments), _NO_VALUES)

    def log_prob(self, params: Params, values: Params) -> Array:
        return jnp.reshape(self.family.mean_density(values, params), (1,))

    def units(self, values: Params) -> int:
        return 1

    def capacity(self, at: Point) -> float:
        return len(at.values)

    def guess(self, at: Point) -> Array:
        return flat(at.space, self.family.from_sufficient(at.values, settler(at.space)))

    def closed_form(self, at: Point) -> Array | None:
        if self.family.exact:
            return self.guess(at)
        return None

    def expected_information(self, at: Point) -> Array:
        return SampleModel(self.family, 1).expected_information(at)

    def asimov(self, at: Point) -> Bound:
        return SampleModel(self.family, 1).asimov(at)

    @property
    def title(self) -> str:
        return f"Fit of the {self.family.name} distribution to sufficient statistics"

    def remarks(self, at: Point) -> list[str]:
        omitted = "The log-likelihood lacks a constant that only the values themselves would give."
        if self.family.discrete:
            return [omitted]
        return []


def sufficient(family: Any, n: Any) -> Sufficient:
    family = catalogue.family(family)
    if not family.sufficient():
        known = [name for name, one in catalogue.FAMILIES.items() if one.sufficient()]
        raise ValueError(f"The {family.name} family has no sufficient means; {join(known)} do.")
    return Sufficient(family, n)
