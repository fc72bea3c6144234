"""A curve through measurements with Gaussian errors."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.core.alignment import require_aligned, require_in_order
from gofjax.core.compilation import compiled
from gofjax.core.inputs import as_floats, as_tree, join, masks_of, require_choice, with_promoted
from gofjax.core.parameters import Space
from gofjax.core.records import Array, PyTree, is_traced, namespace, record, select, static, to_host
from gofjax.core.signatures import Arguments
from gofjax.core.tracing import Program, arrays_in, trace
from gofjax.likelihoods.base import Likelihood, OfFunction
from gofjax.likelihoods.curve_model import CurveModel
from gofjax.likelihoods.noise import Noise
from gofjax.likelihoods.problem import Problem
from gofjax.likelihoods.rows import Rows, leave_out
from gofjax.numerics.linalg import epsilon


@record
class Curve(OfFunction):
    """y = f(x, a, b, ...) plus Gaussian error. The data are y. See `gj.curve_fit`."""

    f: Callable[..., Array]
    x: PyTree
    sigma: Any
    absolute: bool = static()
    nan_policy: str = static()

    def bind(self, space: Space, data: Any) -> Problem:
        y = as_floats("y", data, space.dtype)
        if y.ndim == 0:
            raise ValueError("y must be an array of measurements, not one number.")
        require_aligned(x=self.x, y=data, sigma=self.sigma)
        require_in_order("sigma", self.sigma)
        rows, x = Rows(y.shape), as_tree("x", self.x)
        sigma, is_matrix = _shaped_sigma(self.sigma, y, space.dtype)
        columns = {"y": y, "x": x, "sigma": namespace(sigma).diag(sigma) if is_matrix else sigma}
        present = rows.present(columns, self.nan_policy, masks_of((data, self.x, self.sigma)))
        if present is not None:
            y, columns["sigma"] = rows.filled((y, columns["sigma"]), ~present, present)
        observed = leave_out(y, present)
        used = slice(None) if observed.cases is None else observed.cases
        if not is_matrix:
            noise = jax.tree.map(lambda a: a.reshape(-1)[used], Noise.independent(columns["sigma"]))
        elif observed.mask is None:
            noise = Noise.correlated(sigma[used][:, used])
        else:
            raise ValueError('Under jit or vmap, nan_policy="omit" cannot cut a full covariance.')
        params = space.unpack(space.start)

        def snapshot(x: PyTree) -> CurveModel:
            f = trace(self.arguments.spread(params), params, x)
            _check_output(f.code.output_shapes, x, y.shape)
            if present is not None:
                x = to_host(_with_stand_ins(f, arrays_in(params), x, present))
            one = np.ones((), space.dtype)
            return CurveModel(f, x, noise, one, observed.cases, y.shape, not self.absolute)

        return Problem.of(with_promoted("x", x, space.dtype, snapshot), observed, space)

    def typical_data(self, params: PyTree) -> Array:
        call = self.arguments.spread(params)
        return with_promoted(
            "x", as_tree("x", self.x), None, lambda x: trace(call, params, x)(params, x)
        )

    @property
    def arguments(self) -> Arguments:
        return Arguments(self.f, 1, "the model")


def curve(
    f: Callable[..., Array],
    x: PyTree,
    sigma: Any = None,
    *,
    absolute_sigma: bool | None = None,
    nan_policy: str = "raise",
) -> Likelihood:
    """The likelihood of measurements y about `f(x, a, b, ...)`, for `gj.fit`."""
    require_choice("nan_policy", nan_policy, ("raise", "omit"))
    if absolute_sigma and sigma is None:
        raise ValueError(
            "absolute_sigma=True takes sigma at face value, but no sigma was given. Give sigma, "
            "or leave absolute_sigma out to estimate the scale from the residuals."
        )
    absolute = sigma is not None if absolute_sigma is None else bool(absolute_sigma)
    return Curve(f, x, 1.0 if sigma is None else sigma, absolute, nan_policy)


@compiled
def _with_stand_ins(model: Program, params: list[Array], x: PyTree, present: Array) -> PyTree:
    """x with another row's values where an omitted row is not finite, and would spoil derivatives.

    It is left as it is if any row that counts would notice.
    """
    rows = Rows(present.shape)

    def values(x: PyTree) -> Array:
        return jnp.broadcast_to(model(params, x).reshape(-1), (present.size,)).reshape(rows.shape)

    seen = values(x)
    filled = rows.filled(x, ~present & (rows.any(x, jnp.isnan) | ~jnp.isfinite(seen)), present)
    same = jnp.isclose(values(filled), seen, epsilon(seen) ** 0.6, 0, equal_nan=True)
    return select(jnp.all(same | ~present), filled, x)


def _shaped_sigma(given: Any, y: Array, dtype: Any) -> tuple[Array, bool]:
    """Sigma shaped like y, or a covariance matrix; and whether it is the matrix."""
    sigma = as_floats("sigma", given, dtype if is_traced(given) else np.float64).astype(dtype)
    if sigma.size == 1 or sigma.shape == y.shape:
        xp = namespace(sigma)
        return xp.broadcast_to(sigma.reshape(()) if sigma.size == 1 else sigma, y.shape), False
    if y.ndim == 1 and sigma.shape == (y.size, y.size):
        return sigma, True
    raise ValueError(
        f"sigma has shape {sigma.shape} but y has shape {y.shape}. Give one number, one standard "
        "deviation for each y, or the covariance matrix of y."
    )


def _check_output(output: Any, x: PyTree, shape: tuple[int, ...]) -> None:
    if not hasattr(output, "shape") or not jnp.issubdtype(output.dtype, jnp.floating):
        kind = getattr(output, "dtype", type(output).__name__)
        raise TypeError(f"The model must return one array of real numbers, not {kind}.")

    def squeezed(shape: tuple[int, ...]) -> list[int]:
        return [length for length in shape if length != 1]

    if output.shape != () and squeezed(output.shape) != squeezed(shape):
        shapes = join(leaf.shape for leaf in jax.tree.leaves(x))
        raise ValueError(
            f"y has shape {shape}, but the model gives shape {output.shape} for x of shape "
            f"{shapes}. Give x and y the same length."
        )
