"""Large-sample laws, which give a statistic's p-value and a region's threshold from a table."""

import dataclasses
import math
from typing import Any

import numpy as np

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, Number
from gofjax.engine.base.shell import holds
from gofjax.inference.calibration.result import Calibration
from gofjax.inference.profile.critical import threshold
from gofjax.numerics.tails import chi2_log_sf, f_log_sf


def from_table(log_upper: Any, method: str) -> Calibration:
    with np.errstate(divide="ignore"):
        return Calibration(log_upper, xp.log(-xp.expm1(log_upper)), method)


def from_chi2(statistic: Array, df: Number, why: str) -> Calibration:
    return from_table(chi2_log_sf(statistic, df), f"asymptotic χ² table, {why}")


@dataclasses.dataclass(frozen=True)
class Law:
    """Wilks's law for `df` parameters: χ², or with `error_df` F, whose statistic is over `df`.

    With a `side` the statistic is the signed root of that, which is normal or t. With a tested
    value `on_bound`, the law is Chernoff's 50:50 mixture.
    """

    df: Number
    error_df: Number | None = None
    side: int = 0
    on_bound: Number = 0

    @property
    def name(self) -> str:
        if self.side:
            if self.error_df is None:
                return "normal table"
            return "t table"
        name = "χ² table" if self.error_df is None else "F table"
        if not holds(self.on_bound):
            return name
        return (
            f"50:50 mixture of the {name} on {self.df - 1} and {self.df} degrees of freedom, for "
            "a value on its bound"
        )

    def calibration(self, value: Array, why: str) -> Calibration:
        """The p-value of a statistic."""
        with np.errstate(divide="ignore", invalid="ignore"):
            log_upper = self._log_upper(self.looked_up(value))[()]
        return from_table(log_upper, f"asymptotic {self._described(why)}")

    def looked_up(self, value: Array) -> Array:
        """What a statistic becomes before it goes to the table."""
        return value

    def threshold(self, level: float) -> Number:
        """The Δχ² that a two-sided test rejects beyond, and so that bounds a region."""
        return threshold(level, int(self.df), self.error_df)

    def _described(self, why: str) -> str:
        return f"{self.name}, {why}"

    def _log_upper(self, value: Array) -> Array:
        df = self.df
        if self.side:
            half = self._log_tail(value**2, 1) - math.log(2)
            return xp.where(value > 0, half, xp.log1p(-xp.exp(half)))
        chi2 = value if self.error_df is None else value * df
        whole = self._log_tail(chi2, df)
        fewer = xp.where(df > 1, self._log_tail(chi2, xp.maximum(df - 1, 1)), -np.inf)
        mixed = xp.where(chi2 > 0, xp.logaddexp(whole, fewer) - math.log(2), 0)
        return xp.where(self.on_bound > 0, mixed, whole)

    def _log_tail(self, chi2: Array, df: Number) -> Array:
        if self.error_df is None:
            return chi2_log_sf(chi2, df)
        return f_log_sf(chi2 / df, df, self.error_df)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BartlettLaw(Law):
    """Bartlett's correction: a likelihood ratio is divided by its mean, over that of the table."""

    factor: Number

    @property
    def name(self) -> str:
        return f"{super().name}, with Bartlett's factor {self.factor:.2f}"

    def looked_up(self, value: Array) -> Array:
        return value / self.factor

    def threshold(self, level: float) -> Number:
        return self.factor * super().threshold(level)

    def _described(self, why: str) -> str:
        return self.name


@dataclasses.dataclass(frozen=True, kw_only=True)
class FittedScatterLaw(Law):
    """For the mean of so many `rows`, whose scatter is a parameter too.

    The likelihood ratio is then rows × log(1 + df F / error_df), exactly so for a normal family.
    """

    error_df: Number
    rows: Number

    def looked_up(self, value: Array) -> Array:
        if self.side:
            return xp.sign(value) * xp.sqrt(xp.expm1(value**2 / self.rows) * self.error_df)
        return xp.expm1(value / self.rows) * self.error_df / self.df

    def threshold(self, level: float) -> Number:
        return self.rows * xp.log1p(super().threshold(level) / self.error_df)

    def _described(self, why: str) -> str:
        return f"{self.name}, which allows for the fitted scatter"
