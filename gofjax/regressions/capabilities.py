"""Where a generalised regression plugs into the analyses: by the capabilities that it mixes in."""

from collections.abc import Callable, Mapping
from typing import Any

from gofjax.batch.plan import RunOptions
from gofjax.engine.base.records import Array, Number, record
from gofjax.engine.compilation import evaluated
from gofjax.fitting.core.own_analyses import OwnPrediction, OwnTestOfFit
from gofjax.fitting.core.result import Fit
from gofjax.model.capabilities.expectation import Expectation
from gofjax.model.capabilities.large_sample import BartlettExpansion
from gofjax.model.capabilities.prediction import Classifying
from gofjax.model.capabilities.residuals import RowDiagnostics
from gofjax.model.capabilities.scale import ExponentialDispersion, FittedScatter
from gofjax.model.model import Bound, Model, Point
from gofjax.model.problem import Problem
from gofjax.regressions.families import weights
from gofjax.regressions.families.outcomes import BinomialOutcome
from gofjax.regressions.generalised import bartlett, residuals
from gofjax.regressions.generalised.model import RegressionModel


@record
class GeneralisedModel(
    RegressionModel,
    BartlettExpansion,
    ExponentialDispersion,
    RowDiagnostics,
    Classifying,
    OwnTestOfFit,
    OwnPrediction,
):
    """Its own analyses are imported when they are called, so that a fit does not wait for them."""

    @property
    def lacks(self) -> Mapping[type[Model], str]:
        found = dict(super().lacks)
        if Expectation in found:
            found[BartlettExpansion] = found[Expectation]
        if FittedScatter in found:
            found[ExponentialDispersion] = found[FittedScatter]
        if not isinstance(self.outcome, BinomialOutcome):
            found[Classifying] = Classifying.absent
        return found

    def lawley_term(
        self, problem: Problem, theta: Array, separated: bool
    ) -> Callable[[Array], Number]:
        return bartlett.lawley_term(problem, theta, separated)

    @property
    def is_normal_linear(self) -> bool:
        return self.outcome.links == (("loc", "identity"),)

    def mean_data(self, at: Point) -> Bound:
        return self.asimov(at)

    def unbiased_scatter(self, at: Point, df: Number) -> Array:
        (name,) = self.scatter_parameters
        precision = df / evaluated(lambda: self.squares(at))
        given = {name: at.params[name], weights.PRECISION: precision}
        return weights.with_precision(self.outcome.family, given)[name]

    def linear_predictor(self, at: Point) -> Array:
        return self.inputs_at(at)[self.outcome.main]

    def residuals_of_kind(self, at: Point, kind: str, uniforms: Array) -> Array:
        return residuals.of_kind(at, kind, uniforms)

    def row_influence(self, at: Point) -> tuple[Array, Array, Array, Array]:
        return residuals.row_influence(at)

    def chances(self, at: Point, table: Any) -> tuple[Array, Array, Array]:
        from gofjax.regressions.generalised.chances import chances_and_outcomes

        return chances_and_outcomes(at, table)

    def test_of_fit(self, fit: Fit, request: Any, run: RunOptions) -> Any:
        from gofjax.regressions.analyses.goodness import regression_test

        return regression_test(fit, request, run)

    def prediction(
        self,
        fit: Fit,
        table: Any,
        level: float,
        *,
        quantile: float | None,
        above: float | None,
        dimensions: int,
        method: str,
    ) -> tuple[dict[str, Array], dict[str, str], tuple[str, ...]]:
        from gofjax.regressions.analyses.prediction import Target, predicted

        return predicted(fit, table, level, Target(quantile, above), dimensions, method)
