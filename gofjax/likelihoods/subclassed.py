"""A snapshot of a user's own subclass of `Likelihood`.

Compiled programs are cached by a likelihood's class, which says nothing of the globals that its
methods read. So those methods are traced afresh for each fit, as a user's functions are.
"""

from typing import Any

from gofjax.core.parameters import Space
from gofjax.core.records import PyTree, record, replace
from gofjax.core.tracing import Program, trace
from gofjax.likelihoods.base import Likelihood
from gofjax.likelihoods.cells import Cells
from gofjax.likelihoods.custom import Custom
from gofjax.likelihoods.weights import ONCE, Weights

_TRACED = ("log_prob", "sample", "cells")


@record
class Subclassed(Custom):
    """Any other member that the user's class overrides is that of `own`."""

    own: Any = None
    cells_of: Program | None = None

    @staticmethod
    def of(own: Likelihood, space: Space, data: Any) -> tuple[Likelihood, PyTree, Weights]:
        plain = Custom(own.log_prob, own.sample if _overrides(own, "sample") else None)
        ready, data, weights = plain.prepare(space, data, missing_allowed=True)
        cells = None
        if _overrides(own, "cells"):
            cells = trace(own.cells, space.unpack(space.start), data, ONCE, name="cells")
        return Subclassed(**vars(ready), own=own, cells_of=cells), data, weights

    def __getattribute__(self, name: str) -> Any:
        if name in vars(Likelihood) and name not in _TRACED and not name.startswith("_"):
            own = object.__getattribute__(self, "own")
            if _overrides(own, name):
                return getattr(own, name)
        return object.__getattribute__(self, name)

    def cells(self, params: PyTree, data: PyTree, weights: Weights) -> Cells | None:
        cells = None if self.cells_of is None else self.cells_of(params, data)
        if cells is None or weights.count is None:
            return cells
        return replace(cells, weight=cells.weight * weights.count)


def _overrides(own: Any, name: str) -> bool:
    return isinstance(own, Likelihood) and getattr(type(own), name) is not getattr(Likelihood, name)
