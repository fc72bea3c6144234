"""A sample from an exponential family that is known only by its sufficient statistics."""

from typing import Any, NoReturn, Self

import jax.numpy as jnp

from gofjax.core.inputs import as_floats, join, refuse_rows, require_finite, require_whole
from gofjax.core.parameters import Space
from gofjax.core.records import Array, record, replace
from gofjax.distributions import catalogue
from gofjax.distributions.family import Family, Params
from gofjax.likelihoods.expansion import Unpack, exact
from gofjax.likelihoods.of_family import OfFamily, flat, settler
from gofjax.likelihoods.weights import Weights


@record
class Sufficient(OfFamily):
    """The data are the statistics, by name: one unit, with the sample size as its weight."""

    family: Family
    size: Array

    def prepare(self, space: Space, data: Any) -> tuple[Self, Params, Weights]:
        needed = self.family.sufficient()
        if set(data) != set(needed):
            raise ValueError(
                f"The {self.family.name} family needs {join(needed)}; got {join(data)}."
            )
        means = {name: as_floats(name, data[name], space.dtype).reshape(()) for name in needed}
        for name, value in means.items():
            require_finite(name, value)
            refuse_rows("variance" in name and value < 0, f"{name} is negative", "Correct it.")
        size = as_floats("n", self.size, space.dtype)
        refuse_rows(~(size > 0), "n is not positive", "Give the number of observations.")
        require_whole("n", size, "Give the number of observations.")
        return replace(self, size=size), means, Weights(frequencies=size.reshape(1))

    def log_prob(self, params: Params, data: Params) -> Array:
        return jnp.reshape(self.family.mean_density(data, params), (1,))

    def units(self, data: Params) -> int:
        return 1

    def capacity(self, data: Params) -> float:
        return len(data)

    def guess(self, space: Space, data: Params, weights: Weights) -> Array:
        return flat(space, self.family.from_sufficient(data, settler(space)))

    def closed_form(self, space: Space, data: Params, weights: Weights) -> Array | None:
        return self.guess(space, data, weights) if self.family.exact else None

    def expected_information(
        self, unpack: Unpack, theta: Array, data: Params, weights: Weights
    ) -> Array:
        """At the estimate, an exponential family's observed and expected information agree."""
        return exact(lambda t: self.total(unpack(t), data, weights), theta).curvature

    @property
    def title(self) -> str:
        return f"Fit of the {self.family.name} distribution to sufficient statistics"

    def remarks(self, params: Params) -> list[str]:
        omitted = "The log-likelihood lacks a constant that only the values themselves would give."
        return [omitted] * self.family.discrete

    def _no_values(self, *_: Any) -> NoReturn:
        raise ValueError(
            "This needs the individual values, and the fit has only their sufficient statistics. "
            "Use gj.fit_distribution."
        )

    can_simulate = False
    points = sample = resample = binned = scores = _no_values  # type: ignore[assignment]


def sufficient(family: Any, n: Any) -> Sufficient:
    family = catalogue.family(family)
    if not family.sufficient():
        known = [name for name, one in catalogue.FAMILIES.items() if one.sufficient()]
        raise ValueError(f"The {family.name} family has no sufficient means; {join(known)} do.")
    return Sufficient(family, n)
