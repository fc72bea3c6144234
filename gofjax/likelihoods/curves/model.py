"""A curve, bound to its measurements."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.records import Array, PyTree, length, record, replace, static
from gofjax.engine.compilation import evaluated
from gofjax.engine.snapshots import rowwise
from gofjax.engine.snapshots.program import Program, trace
from gofjax.inputs.arrays import as_tree, describe_rows, join, with_promoted
from gofjax.likelihoods.common.gaussian import Gaussian, Stretch
from gofjax.likelihoods.common.images import by_place, on_grid
from gofjax.likelihoods.curves.groups import ByGroup, Groups
from gofjax.model.arrow import Grouping
from gofjax.model.capabilities.display import Image, View
from gofjax.model.capabilities.prediction import NO_GROUPS, NOT_A_TABLE, Predicting, Predictor
from gofjax.model.missing_rows import Rows
from gofjax.model.model import Bound, Point
from gofjax.model.noise import Noise
from gofjax.model.parameters import Space

# Two curves are the same if they agree to this share of a measurement's error.
_SLACK = 0.25
# And by this share of the largest value, for data with no scatter.
_RELATIVE_SLACK = 1e-6


@record
class CurveModel(Gaussian, Predicting):
    """`f` always gets all of x, since it may combine rows, as a running sum does. Missing
    measurements are left out of what it returns.
    """

    f: Program
    x: PyTree
    noise: Noise
    variance: Array
    # The flat positions in the user's y that were kept, if not all were; and its shape.
    kept: Array | None
    groups: Groups | None
    shape: tuple[int, ...] = length()
    estimates_scale: bool = static()

    title = "Least-squares fit"

    def viewing(self, space: Space) -> Space:
        return space if self.groups is None else self.groups.viewing(space)

    def as_traced(self, params: PyTree) -> PyTree:
        """The parameters as its functions take them, whether or not they come from `viewing`."""
        return params if self.groups is None else self.groups.as_stacks(params)

    def grouping(self, at: Point) -> Grouping | None:
        if self.groups is None or not self.noise.is_independent:
            return None
        return self.groups.grouping(at.space)

    def mean(self, params: PyTree) -> Array:
        values = jnp.broadcast_to(self.f(self.as_traced(params), self.x).reshape(-1), (self._size,))
        return (values if self.kept is None else values[self.kept]).astype(self.variance.dtype)

    def minibatch(self, at: Point, picks: Array, like: Any) -> Bound:
        if self.groups is not None:
            return self, at.observed
        along = self._along()
        params = at.params
        if like is None:
            alone = along.shape == (self._size,) and along.stand_alone(self.f, params, self.x)
            whole = not (alone and self.noise.is_independent)
        else:
            whole = like.shape != picks.shape or like.shape == self.shape
        if whole:
            return self, at.observed
        rows = (picks * at.units).astype(int)
        noise, y = Rows((at.units,)).take((self.noise, at.values), rows)
        x = along.take(self.x, rows if self.kept is None else jnp.asarray(self.kept)[rows])
        f = self.f.for_arguments(params, x) if like is None else like.f
        model = replace(self, f=f, x=x, noise=noise, shape=rows.shape, kept=None)
        return model, at.observed.share(y, rows, at.units, y.dtype)

    def predictor(self, params: PyTree, x: Any, by: Any = None) -> Predictor:
        if by is not None and (self.groups is None or x is None):
            raise ValueError(
                NO_GROUPS if self.groups is None else "by says which groups x is in. Give x too."
            )
        if x is None:
            own = self.variable()
            found = Predictor(lambda p, _: self.mean(p), own and own[0], self.noise.sigma)
            return self.with_sigma(params, found)

        def snapshot(x: PyTree) -> Predictor:
            return Predictor(self._for_points(params, x, by), x, self.noise.common_sigma)

        x = as_tree("x", x)
        if isinstance(x, dict) and not isinstance(self.x, dict):
            raise ValueError(NOT_A_TABLE)
        found = with_promoted("x", x, self.variance.dtype, snapshot)
        if self.combines_rows(params) and (self.groups or not self._same_curve(params, found)):
            raise ValueError(
                "The model's value at one x depends on the others, as in x - x.mean() or a running "
                "sum, so at these x it would not be the curve that was fitted. Write such "
                "constants into the model, give an x that extends the fitted one, or use "
                "gj.propagate."
            )
        return self.with_sigma(params, found)

    def with_sigma(self, params: PyTree, found: Predictor) -> Predictor:
        """A prediction with the error of a new measurement, where that depends on it."""
        return found

    def combines_rows(self, params: PyTree) -> bool:
        """Whether its value at one x is seen to depend on the others."""
        if self.groups is None:
            return self._along().stand_alone(self.f, params, self.x) is False
        return self._within_groups(params) is False

    def stretches(self, view: View) -> list[Stretch]:
        if self.groups is None or (variable := self.variable()) is None:
            return super().stretches(view)
        codes = self.groups.codes[slice(None) if self.kept is None else self.kept]
        found = []
        for code in np.unique(codes):
            label = self.groups.labels[code]
            x = variable[0][codes == code]
            smooth = view.span(x, 300)
            found.append(Stretch(label, codes == code, x, smooth, smooth, label))
        return found

    def image(self, at: Point) -> Image | None:
        if self.groups is not None or self.variable() is not None:
            return None
        cells = evaluated(lambda: self.cells(at))
        places = self.conditions()
        scale = np.sqrt(self.variance) if self.variance > 0 else np.nan
        layers = (cells.observed, cells.expected, cells.residuals / scale)
        found = on_grid(places[:, 0], places[:, 1], *layers) if places.shape[1] == 2 else None
        # Along one x, the rows of y are several curves.
        if found is None and len(self.shape) == 2 and getattr(self.x, "ndim", None) != 1:
            return on_grid(*by_place(self.shape, self.kept), *layers)
        return found

    def conditions(self) -> Array:
        columns = Rows(self.shape).columns(
            self.x if self.groups is None else (self.x, self.groups.codes)
        )
        if self.kept is None:
            return columns
        return columns[self.kept]

    def fault(self, at: Point) -> str | None:
        missing = Rows(self.shape).any(self.x, np.isnan)
        if missing.any():
            return (
                f"x is missing in {describe_rows(missing)}, and the model uses those values for "
                "other rows too, so they must be filled in or removed first"
            )
        return super().fault(at)

    def variable(self) -> tuple[Array, Callable[[Array], PyTree]] | None:
        if getattr(self.x, "shape", None) != (self._size,):
            return None
        return self.x if self.kept is None else self.x[self.kept], np.asarray

    @property
    def convention(self) -> str:
        if self.estimates_scale:
            return "Gauss-Newton; scale estimated from the residuals (relative), so t applies"
        return "Gauss-Newton; sigma taken at face value (absolute)"

    @property
    def _size(self) -> int:
        """The number of measurements, missing ones included."""
        return math.prod(self.shape)

    def _for_points(self, params: PyTree, x: PyTree, by: Any) -> Callable[[PyTree, PyTree], Array]:
        if self.groups is None:
            return self.f.for_arguments(params, x)
        if by is None:
            raise ValueError(
                f"Say which group x is in, with by= one of {join(self.groups.labels)}."
            )
        unchanged = self.f.for_arguments(self.as_traced(params), self.x)
        source = unchanged.code.source
        assert isinstance(source, ByGroup)
        pairs = zip(jax.tree.leaves(self.x), jax.tree.leaves(x), strict=True)
        sizes = [
            b.shape[a.shape.index(self._size)] for a, b in pairs if self._size in a.shape and b.ndim
        ]
        groups = replace(self.groups, codes=self.groups.codes_for(by, max(sizes, default=1)))
        curve = trace(ByGroup(source.function, groups), self.as_traced(params), x)
        return lambda params, x: curve(self.as_traced(params), x)

    def _within_groups(self, params: PyTree) -> bool | None:
        """`stand_alone` for the rows of the largest group."""
        source = self.f.code.source
        assert isinstance(source, ByGroup)
        code = int(np.bincount(source.groups.codes).argmax())
        x = Rows(self.shape).take(self.x, rows := np.flatnonzero(source.groups.codes == code))
        own = source.groups.own(params, code)
        return Rows(rows.shape).stand_alone(trace(source.function, own, x), own, x)

    def _along(self) -> Rows:
        """The axis of y that x runs along."""
        lengths = {n for leaf in jax.tree.leaves(self.x) for n in leaf.shape[:1] + leaf.shape[-1:]}
        return Rows((next((n for n in self.shape if n in lengths and n > 1), self._size),))

    def _same_curve(self, params: PyTree, new: Predictor) -> bool:
        """Whether predictions on a new grid pass through the fitted values."""
        assert isinstance(new.mean, Program)
        old = rowwise.probe(self.f, params, self.x)
        fresh = rowwise.probe(new.mean, params, new.inputs)
        if old is None or fresh is None:
            return False
        error = np.median(self.noise.sigma) * np.sqrt(np.nan_to_num(self.variance))
        return _same_on_grids(self.x, old[0], new.inputs, fresh[0], error)


def _same_on_grids(
    x: PyTree, y: np.ndarray, new_x: PyTree, new_y: np.ndarray, error: float
) -> bool:
    """Whether each value on the old grid lies between its neighbours on the new one."""
    if not all(getattr(grid, "ndim", None) == 1 for grid in (x, new_x)):
        return all(jax.tree.leaves(jax.tree.map(np.array_equal, x, new_x)))
    if len(x) not in y.shape or len(new_x) not in new_y.shape:
        return False
    y, new_y = (np.moveaxis(v, v.shape.index(len(g)), 0) for g, v in ((x, y), (new_x, new_y)))
    new_y = new_y[np.argsort(new_x)]
    new_x = np.sort(new_x)
    inside = (x >= new_x[0]) & (x <= new_x[-1])
    left = np.searchsorted(new_x, x[inside], "right") - 1
    right = np.searchsorted(new_x, x[inside])
    if not (left == right).any() and len(new_x) < 2 * len(x):  # nothing pins it down
        return False
    ends = np.stack([new_y[left], new_y[right]])
    beyond = np.maximum(ends.min(0) - y[inside], y[inside] - ends.max(0))
    return bool(
        inside.any()
        and not np.any(beyond > _SLACK * error + _RELATIVE_SLACK * np.nanmax(np.abs(y)))
    )
