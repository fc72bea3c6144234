"""A mean that is linear in the parameters."""

from collections.abc import Mapping
from typing import Any, Self

import jax.numpy as jnp
import numpy as np

from gofjax.core.inputs import as_floats, join, masks_of, refuse_rows, require_choice
from gofjax.core.parameters import Space
from gofjax.core.records import Array, PyTree, is_traced, record, replace, static
from gofjax.likelihoods.base import Predictor
from gofjax.likelihoods.formula import Terms
from gofjax.likelihoods.gaussian import Gaussian
from gofjax.likelihoods.noise import Noise
from gofjax.likelihoods.rows import Rows, leave_out
from gofjax.likelihoods.table import as_frame, require_columns
from gofjax.likelihoods.weights import Weights, weigh


@record
class Combination:
    """`matrix @ params`, where the parameters are an array or a dict with a name for each
    column.
    """

    columns: tuple[str, ...] | None = static()

    def __call__(self, params: PyTree, matrix: Array) -> Array:
        return matrix @ (
            params if self.columns is None else jnp.stack([params[c] for c in self.columns])
        )


@record
class Linear(Gaussian):
    """The data are y. See `gj.linear_fit` and `gj.ols`."""

    matrix: Any
    # The user's weights, until `prepare` turns them into errors.
    noise: Any
    terms_of: Terms | None = static(default=None)
    nan_policy: str = static(default="raise")
    kept: Array | None = None
    size: int = static(default=0)
    # Whether the model can fit a constant, so that sums of squares are about the mean.
    centred: Array = None
    variance: Array = 1.0
    # Turns the columns into those of sum-to-zero contrasts, where that differs.
    to_sum_contrasts: Array | None = None
    # The names of the matrix's columns, if it came as a table.
    header: tuple[Any, ...] | None = static(default=None)
    quadratic = True
    estimates_scale = True

    def arrange(self, p0: PyTree, fixed: PyTree) -> PyTree:
        if self.terms_of is None:
            return np.zeros(self.matrix.shape[1], self.matrix.dtype)
        return dict.fromkeys(self.terms_of.columns, 0.0)

    def guess(self, space: Space, data: Array, weights: Weights) -> Array:
        return space.start

    def prepare(self, space: Space, data: Any) -> tuple[Self, Array, Weights]:
        require_choice("nan_policy", self.nan_policy, ("raise", "omit"))
        y = as_floats("y", data, space.dtype)
        y = y[:, 0] if y.shape[1:] == (1,) else y
        given = np.ones(len(self.matrix)) if self.noise is None else self.noise
        columns = {
            "y": y,
            "X": as_matrix("X", self.matrix, space.dtype),
            "weights": as_floats("weights", given, space.dtype),
        }
        for name in ("y", "weights"):
            if columns[name].shape != self.matrix.shape[:1]:
                raise ValueError(
                    f"{name} has shape {columns[name].shape}, but X has {len(self.matrix)} rows."
                )
        refuse_rows(columns["weights"] < 0, "weights is negative", "Weights are inverse variances.")
        rows = Rows(y.shape)
        present = rows.present(columns, self.nan_policy, masks_of((data, self.matrix, self.noise)))
        carries = columns["weights"] > 0
        if is_traced(carries) or not carries.all():
            present = carries if present is None else present & carries
        kept, weights = leave_out(present, space.dtype)
        if present is not None:
            columns = (
                rows.filled(columns, ~present, present)
                if kept is None
                else rows.take(columns, kept)
            )
        if self.kept is not None:
            kept = self.kept if kept is None else self.kept[kept]
        matrix, one = columns["X"], np.ones((), space.dtype)
        ready = replace(
            self,
            matrix=matrix,
            noise=Noise.independent(columns["weights"] ** -0.5),
            kept=kept,
            size=0 if kept is None else self.size or len(y),
            centred=_fits_constant(matrix),
            variance=one,
        )
        return ready, columns["y"], weights

    def mean(self, params: PyTree) -> Array:
        return self._combination(params, self.matrix)

    def total_squares(self, data: Array, weights: Weights) -> Array:
        about_zero = jnp.sum(weigh(self.noise.whiten(data) ** 2, weights.factor))
        return jnp.where(self.centred, super().total_squares(data, weights), about_zero)

    def predictor(self, params: PyTree, x: Any) -> Predictor:
        if x is None:
            return Predictor(self._combination, self.matrix, self.new_sigma(True))
        if self.terms_of is not None and not isinstance(x, np.ndarray):
            x = self.terms_of.matrix_for(x)
        elif self.header is not None and (hasattr(x, "columns") or isinstance(x, Mapping)):
            table = as_frame(x)
            require_columns(self.header, table)
            x = table[list(self.header)]
        matrix = as_matrix("x", x, self.matrix.dtype)
        if matrix.shape[1] != self.matrix.shape[1]:
            raise ValueError(
                f"x must have the {self.matrix.shape[1]} columns of X; got shape {matrix.shape}."
            )
        return Predictor(self._combination, matrix, self.new_sigma(False))

    @property
    def title(self) -> str:
        return "Linear fit" if self.terms_of is None else f"Linear fit of {self.terms_of.formula}"

    @property
    def convention(self) -> str:
        return "scale estimated from the residuals, so t applies"

    @property
    def _combination(self) -> Combination:
        return Combination(None if self.terms_of is None else self.terms_of.columns)


def as_matrix(name: str, values: Any, dtype: Any) -> Array:
    """A design matrix; one column may be given as a vector."""
    kinds = (
        dict(getattr(values, "dtypes", {})) if hasattr(values, "iloc") and values.ndim == 2 else {}
    )
    if labelled := [column for column, kind in kinds.items() if kind == "category"]:
        raise TypeError(
            f"{name} has categories in {join(labelled)}, which are not numbers. Use gj.ols with a "
            "formula, or give a column of 0 and 1 for each level."
        )
    matrix = as_floats(name, values, dtype)
    if matrix.ndim not in (1, 2) or not matrix.size:
        raise ValueError(f"{name} must have a row for each observation; got shape {matrix.shape}.")
    return matrix.reshape(len(matrix), -1)


def _fits_constant(matrix: Array) -> Array:
    """Whether a column is constant, or indicator columns add up to a constant."""
    constant = ((matrix == matrix[:1]) & (matrix != 0)).all(0).any()
    if is_traced(matrix) or not len(matrix) or constant:
        return constant
    indicators = matrix[:, ((matrix == 0) | (matrix == 1)).all(0)].astype(float)
    return np.bool_(
        np.allclose(indicators @ np.linalg.lstsq(indicators, np.ones(len(matrix)))[0], 1)
    )
