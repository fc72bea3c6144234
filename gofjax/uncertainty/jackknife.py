"""Errors from estimates with one observation left out."""

from typing import Unpack

import numpy as np

from gofjax.batch.plan import RunOptions
from gofjax.core.formatting import percent
from gofjax.core.inputs import require_choice
from gofjax.core.records import Array, PyTree, namespace, record
from gofjax.uncertainty.critical import threshold
from gofjax.uncertainty.draws import Draws


@record
class Jackknife(Draws):
    """`samples` are the leave-one-out estimates. Intervals are the estimate ± t standard errors."""

    def conf_int(self, level: float = 0.95, method: str = "t", **run: Unpack[RunOptions]) -> PyTree:
        """[low, high] for each quantity. Leave-one-out estimates give no other method."""
        require_choice("method", method, ("t",))
        return super().conf_int(level)

    def flat_intervals(
        self, level: float, method: str, **run: Unpack[RunOptions]
    ) -> tuple[Array, Array, list[str]]:
        half = threshold(level, 1, self.success.sum() - 1) ** 0.5 * self.flat_stderr
        ends = self.centre[:, None] + half[:, None] * np.array([-1, 1])
        return ends, namespace(ends).zeros_like(ends), []

    def _facts(self) -> dict[str, str]:
        return super()._facts() | {"intervals": f"{percent(0.95)}, t"}

    def _moments(self) -> tuple[Array, Array]:
        shift, spread = super()._moments()
        count = self.success.sum(-1)[..., None]
        return (count - 1) * shift, (count - 1) * spread / count**0.5
