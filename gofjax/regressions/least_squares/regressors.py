"""The capability that the tables of least squares ask for."""

import numpy as np

from gofjax.engine.base.records import Array
from gofjax.model.capabilities.residuals import Residuals
from gofjax.regressions.formulas.design_matrices import Terms


class Regressors(Residuals):
    """A mean that is a matrix times the parameters."""

    absent = (
        "fit must come from gj.ols, gj.linear_fit or gj.glm. Compare other fits with gj.lr_test."
    )

    matrix: Array
    terms_of: Terms | None
    # Whether the model can fit a constant, so that sums of squares are about the mean.
    centred: Array
    # Turns the columns into those of sum-to-zero contrasts, where that differs.
    to_sum_contrasts: Array | None

    @property
    def varying(self) -> np.ndarray:
        """Which columns are not constant."""
        return np.ptp(self.matrix, axis=0) > 0
