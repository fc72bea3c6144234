"""One curve for several groups of rows, which share some of its parameters."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.records import Array, PyTree, record, static
from gofjax.inputs.arrays import join
from gofjax.inputs.groups import spelled
from gofjax.model.missing_rows import Rows


@record
class Groups:
    """A parameter that is not `shared` is a dict with a value for each of the `labels`."""

    codes: Array
    labels: tuple[str, ...] = static()
    shared: tuple[str, ...] = static()

    def arranged(self, p0: PyTree) -> dict[str, Any]:
        if not isinstance(p0, dict):
            raise ValueError("by needs a model with named parameters, as in f(x, a, b).")
        if unknown := [name for name in self.shared if name not in p0]:
            raise ValueError(f"shared names {join(unknown)}, but the parameters are {join(p0)}.")
        return {k: v if k in self.shared else self._for_each(k, v) for k, v in p0.items()}

    def own(self, params: dict[str, Any], code: int) -> dict[str, Any]:
        """The parameters of one group."""
        label = self.labels[code]
        return {
            k: v[label] if isinstance(v, dict) and k not in self.shared else v
            for k, v in params.items()
        }

    def codes_for(self, by: Any, count: int) -> np.ndarray:
        """For one label, or one for each of so many points."""
        given = [spelled(label) for label in np.ravel(np.asarray(by, object))]
        if unknown := sorted(set(given) - set(self.labels)):
            raise ValueError(f"by has {join(unknown)}, but the groups are {join(self.labels)}.")
        if len(given) not in (1, count):
            raise ValueError(f"by must be one label, or one for each of the {count} points.")
        return np.resize([self.labels.index(label) for label in given], count)

    def _for_each(self, name: str, value: Any) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            return dict.fromkeys(self.labels, value)
        if set(own := {spelled(k): v for k, v in value.items()}) != set(self.labels):
            raise ValueError(
                f"p0[{name!r}] must be one value, or one for each of {join(self.labels)}."
            )
        return own


@dataclasses.dataclass(frozen=True, eq=False)
class ByGroup:
    """Each group's rows are a curve by themselves, so the model may combine them as it likes."""

    function: Callable[[PyTree, PyTree], Array]
    groups: Groups

    def __call__(self, params: dict[str, Any], x: PyTree) -> Array:
        codes = np.asarray(self.groups.codes)
        parts = []
        for code in np.unique(codes):
            label = self.groups.labels[code]
            rows = np.flatnonzero(codes == code)
            own = self.groups.own(params, code)
            values = jnp.ravel(self.function(own, Rows(codes.shape).take(x, rows)))
            if values.size not in (1, len(rows)):
                raise ValueError(
                    f"The model gives {values.size} values for the {len(rows)} rows of {label}."
                )
            parts.append(jnp.broadcast_to(values, rows.shape))
        return jnp.concatenate(parts)[np.argsort(np.argsort(codes, kind="stable"))]
