"""A curve through measurements with Gaussian errors."""

import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.core import rowwise
from gofjax.core.alignment import require_aligned, require_in_order
from gofjax.core.compilation import compiled
from gofjax.core.inputs import (
    as_floats,
    as_tree,
    describe_rows,
    join,
    masks_of,
    require_choice,
    with_promoted,
)
from gofjax.core.parameters import Space
from gofjax.core.records import (
    Array,
    PyTree,
    is_traced,
    namespace,
    record,
    replace,
    select,
    static,
    to_host,
)
from gofjax.core.signatures import Arguments
from gofjax.core.tracing import Program, arrays_in, trace
from gofjax.likelihoods import grids
from gofjax.likelihoods.base import Predictor, picked
from gofjax.likelihoods.gaussian import Gaussian
from gofjax.likelihoods.noise import Noise
from gofjax.likelihoods.rows import Rows, leave_out
from gofjax.likelihoods.weights import Weights
from gofjax.numerics.linalg import epsilon


@record
class Curve(Gaussian):
    """y = f(x, a, b, ...) plus Gaussian error. The data are y. See `gj.curve_fit`.

    The model always gets all of x, since it may combine rows, as a running sum does. Missing
    measurements are left out of what it returns.
    """

    model: Any
    x: PyTree
    noise: Any
    variance: Array = 1.0
    absolute: bool = static(default=True)
    nan_policy: str = static(default="raise")
    # The shape of the user's y, and the flat positions in it that were kept, if not all were.
    shape: tuple[int, ...] = static(default=())
    kept: Array | None = None

    @property
    def parameters(self) -> dict[str, bool] | None:
        return self._arguments.required

    def arrange(self, p0: PyTree, fixed: PyTree) -> PyTree:
        return self._arguments.arrange(p0, fixed)

    def prepare(self, space: Space, data: Any) -> tuple[Self, Array, Weights]:
        y = as_floats("y", data, space.dtype)
        if y.ndim == 0:
            raise ValueError("y must be an array of measurements, not one number.")
        require_aligned(x=self.x, y=data, sigma=self.noise)
        require_in_order("sigma", self.noise)
        rows, x = Rows(y.shape), as_tree("x", self.x)
        sigma, is_matrix = _shaped_sigma(self.noise, y, space.dtype)
        columns = {"y": y, "x": x, "sigma": namespace(sigma).diag(sigma) if is_matrix else sigma}
        present = rows.present(columns, self.nan_policy, masks_of((data, self.x, self.noise)))
        if is_matrix and is_traced(present):
            raise ValueError('Under jit or vmap, nan_policy="omit" cannot cut a full covariance.')
        if present is not None:
            y, columns["sigma"] = rows.filled((y, columns["sigma"]), ~present, present)
        kept, weights = leave_out(present, space.dtype)
        used = slice(None) if kept is None else kept
        if is_matrix:
            noise = Noise.correlated(sigma[used][:, used])
        else:
            noise = jax.tree.map(lambda a: a.reshape(-1)[used], Noise.independent(columns["sigma"]))
        params = space.unpack(space.start)
        call = self._arguments.spread(params)

        def snapshot(x: PyTree) -> Any:
            model = trace(call, params, x)
            _check_output(model.code.output_shapes, x, y.shape)
            if present is not None:
                x = to_host(_with_stand_ins(model, arrays_in(params), x, present))
            one = np.ones((), space.dtype)
            return replace(
                self, model=model, x=x, noise=noise, variance=one, shape=y.shape, kept=kept
            )

        return with_promoted("x", x, space.dtype, snapshot), y.reshape(-1)[used], weights

    def typical_data(self, params: PyTree) -> Array:
        call = self._arguments.spread(params)
        return with_promoted(
            "x", as_tree("x", self.x), None, lambda x: trace(call, params, x)(params, x)
        )

    def minibatch(
        self, params: PyTree, data: Array, weights: Weights, picks: Array, like: Any = None
    ) -> tuple[Self, Array, Weights]:
        along = self._along()
        if like is None:
            alone = along.shape == (self.size,) and along.stand_alone(self.model, params, self.x)
            whole = not (alone and self.noise.is_independent)
        else:
            whole = like.shape != picks.shape or like.shape == self.shape
        if whole:
            return self, data, weights
        rows, shares = picked(picks, len(data), weights, data.dtype)
        noise, y = Rows(data.shape).take((self.noise, data), rows)
        x = along.take(self.x, rows if self.kept is None else jnp.asarray(self.kept)[rows])
        model = self.model.for_arguments(params, x) if like is None else like.model
        return replace(self, model=model, x=x, noise=noise, shape=rows.shape, kept=None), y, shares

    def predictor(self, params: PyTree, x: Any) -> Predictor:
        if x is None:
            return Predictor(lambda p, _: self.mean(p), self.abscissa, self.new_sigma(True))

        def snapshot(x: PyTree) -> Predictor:
            return Predictor(self.model.for_arguments(params, x), x, self.new_sigma(False))

        found = with_promoted("x", as_tree("x", x), self.variance.dtype, snapshot)
        combines = self._along().stand_alone(self.model, params, self.x) is False
        if combines and not self._same_curve(params, found):
            raise ValueError(
                "The model's value at one x depends on the others, as in x - x.mean() or a running "
                "sum, so at these x it would not be the curve that was fitted. Write such "
                "constants into the model, give an x that extends the fitted one, or use "
                "gj.propagate."
            )
        return found

    def mean(self, params: PyTree) -> Array:
        values = jnp.broadcast_to(self.model(params, self.x).reshape(-1), (self.size,))
        return (values if self.kept is None else values[self.kept]).astype(self.variance.dtype)

    def fault(self, params: PyTree, data: Array) -> str | None:
        missing = Rows(self.shape).any(self.x, np.isnan)
        if missing.any():
            return (
                f"x is missing in {describe_rows(missing)}, and the model uses those values for "
                "other rows too, so they must be filled in or removed first"
            )
        return super().fault(params, data)

    @property
    def size(self) -> int:  # type: ignore[override]
        """The number of measurements, missing ones included."""
        return math.prod(self.shape)

    @property
    def abscissa(self) -> Array | None:
        """The x of each fitted measurement, if x is one variable."""
        if getattr(self.x, "shape", None) != (self.size,):
            return None
        return self.x if self.kept is None else self.x[self.kept]

    def _along(self) -> Rows:
        """The axis of y that x runs along."""
        lengths = {n for leaf in jax.tree.leaves(self.x) for n in leaf.shape[:1] + leaf.shape[-1:]}
        return Rows((next((n for n in self.shape if n in lengths and n > 1), self.size),))

    def _same_curve(self, params: PyTree, new: Predictor) -> bool:
        """Whether predictions on a new grid pass through the fitted values."""
        assert isinstance(new.mean, Program)
        old, fresh = (
            rowwise.probe(self.model, params, self.x),
            rowwise.probe(new.mean, params, new.inputs),
        )
        if old is None or fresh is None:
            return False
        error = np.median(self.noise.sigma) * np.sqrt(np.nan_to_num(self.variance))
        return grids.same_curve(self.x, old[0], new.inputs, fresh[0], error)

    @property
    def estimates_scale(self) -> bool:
        return not self.absolute

    @property
    def title(self) -> str:
        return "Least-squares fit"

    @property
    def convention(self) -> str:
        scale = "sigma taken at face value (absolute)" if self.absolute else _ESTIMATED
        return f"Gauss-Newton; {scale}"

    @property
    def _arguments(self) -> Arguments:
        return Arguments(self.model, 1, "the model")


_ESTIMATED = "scale estimated from the residuals (relative), so t applies"


def curve(
    f: Callable[..., Array],
    x: PyTree,
    sigma: Any = None,
    *,
    absolute_sigma: bool | None = None,
    nan_policy: str = "raise",
) -> Curve:
    """The likelihood of measurements y about `f(x, a, b, ...)`, for `gj.fit`."""
    require_choice("nan_policy", nan_policy, ("raise", "omit"))
    if absolute_sigma and sigma is None:
        raise ValueError(
            "absolute_sigma=True takes sigma at face value, but no sigma was given. Give sigma, "
            "or leave absolute_sigma out to estimate the scale from the residuals."
        )
    absolute = sigma is not None if absolute_sigma is None else bool(absolute_sigma)
    return Curve(f, x, 1.0 if sigma is None else sigma, absolute=absolute, nan_policy=nan_policy)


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
