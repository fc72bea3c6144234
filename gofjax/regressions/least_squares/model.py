"""A mean that is linear in the parameters."""

from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, PyTree, record, replace, static
from gofjax.engine.base.shell import holds
from gofjax.inputs.arrays import as_floats, join, masks_of, refuse_rows, require_choice
from gofjax.inputs.tables import as_frame, require_columns
from gofjax.likelihoods.base.likelihood import Specification
from gofjax.likelihoods.common.gaussian import Gaussian, Stretch
from gofjax.model.capabilities.display import View
from gofjax.model.capabilities.prediction import NO_GROUPS, NOT_A_TABLE, Predicting, Predictor
from gofjax.model.missing_rows import Rows, leave_out
from gofjax.model.model import Bound, Point
from gofjax.model.noise import Noise
from gofjax.model.observations import Observations, weigh
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem
from gofjax.regressions.formulas.axis import Axis
from gofjax.regressions.formulas.design_matrices import Materialised, Terms
from gofjax.regressions.least_squares.regressors import Regressors

BINARY = (
    "The response is always 0 or 1, so its scatter is neither normal nor alike in every row. For "
    'chances, use gj.glm with the "binomial" family.'
)


@record
class Linear(Specification):
    """The data are y. See `gj.linear_fit` and `gj.ols`."""

    matrix: Array
    weights: Any
    nan_policy: str = static()
    # The formula that made the matrix, or else the names of its columns if it came as a table.
    formula: Materialised | None = static(default=None)
    header: tuple[Any, ...] | None = static(default=None)
    axis: Axis | None = None

    def arrange(self, p0: PyTree, fixed: PyTree) -> PyTree:
        if self.formula is None:
            return np.zeros(self.matrix.shape[1], self.matrix.dtype)
        return dict.fromkeys(self.formula.terms.columns, 0.0)

    def bind(self, space: Space, data: Any) -> Problem:
        require_choice("nan_policy", self.nan_policy, ("raise", "omit"))
        y = as_floats("y", data, space.dtype)
        if y.shape[1:] == (1,):
            y = y[:, 0]
        given = np.ones(len(self.matrix)) if self.weights is None else self.weights
        matrix = as_matrix("X", self.matrix, space.dtype)
        columns = {"y": y, "X": matrix, "weights": as_floats("weights", given, space.dtype)}
        for name in ("y", "weights"):
            if columns[name].shape != self.matrix.shape[:1]:
                raise ValueError(
                    f"{name} has shape {columns[name].shape}, but X has {len(self.matrix)} rows."
                )
        refuse_rows(columns["weights"] < 0, "weights is negative", "Weights are inverse variances.")
        rows = Rows(y.shape)
        formula = self.formula
        masks = masks_of((data, self.matrix, self.weights))
        present = rows.present(columns, self.nan_policy, masks)
        if not holds((carries := columns["weights"] > 0).all()):
            present = carries if present is None else present & carries
        if present is not None:
            columns = rows.filled(columns, ~present, present)
        observed = leave_out(columns["y"], present)
        axis = self.axis
        if (kept := observed.cases) is not None:
            columns = rows.take(columns, kept)
            axis = axis and axis.take(kept)
        if formula is not None and formula.kept is not None:
            kept = formula.kept if kept is None else formula.kept[kept]
            observed = replace(observed, cases=kept, given=formula.rows)
        model = LinearModel(
            columns["X"],
            Noise.independent(columns["weights"] ** -0.5),
            np.ones((), space.dtype),
            _fits_constant(columns["X"]),
            None if formula is None else formula.to_sum_contrasts,
            axis,
            None if formula is None else formula.terms,
            self.header,
        )
        return Problem.of(model, observed, space)


@record
class LinearModel(Gaussian, Regressors, Predicting):
    matrix: Array
    noise: Noise
    variance: Array
    centred: Array
    to_sum_contrasts: Array | None
    axis: Axis | None
    terms_of: Terms | None = static()
    header: tuple[Any, ...] | None = static()

    quadratic = True
    estimates_scale = True
    convention = "scale estimated from the residuals, so t applies"

    def mean(self, params: PyTree) -> Array:
        return self._combination(params, self.matrix)

    def minibatch(self, at: Point, picks: Array, like: Any) -> Bound:
        if not self.noise.is_independent:
            return self, at.observed
        rows = (picks * at.units).astype(int)
        noise, y = Rows((at.units,)).take((self.noise, at.values), rows)
        matrix = xp.take(self.matrix, rows, 0)
        model = replace(self, matrix=matrix, noise=noise, axis=self.axis and self.axis.take(rows))
        return model, at.observed.share(y, rows, at.units, y.dtype)

    def total_squares(self, observed: Observations) -> Array:
        about_zero = jnp.sum(weigh(self.noise.whiten(observed.values) ** 2, observed.factor))
        return jnp.where(self.centred, super().total_squares(observed), about_zero)

    def predictor(self, params: PyTree, x: Any, by: Any = None) -> Predictor:
        if by is not None:
            raise ValueError(NO_GROUPS)
        if x is None:
            return Predictor(self._combination, self.matrix, self.noise.sigma)
        if self.terms_of is not None and not isinstance(x, np.ndarray):
            x = self.terms_of.matrix_for(x)
        elif self.header is not None and (hasattr(x, "columns") or isinstance(x, Mapping)):
            table = as_frame(x)
            require_columns(self.header, table)
            x = table[list(self.header)]
        elif isinstance(x, Mapping):
            raise ValueError(NOT_A_TABLE)
        matrix = as_matrix("x", x, self.matrix.dtype)
        if matrix.shape[1] != self.matrix.shape[1]:
            raise ValueError(
                f"x must have the {self.matrix.shape[1]} columns of X; got shape {matrix.shape}."
            )
        return Predictor(self._combination, matrix, self.noise.common_sigma)

    def conditions(self) -> Array:
        return self.matrix

    def variable(self) -> tuple[Array, Callable[[Array], PyTree]] | None:
        if (varying := self.varying).sum() != 1:
            return None
        return self.matrix[:, varying][:, 0], lambda x: np.where(varying, np.c_[x], self.matrix[0])

    def remarks(self, at: Point) -> list[str]:
        if np.isin(at.values, (0, 1)).all() and np.ptp(at.values):
            return [BINARY]
        return []

    def stretches(self, view: View) -> list[Stretch]:
        if self.axis is None or self.terms_of is None:
            return super().stretches(view)
        axis = self.axis
        labels = (self.axis.name, self.terms_of.formula.partition("~")[0].strip("` "))
        return [
            Stretch(name, rows, axis.values[rows], table[axis.name], table, None, labels)
            for name, rows, table in axis.each(view.span)
        ]

    @property
    def title(self) -> str:
        if self.terms_of is None:
            return "Linear fit"
        return f"Linear fit of {self.terms_of.formula}"

    def _combination(self, params: PyTree, matrix: Array) -> Array:
        terms = self.terms_of
        return matrix @ (params if terms is None else jnp.stack([params[c] for c in terms.columns]))


def as_matrix(name: str, values: Any, dtype: Any) -> Array:
    """A design matrix; one column may be given as a vector."""
    if hasattr(values, "iloc") and values.ndim == 2:
        kinds = dict(getattr(values, "dtypes", {}))
    else:
        kinds = {}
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
    if not len(matrix) or not holds(~constant):
        return constant
    indicators = matrix[:, ((matrix == 0) | (matrix == 1)).all(0)].astype(float)
    fitted = indicators @ np.linalg.lstsq(indicators, np.ones(len(matrix)))[0]
    return np.asarray(np.allclose(fitted, 1))
