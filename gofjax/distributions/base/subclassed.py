"""A user's own subclass of `Family`, told apart by what its density computes.

Compiled programs are cached by a family's class, which says nothing of the globals that it reads.
"""

import hashlib
from typing import Any

import numpy as np

from gofjax.distributions.base.family import Family, Limits, Params, Settle
from gofjax.engine.base.arrays import widest_float
from gofjax.engine.base.records import Array, record, static
from gofjax.engine.snapshots.program import CHANGED, trace
from gofjax.numerics.special import Tails


@record
class Subclassed(Family):
    """Any member that the user's class overrides is that of `own`."""

    own: Family
    stamp: str = static()

    @staticmethod
    def of(own: Family) -> "Subclassed":
        one = np.ones((), widest_float())
        program = trace(type(own).density, own, one.reshape(1), dict.fromkeys(own.limits, one))
        stamp = hashlib.sha256(program.code.digest.encode())
        for constant in program.constants:
            stamp.update(np.asarray(constant).tobytes())
        return Subclassed(own, stamp.hexdigest())

    def __getattribute__(self, name: str) -> Any:
        if name in vars(Family) and name not in vars(Subclassed) and not name.startswith("_"):
            own = object.__getattribute__(self, "own")
            if getattr(type(own), name) is not getattr(Family, name):
                return getattr(own, name)
        return object.__getattribute__(self, name)

    def refreshed(self) -> Family:
        return Subclassed.of(self.own)

    @property
    def name(self) -> str:
        return self.own.name

    @property
    def limits(self) -> Limits:
        return self.own.limits

    @property
    def searches_for_quantiles(self) -> bool:
        return self.own.searches_for_quantiles

    def density(self, x: Array, p: Params) -> Array:
        return self._unchanged().density(x, p)

    def tails(self, x: Array, p: Params) -> Tails:
        return self._unchanged().tails(x, p)

    def estimate(self, x: Array, w: Array, settle: Settle) -> Params:
        return self.own.estimate(x, w, settle)

    def _unchanged(self) -> Family:
        if Subclassed.of(self.own).stamp != self.stamp:
            raise ValueError(CHANGED)
        return self.own
