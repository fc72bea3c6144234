"""Errors of quantities derived from the parameters."""

from collections.abc import Callable
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.batch.kernel import Job, Outcome
from gofjax.batch.plan import Plan, RunOptions, for_step
from gofjax.batch.replicate import replicate
from gofjax.core.compilation import compiled, in_full_precision
from gofjax.core.export import by_name
from gofjax.core.formatting import rounded_like
from gofjax.core.inputs import require_choice
from gofjax.core.layout import Layout
from gofjax.core.parameters import Space
from gofjax.core.records import Array, Number, PyTree, namespace, record, static, to_host
from gofjax.core.report import ROWS_SHOWN, Report, Table
from gofjax.core.shell import warns
from gofjax.estimation import matrix_free
from gofjax.estimation.errors import Errors
from gofjax.estimation.requirements import require_usable
from gofjax.estimation.result import Fit
from gofjax.uncertainty.bootstrap import bootstrap
from gofjax.uncertainty.critical import threshold
from gofjax.uncertainty.draws import Draws
from gofjax.uncertainty.posterior import posterior
from gofjax.uncertainty.quantity import Quantities, Quantity

ROUTES = ("delta", "posterior", "bootstrap")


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
        xp = namespace(self)
        known = xp.isfinite(self.flat_stderr)
        return xp.where(
            known[..., None] & known[..., None, :], self.left @ self.right.swapaxes(-1, -2), np.nan
        )

    def conf_int(self, level: float = 0.95) -> PyTree:
        return self.layout.unflatten(self.flat_intervals(level)[0], trailing=1)

    def flat_intervals(self, level: float, method: str = "") -> tuple[Array]:
        xp = namespace(self)
        half = xp.asarray(threshold(level, 1, self.df) ** 0.5)[..., None] * self.flat_stderr
        return (xp.stack([self.centre - half, self.centre + half], -1),)

    def exported(self) -> dict[str, Any]:
        figures = {"value": self.centre, "stderr": self.flat_stderr}
        return {name: by_name(self.names, values) for name, values in figures.items()}

    def _columns(self) -> dict[str, Any]:
        return {"quantity": self.names, "value": self.centre, "stderr": self.flat_stderr}

    def report(self) -> Report:
        columns = np.column_stack([self.centre, self.flat_stderr, self.flat_intervals(0.95)[0]])
        rows = [
            [k, *(rounded_like(v, row[1]) for v in row)]
            for k, row in zip(self.names[:ROWS_SHOWN], columns, strict=False)
        ]
        table = Table(["", "value", "std. error", "low", "high"], rows, len(columns))
        law = "normal" if self.df is None else f"t on {self.df} degrees of freedom"
        return Report("Propagated by linearisation", [table], {"intervals": f"95%, {law}"})


def propagate(
    fit: Fit,
    g: Callable[[PyTree], PyTree],
    *,
    method: str = "delta",
    n_resamples: int = 9999,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> Linearised | Draws:
    """The value and error of `g(params)`, a scalar, array or pytree.

    `"delta"` linearises it. `"posterior"` evaluates it on Gaussian draws of the parameters, and
    `"bootstrap"` on refits. For other draws, use `gj.transform`.
    """
    require_choice("method", method, ROUTES)
    if method == "bootstrap":
        return bootstrap(fit, n_resamples, statistic=g, key=key, **run)
    if method == "posterior":
        return transform(posterior(fit, n_resamples, key=key, **run), g, **for_step(run))
    require_usable(fit, data=False)
    return linearise(fit, Quantity.of(g, fit.space, "g"))


def linearise(fit: Fit, quantity: Quantity) -> Linearised:
    if fit.traits.dense or fit.traits.weighted or not fit.problem.terms:
        value, left, right, state = to_host(_dense(quantity, fit.theta, fit.errors))
    else:
        value, right = to_host(_slopes(quantity, fit.theta))
        left, solved = to_host(matrix_free.solve_rows(fit.problem, fit.theta, right))
        matrix_free.warn_unless(solved)
        state = np.ones(())
    left, xp = left * fit.summary.dispersion, namespace(left)
    stderr = xp.sqrt(xp.maximum((left * right).sum(1), 0))
    stderr = xp.where(state == 1, stderr, state)
    return Linearised(value, stderr, left, right, fit.error_df, quantity.layout)


@warns
def transform(draws: Draws, g: Callable[[PyTree], PyTree], **run: Unpack[RunOptions]) -> Draws:
    """The draws of `g` of whatever `draws` hold."""
    bound = np.full(draws.layout.size, np.inf)
    quantity = Quantity.of(g, Space(draws.centre, -bound, bound, draws.layout), "g")
    values, ok = replicate(
        _Transform(quantity, draws.values), len(draws.success), Plan.of(0, run), "draws"
    )
    centre = to_host(compiled(Quantity.__call__)(quantity, draws.centre))
    return draws.of_other(values, ok, centre, quantity.layout)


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


@record
class _Transform(Job):
    quantity: Quantity
    values: Array

    random = retries = False

    def run(self, key: Array, index: Array, careful: bool) -> Outcome:
        result = self.quantity(self.values[index])
        ok = jnp.isfinite(result).all() & ~jnp.isnan(self.values[index]).all()
        return jnp.where(ok, result, jnp.nan), ok

    @property
    def size(self) -> int:
        return self.quantity.layout.size + self.values.shape[1]
