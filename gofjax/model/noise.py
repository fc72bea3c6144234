"""Gaussian measurement errors: independent, or with a full covariance."""

import itertools

import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.engine.base.arrays import ByOperands, xp
from gofjax.engine.base.promotion import in_full_precision
from gofjax.engine.base.records import Array, record
from gofjax.engine.base.shell import holds
from gofjax.inputs.arrays import refuse_rows, require_finite

# In a correlation. A matrix that was read from text may have as few as four digits.
_ASYMMETRY_ALLOWED = 1e-3
# A factor of more rows than the first is multiplied in so many strips.
_MOST_ROWS_WHOLE = 1000
_STRIPS = 4


@record
class Noise:
    """`factor` L has L Lᵀ = covariance, and `whitener` is its inverse.

    For independent errors both are vectors: the diagonals.
    """

    factor: Array
    whitener: Array

    @staticmethod
    def independent(sigma: Array, name: str = "sigma") -> "Noise":
        refuse_rows(
            sigma <= 0,
            f"{name} is zero or negative",
            "Every error must be positive. If these are √counts with empty bins, fit the counts "
            "themselves with gj.fit_counts, a Poisson fit.",
        )
        return Noise(sigma, 1 / sigma)

    @staticmethod
    @in_full_precision
    def correlated(covariance: Array, name: str = "sigma") -> "Noise":
        require_finite(name, covariance)
        variances = xp.diag(covariance)
        refuse_rows(variances <= 0, f"{name} has a variance that is not positive", "Correct it.")
        sigma = xp.sqrt(variances)
        correlation = covariance / sigma / sigma[:, None]
        refuse_rows(
            xp.any(xp.abs(correlation - correlation.T) > _ASYMMETRY_ALLOWED, axis=1),
            f"{name} is not symmetric",
            "A matrix must be the covariance of the measurements.",
        )
        try:
            factor = xp.linalg.cholesky((correlation + correlation.T) / 2)
        except np.linalg.LinAlgError:
            raise ValueError(
                f"{name} is not positive definite, so it cannot be a covariance. Look for "
                "duplicated rows, or correlations of 1 or more."
            ) from None
        return Noise(sigma[:, None] * factor, xp.tril(xp.linalg.inv(factor)) / sigma)

    @property
    def is_independent(self) -> bool:
        return self.factor.ndim == 1

    @property
    def sigma(self) -> Array:
        """Each measurement's standard deviation."""
        if self.is_independent:
            return self.factor
        return (self.factor**2).sum(1) ** 0.5

    @property
    def common_sigma(self) -> Array | None:
        """The error of a new measurement, if all of these are alike."""
        sigma = self.sigma
        if holds((sigma == sigma[0]).all()):
            return sigma[0]
        return None

    @property
    def log_scales(self) -> Array:
        return jnp.log(self.factor if self.is_independent else jnp.diag(self.factor))

    def whiten(self, values: Array) -> Array:
        return self._apply(self.whitener, values)

    def colour(self, white: Array) -> Array:
        return self._apply(self.factor, white)

    def _apply(self, operator: Array, values: Array) -> Array:
        if self.is_independent:
            return operator * values
        return _triangular_product(operator, values)


def _triangular_product(lower: Array, values: Array) -> Array:
    """A large matrix is taken in strips, which skip most of its zeros."""
    rows = lower.shape[0]
    if rows <= _MOST_ROWS_WHOLE:
        return lower @ values
    height = rows // _STRIPS
    edges = [*(strip * height for strip in range(_STRIPS)), rows]
    strips = (_window(lower, (first, 0), (end, end)) for first, end in itertools.pairwise(edges))
    return xp.concatenate([own @ _window(values, (0,), own.shape[1:]) for own in strips])


# Given a length that has only a name, JAX's own indexing would make a copy.
_window = ByOperands(lambda array, firsts, ends: array[tuple(map(slice, firsts, ends))], lax.slice)
