"""Errors of derived quantities by the delta method."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import to_host, xp
from gofjax.engine.base.promotion import in_full_precision
from gofjax.engine.base.records import Array, Number, PyTree, record, static
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.result import Fit
from gofjax.fitting.core.separated import is_separated
from gofjax.fitting.errors.covariance import Errors
from gofjax.fitting.estimators.sandwich import error_df_of
from gofjax.fitting.functions import matrix_free
from gofjax.inference.intervals.table import Intervals
from gofjax.inference.intervals.wald import reach
from gofjax.inference.profile.quantity import Quantities, Quantity
from gofjax.inputs.layout import Layout
from gofjax.results.export import by_name
from gofjax.results.formatting import number, rounded_like
from gofjax.results.report import ROWS_SHOWN, Report, Table


@record
class Linearised(Quantities):
    """A derived quantity with errors by the delta method. `left @ right.T` is its covariance."""

    centre: Array
    flat_stderr: Array
    left: Array
    right: Array
    df: Number | None
    layout: Layout = static()

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.centre.shape[:-1]

    @property
    @in_full_precision
    def cov(self) -> Array:
        known = xp.isfinite(self.flat_stderr)
        return xp.where(
            known[..., None] & known[..., None, :], self.left @ self.right.swapaxes(-1, -2), np.nan
        )

    @property
    def reach_df(self) -> Number | None:
        """`df` for each quantity. Only robust errors have their own."""
        if self.df is None or np.ndim(self.df) == self.centre.ndim:
            return self.df
        return xp.asarray(self.df)[..., None]

    def conf_int(self, level: float = 0.95) -> PyTree:
        """[low, high] for each quantity. It prints as a table."""
        return self.intervals(level).warned()

    def intervals(self, level: float) -> Intervals:
        half = reach(level, self.reach_df) * self.flat_stderr
        ends = xp.stack([self.centre - half, self.centre + half], -1)
        return Intervals(ends, self.centre, self.layout, level, ("delta method",))

    def exported(self) -> dict[str, Any]:
        figures = {"value": self.centre, "stderr": self.flat_stderr}
        named = {name: by_name(self.names, values) for name, values in figures.items()}
        return self.intervals(0.95).exported() | named

    def _columns(self) -> dict[str, Any]:
        own = self.intervals(0.95)._columns()
        columns = {"quantity": self.names, "value": self.centre, "stderr": self.flat_stderr}
        return columns | {name: own[name] for name in ("low", "high", "method")}

    def report(self) -> Report:
        found = self.intervals(0.95)
        rows = []
        for i, name in enumerate(self.names[:ROWS_SHOWN]):
            error = self.flat_stderr[i]
            value, *ends = found.shown(i)
            rows.append([name, value, rounded_like(error, error), *ends, found.method_of(i)])
        header = [
            "",
            "value",
            "std. error",
            "low",
            "high",
            ("method" if any(r[-1] for r in rows) else ""),
        ]
        facts = {"errors": "by linearisation", "intervals": f"95%, {found.method}"}
        if self.df is not None:
            df = " to ".join(dict.fromkeys(number(f(self.df), 3) for f in (np.min, np.max)))
            facts["errors"] += f", on {df} degrees of freedom"
        table = Table(header, rows, len(self.names))
        return Report("Propagated", [table], facts | dict(found.facts), found.concerns())


def linearise(fit: Fit, quantity: Quantity) -> Linearised:
    if fit.traits.dense or fit.traits.weighted or not fit.problem.terms:
        value, left, right, state = to_host(_dense(quantity, fit.theta, fit.errors))
    else:
        value, right = to_host(_slopes(quantity, fit.theta))
        left, solved = to_host(matrix_free.solve_rows(fit.problem, fit.theta, right))
        matrix_free.warn_unless(solved)
        state = np.ones(())
    left = left * fit.summary.dispersion
    stderr = xp.sqrt(xp.maximum((left * right).sum(1), 0))
    has_errors = fit.success | is_separated(fit)
    stderr = xp.where(has_errors, xp.where(state == 1, stderr, state), np.inf).astype(stderr.dtype)
    df = error_df_of(fit, right)
    if fit.traits.own_df:  # with no slope to go by, a quantity may depend on any parameter
        df = xp.where(right.any(1), df, xp.min(fit.flat_df))
    return Linearised(value, stderr, left, right, df, quantity.layout)


@compiled
def _dense(quantity: Quantity, theta: Array, errors: Errors) -> tuple[Array, ...]:
    return quantity(theta), *quantity.covariance_factors(theta, errors)


@compiled
def _slopes(quantity: Quantity, theta: Array) -> tuple[Array, Array]:
    """One row at a time, so that a large model's activations are held only once."""
    value, pull_back = jax.vjp(quantity, theta)
    rows = jax.lax.map(
        lambda i: pull_back(jax.nn.one_hot(i, len(value), dtype=value.dtype))[0],
        jnp.arange(len(value)),
    )
    return value, rows
