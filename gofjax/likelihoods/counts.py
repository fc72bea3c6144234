"""Counts in cells: independent Poisson counts, or a multinomial share of a fixed total."""

import abc
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.core.inputs import (
    NOT_COUNTS,
    as_floats,
    describe_rows,
    masks_of,
    refuse_rows,
    require_choice,
    require_finite,
    require_whole,
)
from gofjax.core.parameters import Space
from gofjax.core.records import Array, PyTree, is_traced, record, replace, static
from gofjax.core.signatures import Arguments, Converted
from gofjax.core.tracing import trace
from gofjax.likelihoods.base import Likelihood
from gofjax.likelihoods.cells import Cells
from gofjax.likelihoods.expansion import Unpack
from gofjax.likelihoods.response import Response
from gofjax.likelihoods.sums import Sums
from gofjax.likelihoods.weights import ONCE, Weights, weigh
from gofjax.numerics import samplers
from gofjax.numerics.counting import half_deviance, saturated_poisson


class Tally(Response):
    """Counts about their means. A multinomial is the same cost with the total held."""

    # The fixed number of observations, or None for Poisson counts.
    trials: Array | None
    # Whether the user vouched that the counts have Poisson's variance, whole or not.
    fractional: bool

    @abc.abstractmethod
    def mean(self, params: PyTree) -> Array:
        """The expected count in each cell."""

    def linear_predictor(self, params: PyTree) -> Array:
        return self.mean(params)

    def terms(self, predicted: Array, data: Array) -> Array:
        return half_deviance(data, predicted)

    def pull(self, predicted: Array, data: Array) -> Array:
        return 1 - data / jnp.where(data > 0, predicted, 1)

    def stiffness(self, predicted: Array) -> Array:
        return jnp.where(predicted > 0, 1 / jnp.where(predicted > 0, predicted, 1), 0)

    def log_prob(self, params: PyTree, data: Array) -> Array:
        terms = saturated_poisson(data) - self.cost(params, data)
        return terms if self.trials is None else terms - saturated_poisson(self.trials) / len(data)

    def sample(self, key: Array, params: PyTree) -> Array:
        mean = self.mean(params)
        if self.trials is None:
            return samplers.poisson(key, mean).astype(mean.dtype)
        return samplers.multinomial(key, jnp.round(self.trials), mean).astype(mean.dtype)

    def require_whole(self, data: Array, weights: Weights) -> None:
        if not self.fractional:
            require_whole("counts", data, NOT_COUNTS)

    def capacity(self, data: Array) -> float:
        return len(data) - (self.trials is not None)

    def magnitude(self, data: Array) -> Array:
        return jnp.sum(data) + len(data)

    def information(self, unpack: Unpack, theta: Array, data: Array, weights: Weights) -> Array:
        def gradient(t: Array) -> Array:
            predicted, slopes = self._jacobian(unpack, t, weights)
            return slopes @ weigh(self.pull(predicted, data), weights.factor)

        return jax.jacfwd(gradient)(theta)

    def scores(
        self, unpack: Unpack, theta: Array, data: Array, weights: Weights
    ) -> tuple[Array, Array | None]:
        if self.trials is None:
            return super().scores(unpack, theta, data, weights)
        # The observations are the trials: each cell's score occurs as often as its count.
        predicted, slopes = self._jacobian(unpack, theta, weights)
        gain = self.pull(predicted, 0 * data) - self.pull(predicted, jnp.ones_like(data))
        return jnp.where(data > 0, slopes * gain, 0).T, data

    def sample_size(self, data: Array, weights: Weights) -> Array:
        return super().sample_size(data, weights) if self.trials is None else self.trials

    def cells(self, params: PyTree, data: Array, weights: Weights) -> Cells:
        return Cells.of_counts(data, self.mean(params), weights, int(self.trials is not None))

    @property
    def exchangeable(self) -> bool:
        return False

    @property
    def whole_numbers(self) -> bool:
        return self.trials is None

    @property
    def separable(self) -> bool:
        return self.trials is None

    def resample(
        self, key: Array, params: PyTree, data: Array, weights: Weights
    ) -> tuple[Array, Weights]:
        if self.trials is None:
            return super().resample(key, params, data, weights)
        return samplers.multinomial(key, jnp.round(self.trials), data).astype(data.dtype), weights

    @property
    def title(self) -> str:
        return f"{'Poisson' if self.trials is None else 'Multinomial'} fit to counts"

    def fault(self, params: PyTree, data: Array) -> str | None:
        mean = self.mean(params)
        for bad, fault in (
            (~jnp.isfinite(mean), "not finite"),
            (mean < 0, "negative"),
            ((mean == 0) & (data > 0), "0, though there are counts,"),
        ):
            if bad.any():
                return f"the expected count is {fault} in {describe_rows(bad, 'bin')}"
        return None


@record
class Counts(Tally):
    """Counts whose means, or probabilities, are `expected(a, b, ...)`. See `gj.fit_counts`."""

    expected: Any
    trials: Array | None = None
    sampling: str = static(default="poisson")
    shape: tuple[int, ...] = static(default=())
    fractional: bool = static(default=False)

    @property
    def parameters(self) -> dict[str, bool] | None:
        return Arguments(self.expected, 0, "expected").required

    def arrange(self, p0: PyTree, fixed: PyTree) -> PyTree:
        return Arguments(self.expected, 0, "expected").arrange(p0, fixed)

    def prepare(self, space: Space, data: Any) -> tuple[Self, Array, Weights]:
        masks = masks_of(data) if self.sampling == "poisson" else []
        counts = as_counts("counts", np.ma.filled(data, 0) if masks else data, space.dtype)
        params = space.unpack(space.start)
        call = Arguments(self.expected, 0, "expected").spread(params)
        program = trace(Converted(call, space.dtype), params, name="expected")
        shape = program.code.output_shapes.shape
        if shape not in ((), counts.shape):
            raise ValueError(
                f"counts has shape {counts.shape}, but expected gives shape {shape}. Give one "
                "value for each cell."
            )
        trials = total_of("counts", counts) if self.sampling == "multinomial" else None
        ready = replace(self, expected=program, trials=trials, shape=counts.shape)
        return (
            ready,
            counts.reshape(-1),
            Weights(mask=(~masks[0]).reshape(-1).astype(space.dtype)) if masks else ONCE,
        )

    def typical_data(self, params: PyTree) -> Array:
        values = jnp.asarray(Arguments(self.expected, 0, "expected").spread(params)(params))
        return (
            values if self.sampling == "poisson" else planned(self.trials) * values / values.sum()
        )

    def raw(self, data: Array, weights: Weights, count: int) -> Array:
        if weights.count is not None:
            raise ValueError('An estimator of your own needs every cell. Use kind="parametric".')
        return data.reshape(self.shape)

    def mean(self, params: PyTree) -> Array:
        values = jnp.broadcast_to(self.expected(params), self.shape).reshape(-1)
        if self.trials is None:
            return values
        total = jnp.sum(values)
        return values * (self.trials / jnp.where(total > 0, total, jnp.nan))


def counts(
    expected: Callable[..., Array],
    *,
    sampling: str = "poisson",
    size: int | None = None,
    variances: Any = None,
) -> Likelihood:
    """The likelihood of counts with means or probabilities `expected(a, b, ...)`, for `gj.fit`.

    `size` is the multinomial total, and is needed only where there are no data yet. With
    `variances`, the data are sums of event weights, as for `gj.fit_counts`.
    """
    require_choice("sampling", sampling, ("poisson", "multinomial"))
    likelihood = Counts(expected, size, sampling)
    return likelihood if variances is None else Sums(likelihood, variances)


def planned(size: Array | None) -> Array:
    """The size of an experiment that has no data yet."""
    if not size:
        raise ValueError("With no data, the likelihood needs size=, the number of observations.")
    return size


def as_counts(name: str, values: Any, dtype: Any = None) -> Array:
    """Counts as floats. Expected counts pass through here too, so fractions are let through."""
    counts = as_floats(name, values, dtype)
    if counts.ndim == 0 or counts.size == 0:
        raise ValueError(f"{name} must be an array with one count for each cell.")
    require_finite(name, counts)
    refuse_rows(
        counts < 0,
        f"{name} is negative",
        "Give the raw counts, and put any background in the model instead of subtracting it. For "
        "sums of event weights, fit with variances=.",
    )
    return counts


def total_of(name: str, counts: Array) -> Array:
    """The number of trials behind multinomial counts."""
    total = counts.sum()
    if not is_traced(total) and total == 0:
        raise ValueError(f"{name} are all zero, so there are no observations to fit.")
    return total if is_traced(total) else np.asarray(total)
