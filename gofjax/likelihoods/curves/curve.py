"""A curve through measurements with Gaussian errors."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import epsilon, is_traced, select, to_host, xp
from gofjax.engine.base.records import Array, PyTree, record, replace, static
from gofjax.engine.compilation import compiled
from gofjax.engine.snapshots.program import Program, arrays_in, trace
from gofjax.inputs.alignment import require_aligned, require_in_order
from gofjax.inputs.arrays import (
    as_floats,
    as_tree,
    join,
    masks_of,
    refuse_rows,
    require_choice,
    with_promoted,
)
from gofjax.inputs.groups import grouped, name_of, spelled
from gofjax.inputs.signatures import Arguments
from gofjax.likelihoods.base.likelihood import Likelihood, OfFunction
from gofjax.likelihoods.curves.errors_in_x import BothErrors
from gofjax.likelihoods.curves.groups import ByGroup, Groups
from gofjax.likelihoods.curves.model import CurveModel
from gofjax.likelihoods.curves.varying_sigma import VaryingSigma
from gofjax.model.missing_rows import Rows, leave_out
from gofjax.model.noise import Noise
from gofjax.model.observations import Observations
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem
from gofjax.numerics import tolerances


@record
class Curve(OfFunction):
    """y = f(x, a, b, ...) plus Gaussian error. The data are y. See `gj.curve_fit`."""

    f: Callable[..., Array]
    x: PyTree
    sigma: Any
    sigma_x: PyTree
    groups: Groups | None
    absolute: bool = static()
    nan_policy: str = static()

    @property
    def arguments(self) -> Arguments:
        return Arguments(self.f, 1, "the model")

    @property
    def parameters(self) -> dict[str, bool] | None:
        own = super().parameters
        if own is None:
            return None
        return own | dict.fromkeys(self._scatter, True)

    def arrange(self, p0: PyTree, fixed: PyTree) -> PyTree:
        """A parameter of `sigma` starts at 1 unless it is given."""
        held = fixed if isinstance(fixed, dict) else {}
        scatter = {}
        if self._scatter and p0 is not None:
            given = dict(p0) if hasattr(p0, "keys") else {}
            scatter = {name: given.pop(name, held.get(name, 1.0)) for name in self._scatter}
            if hasattr(p0, "keys"):
                p0 = given
        start = super().arrange(p0, fixed)
        if self.groups is not None:
            start = self.groups.arranged(start)
        return start | scatter if scatter else start

    def axis_names(self, data: Any) -> tuple[str | None, str | None]:
        return name_of(self.x), name_of(data)

    def bind(self, space: Space, data: Any) -> Problem:
        y = as_floats("y", data, space.dtype)
        if y.ndim == 0:
            raise ValueError("y must be an array of measurements, not one number.")
        require_aligned(x=self.x, y=data, sigma=self.sigma, sigma_x=self.sigma_x)
        require_in_order("sigma", self.sigma)
        rows = Rows(y.shape)
        x = as_tree("x", self.x)
        sigma, is_matrix = _shaped_sigma(
            1.0 if callable(self.sigma) else self.sigma, y, space.dtype
        )
        columns = {"y": y, "x": x, "sigma": xp.diag(sigma) if is_matrix else sigma}
        if self.groups is not None:
            if self.groups.codes.shape != y.shape:
                raise ValueError(
                    f"by has {len(self.groups.codes)} labels, but y has shape {y.shape}."
                )
            columns["by"] = np.where(self.groups.codes < 0, np.nan, 0)
        if self.sigma_x is not None:
            columns["sigma_x"] = _shaped_sigma_x(self.sigma_x, x, y, is_matrix, space.dtype)
        present = rows.present(
            columns, self.nan_policy, masks_of((data, self.x, self.sigma, self.sigma_x))
        )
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
        if self.sigma_x is not None:
            return self._with_errors_in_x(space, (x, columns["sigma_x"]), noise, observed, present)
        model = self._model(space, x, noise, observed.cases, y.shape, present)
        return Problem.of(
            self._varying(model, space) if callable(self.sigma) else model, observed, space
        )

    def typical_data(self, params: PyTree) -> Array:
        call = self._function(params, self.groups and self.groups.bound(params, None))
        return with_promoted(
            "x", as_tree("x", self.x), None, lambda x: trace(call, params, x)(params, x)
        )

    @property
    def _scatter(self) -> list[str]:
        """The parameters that `sigma` has and the curve does not."""
        required = Arguments(self.sigma, 1, "sigma").required if callable(self.sigma) else None
        return [
            k for k, needed in (required or {}).items() if needed and k not in self.arguments.named
        ]

    def _function(self, params: PyTree, groups: Groups | None) -> Callable[[PyTree, PyTree], Array]:
        call = self.arguments.spread(params)
        if groups is None:
            return call
        return ByGroup(call, replace(groups, codes=np.maximum(groups.codes, 0), members=None))

    def _model(
        self,
        space: Space,
        x: PyTree,
        noise: Noise,
        kept: Array | None,
        shape: tuple[int, ...],
        present: Array | None,
    ) -> CurveModel:
        params = space.unpack(space.start)
        groups = self.groups
        if groups is not None and not space.layout.constants:
            groups = groups.bound(params, kept)
            params = groups.viewing(space).unpack(space.start)

        def snapshot(x: PyTree) -> CurveModel:
            f = trace(self._function(params, groups), params, x)
            _check_output(f.code.output_shapes, x, shape)
            if present is not None:
                x = to_host(_with_stand_ins(f, arrays_in(params), x, present))
            one = np.ones((), space.dtype)
            return CurveModel(f, x, noise, one, kept, groups, shape, not self.absolute)

        return with_promoted("x", x, space.dtype, snapshot)

    def _varying(self, model: CurveModel, space: Space) -> VaryingSigma:
        params = model.viewing(space).unpack(space.start)
        one = np.ones((), space.dtype)
        sigma = trace(
            Arguments(self.sigma, 1, "sigma").spread(params),
            params,
            one,
            name="sigma",
            parameters=2,
        )
        if getattr(sigma.code.output_shapes, "shape", None) != ():
            raise ValueError("sigma(mean, ...) must give one error for one value of the curve.")
        return VaryingSigma(**vars(model), sigma=sigma, scatter_parameters=tuple(self._scatter))

    def _with_errors_in_x(
        self,
        space: Space,
        given: PyTree,
        noise: Noise,
        observed: Observations,
        present: Array | None,
    ) -> Problem:
        """Each point moves by itself, so rows that are missing can be dropped beforehand."""
        given = jax.tree.map(lambda a: a.astype(space.dtype), given)
        own = self
        if (kept := observed.cases) is not None:
            given = jax.tree.map(lambda a: a[..., kept], given)
            own = replace(
                self, groups=self.groups and replace(self.groups, codes=self.groups.codes[kept])
            )
        elif present is not None:
            given = Rows(present.shape).filled(given, ~present, present)
        x, sigma_x = given
        shape = observed.values.shape
        model = own._model(space, x, noise, None, shape, None)
        if model.combines_rows(space.unpack(space.start)):
            raise ValueError(
                "sigma_x needs a model whose value at one x does not depend on the others."
            )
        observed = replace(observed, values=(observed.values, x))
        return Problem.of(BothErrors(**vars(model), sigma_x=sigma_x), observed, space)


def curve(
    f: Callable[..., Array],
    x: PyTree,
    sigma: Any = None,
    *,
    absolute_sigma: bool | None = None,
    sigma_x: PyTree = None,
    by: Any = None,
    shared: Sequence[str] | str = (),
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
    if callable(sigma) and not absolute:
        raise ValueError(
            "A function for sigma is taken at face value. To estimate its scale, make that one of "
            "its parameters, as in sigma=lambda mean, cv: cv * mean."
        )
    if sigma_x is not None and (sigma is None or callable(sigma)):
        raise ValueError(
            "sigma_x needs numbers for sigma too, since the fit depends on their ratio. If only "
            "that is known, pass absolute_sigma=False."
        )
    groups = None
    shared = (shared,) if isinstance(shared, str) else tuple(shared)
    if by is not None:
        require_aligned(x=x, by=by)
        codes, labels = grouped(by, None, nan_policy == "omit")
        groups = Groups(codes, tuple(map(spelled, labels)), shared)
    elif shared:
        raise ValueError("shared names what groups have in common. Give by=, a label for each row.")
    return Curve(f, x, 1.0 if sigma is None else sigma, sigma_x, groups, absolute, nan_policy)


def _shaped_sigma_x(given: PyTree, x: PyTree, y: Array, correlated: bool, dtype: Any) -> PyTree:
    """An error for each entry of x."""
    if correlated or y.ndim != 1 or any(a.shape[-1:] != y.shape for a in jax.tree.leaves(x)):
        raise ValueError("sigma_x needs independent points, which lie along the last axis of x.")

    def shaped(values: Array, sigma: Any) -> Array:
        sigma = as_floats("sigma_x", sigma, dtype)
        refuse_rows(sigma < 0, "sigma_x is negative", "Give 0 for an x that is known exactly.")
        if sigma.shape not in ((), values.shape, (*values.shape[:-1], 1)):
            raise ValueError(f"sigma_x has shape {sigma.shape} but x has shape {values.shape}.")
        return xp.broadcast_to(sigma, values.shape)

    if jax.tree.leaves(x)[0] is x or np.isscalar(given):
        return jax.tree.map(lambda values: shaped(values, given), x)
    if isinstance(x, dict) and hasattr(given, "keys") and set(given.keys()) <= set(x):
        return {name: shaped(values, given.get(name, 0.0)) for name, values in x.items()}
    if isinstance(x, tuple | list) and isinstance(given, tuple | list) and len(x) == len(given):
        return type(x)(map(shaped, x, given))
    raise ValueError("sigma_x must have an entry for each of the variables in x.")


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
    same = jnp.isclose(
        values(filled), seen, epsilon(seen) ** tolerances.AGREEMENT, 0, equal_nan=True
    )
    return select(jnp.all(same | ~present), filled, x)


def _shaped_sigma(given: Any, y: Array, dtype: Any) -> tuple[Array, bool]:
    """Sigma shaped like y, or a covariance matrix; and whether it is the matrix."""
    sigma = as_floats("sigma", given, dtype if is_traced(given) else np.float64).astype(dtype)
    if sigma.size == 1 or sigma.shape == y.shape:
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
