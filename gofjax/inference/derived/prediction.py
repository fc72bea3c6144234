"""A fitted curve's values, with confidence and prediction bands."""

from typing import Any

import numpy as np

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, PyTree, record
from gofjax.fitting.core.misfit import misfit
from gofjax.fitting.core.own_analyses import OwnPrediction
from gofjax.fitting.core.requirements import require_errors
from gofjax.fitting.core.result import Fit
from gofjax.inference.derived.propagation import band
from gofjax.inference.intervals.linearised import linearise
from gofjax.inference.profile.critical import threshold
from gofjax.inference.profile.quantity import Quantity
from gofjax.inputs.arrays import as_floats, require_choice
from gofjax.model.capabilities.prediction import predictor_at
from gofjax.model.capabilities.scale import fitted_scatter
from gofjax.results.formatting import percent
from gofjax.results.tabular import Tabular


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
    by: Any = None,
    quantile: float | None = None,
    above: float | None = None,
    method: str = "auto",
) -> Prediction:
    """The fitted curve or regression at `x`, or at the fitted points, with its bands.

    A curve's prediction band needs the `sigma` of a new measurement, unless all the fitted ones
    were alike, and `by` says which group x is in. For `gj.glm`, `x` is a table, and the value is
    the response's mean, a `quantile`, or its chance of being `above` a value, as in survival.

    The `"wald"` band is linearised, for `gj.glm` on the scale of the link. `"profile"` takes it
    from `gj.propagate`, which `"auto"` does for a small sample of lifetimes and the like. With
    `simultaneous`, a Wald band holds everywhere at once (Scheffé's method).
    """
    require_errors(fit)
    require_choice("method", method, ("auto", "wald", "profile"))
    if simultaneous and method == "profile":
        raise ValueError('method="profile" gives a pointwise band, not a simultaneous one.')
    if fit.problem.sole_offers(OwnPrediction):
        if sigma is not None or by is not None:
            raise ValueError(
                "sigma and by are for a curve. A regression has its family and its table."
            )
        columns, facts, notes = fit.problem.sole(OwnPrediction).model.prediction(
            fit,
            x,
            level,
            quantile=_one_number("quantile", quantile),
            above=_one_number("above", above),
            dimensions=int(fit.rank) if simultaneous else 1,
            method=method,
        )
        return Prediction("Prediction", columns, facts, tuple(dict.fromkeys(notes + misfit(fit))))
    if quantile is not None or above is not None:
        raise ValueError(
            "quantile and above are for a fit from gj.glm. For a fitted family, write "
            "gj.propagate(fit, lambda p: gj.families.weibull(**p).quantile(0.1)), or .sf(x)."
        )
    predictor = predictor_at(fit.problem, fit.theta, x, by)

    def curve(params: PyTree) -> Array:
        return predictor.mean(params, predictor.inputs).reshape(-1)

    line = linearise(fit, Quantity.of(curve, fit.space, "the model"))
    value = line.centre
    stderr = line.flat_stderr
    half = threshold(level, int(fit.rank) if simultaneous else 1, line.df) ** 0.5 * stderr
    columns = {"value": value, "stderr": stderr, "low": value - half, "high": value + half}
    if getattr(predictor.inputs, "shape", None) == value.shape:
        columns = {"x": predictor.inputs} | columns
    kind = "simultaneous" if simultaneous else "pointwise"
    notes = misfit(fit)
    if method == "profile":
        found = band(fit, curve, level, method)
        columns["low"], columns["high"] = found.ends.T
        kind = found.method
        notes = found.notes
    facts = {"low, high": f"{percent(level)} confidence band, {kind}"}
    sigma = predictor.sigma if sigma is None else as_floats("sigma", sigma)
    if sigma is not None:
        df = fit.error_df
        scale = fit.scale
        if fit.traits.own_df and not fit.traits.robust and fitted_scatter(fit.problem):
            df = fit.df
            scale = (fit.n / fit.df) ** 0.5
        half = threshold(level, 1, df) ** 0.5 * xp.hypot(stderr, sigma * scale)
        columns |= {"new_low": value - half, "new_high": value + half}
        facts["new_low, new_high"] = f"{percent(level)} prediction band for one new measurement"
        if fit.traits.robust:
            facts["new_low, new_high"] += ", if all scatter alike, which is not robust"
    return Prediction("Prediction", columns, facts, notes)


def _one_number(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if np.ndim(value) or isinstance(value, str):
        raise ValueError(f"{name} is one number; got {value!r}. Call gj.predict for each.")
    return float(value)
