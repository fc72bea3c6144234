"""NumPy as a back end."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from gofjax.engine.backends.interface import Backend, Batch, Cost, Declined, Executable, Extent
from gofjax.engine.backends.numpy.batch import NumpyBatch
from gofjax.engine.backends.numpy.interpreter import MOST_ELEMENTS, Interpreter, seconds_to_run
from gofjax.engine.backends.numpy.program import Lanes
from gofjax.engine.backends.staging import Staged
from gofjax.engine.backends.workload import Workload
from gofjax.engine.base.records import PyTree


@dataclasses.dataclass(frozen=True)
class NumpyBackend(Backend):
    """It gives way once its `rival` would have been ready and done."""

    rival: Backend | None

    def cost(self, extent: Extent, batched: bool) -> Cost:
        return Cost(to_prepare=0.0, to_run=seconds_to_run(extent))

    def executable(self, staged: Staged) -> Executable:
        return _Interpreted(staged, self.rival)

    def batch(self, workload: Workload) -> Batch:
        return NumpyBatch(workload, self.rival)


class _Interpreted(Executable):
    def __init__(self, staged: Staged, rival: Backend | None) -> None:
        self._interpreter = Interpreter(staged, rival, batched=False)
        self._rival = rival and rival.executable(staged)

    def __call__(self, leaves: Sequence[Any]) -> PyTree:
        if not self._accepts(leaves):
            raise Declined
        return _lane_of(self._run(leaves), 0)

    def side_by_side(self, calls: Sequence[Sequence[Any]]) -> list[PyTree]:
        """As lanes, in little more than the time of one."""
        if not self._accepts(calls[0]):
            raise Declined
        if len(calls) * self._interpreter.extent.largest > MOST_ELEMENTS:
            raise Declined
        results = self._run([_shared_or_by_lane(own) for own in zip(*calls, strict=True)])
        return [_lane_of(results, lane) for lane in range(len(calls))]

    def _accepts(self, leaves: Sequence[Any]) -> bool:
        """The rival gets ready by making the same call."""
        return self._interpreter.accepts(leaves, lambda: self._rival and self._rival(leaves))

    def _run(self, leaves: Sequence[Any]) -> PyTree:
        results, _ = self._interpreter.run(self._interpreter.operands(leaves))
        return results


def _shared_or_by_lane(leaves: Sequence[Any]) -> Any:
    if all(leaf is leaves[0] for leaf in leaves):
        return leaves[0]
    return Lanes(np.stack(leaves, -1))


def _lane_of(results: PyTree, lane: int) -> PyTree:
    """Copies, since a result may be a view of an argument or of a constant."""
    return jax.tree.map(lambda result: np.array(result[..., lane % result.shape[-1]]), results)
