"""A fitted curve's values, with confidence and prediction bands."""

from typing import Any

from gofjax.core.formatting import percent
from gofjax.core.inputs import as_floats
from gofjax.core.records import Array, PyTree, namespace, record
from gofjax.core.tabular import Tabular
from gofjax.estimation.misfit import misfit
from gofjax.estimation.requirements import require_usable
from gofjax.estimation.result import Fit
from gofjax.likelihoods.capabilities.prediction import predictor_at
from gofjax.uncertainty.critical import threshold
from gofjax.uncertainty.linearised import linearise
from gofjax.uncertainty.quantity import Quantity


@record
class Prediction(Tabular):
    """Columns value, stderr, low and high for the curve; new_low and new_high for a measurement."""

    @property
    def value(self) -> Array:
        return self["value"]

    @property
    def stderr(self) -> Array:
        return self["stderr"]


def predict(
    fit: Fit,
    x: PyTree = None,
    level: float = 0.95,
    *,
    sigma: Any = None,
    simultaneous: bool = False,
) -> Prediction:
    """The fitted curve at `x`, or at the fitted points, with its bands by linearisation.

    The prediction band needs the `sigma` of a new measurement, unless all the fitted ones were
    alike. With `simultaneous`, the confidence band holds everywhere at once (Scheffé's method).
    """
    require_usable(fit)
    predictor = predictor_at(fit.problem, fit.theta, x)
    quantity = Quantity.of(
        lambda p: predictor.mean(p, predictor.inputs).reshape(-1), fit.space, "the model"
    )
    line = linearise(fit, quantity)
    value, stderr, xp = line.centre, line.flat_stderr, namespace(line)
    half = threshold(level, int(fit.rank) if simultaneous else 1, line.df) ** 0.5 * stderr
    columns = {"value": value, "stderr": stderr, "low": value - half, "high": value + half}
    if getattr(predictor.inputs, "shape", None) == value.shape:
        columns = {"x": predictor.inputs} | columns
    kind = "simultaneous" if simultaneous else "pointwise"
    facts = {"low, high": f"{percent(level)} confidence band, {kind}"}
    sigma = predictor.sigma if sigma is None else as_floats("sigma", sigma)
    if sigma is not None:
        half = threshold(level, 1, fit.error_df) ** 0.5 * xp.hypot(stderr, sigma * fit.scale)
        columns |= {"new_low": value - half, "new_high": value + half}
        facts["new_low, new_high"] = f"{percent(level)} prediction band for one new measurement"
        facts["new_low, new_high"] += (
            ", if all scatter alike, which is not robust" * fit.traits.robust
        )
    return Prediction("Prediction", columns, facts, misfit(fit))
