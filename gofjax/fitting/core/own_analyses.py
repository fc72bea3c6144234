"""Capabilities by which a model supplies the whole of a default analysis, in place of the usual."""

import abc
from typing import Any

from gofjax.batch.plan import RunOptions
from gofjax.engine.base.records import Array
from gofjax.fitting.core.result import Fit
from gofjax.model.model import Model


class OwnTestOfFit(Model):
    """It knows how it is commonly wrong, and so has a better default for `gj.gof`."""

    @abc.abstractmethod
    def test_of_fit(self, fit: Fit, request: Any, run: RunOptions) -> Any:
        """The `TestResult` for a `Request`."""


class OwnPrediction(Model):
    """It predicts a whole distribution for each row of a table, and not only a curve."""

    @abc.abstractmethod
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
        """The columns, facts and notes of `gj.predict`. The band holds in so many `dimensions`."""
