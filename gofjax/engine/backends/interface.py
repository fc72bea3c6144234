"""What a back end offers: one call of a function, a batch of replicates, and what each costs.

Back ends are tried in the order that `choice.backends` gives. One that finds that it cannot do the
work, or that the next would be quicker, raises `Declined`. The last never does.
"""

import abc
import dataclasses
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gofjax.engine.backends.device_rows import DeviceRows
from gofjax.engine.backends.job import Reduction, Replicate
from gofjax.engine.backends.staging import Staged
from gofjax.engine.backends.workload import Workload
from gofjax.engine.base.records import PyTree

Indices = np.ndarray | range


class Declined(Exception):
    """The next back end should do this work."""


@dataclasses.dataclass(frozen=True)
class Extent:
    """For one lane, with each `while` taken once: the elements in all, and in the largest value.

    Matrix products and sorts do more work than their results show, which is counted apart.
    """

    equations: int
    elements: int
    largest: int
    multiplications: int = 0
    comparisons: int = 0


class Cost(NamedTuple):
    """Seconds to get a program ready, and to run one lane of it, as counted and not timed."""

    to_prepare: float
    to_run: float


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How to share out a run: about so many `spans` of replicates, among so many `threads`.

    A span is a multiple of `grain` replicates, and at most `longest`.
    """

    threads: int
    spans: int
    grain: int
    longest: int


class Executable(abc.ABC):
    """A function, ready for arguments of one signature. Its results are NumPy arrays."""

    @abc.abstractmethod
    def __call__(self, leaves: Sequence[Any]) -> PyTree:
        """The results for the leaves of some arguments."""

    def side_by_side(self, calls: Sequence[Sequence[Any]]) -> list[PyTree]:
        """The results of several calls, if they are quicker together than one at a time."""
        raise Declined


class Batch(abc.ABC):
    """A workload, ready to run any of its replicates from any thread."""

    @property
    def accepted(self) -> bool:
        """Whether it expects to run the quick pass, and not to decline it."""
        return True

    def prepare(self, careful: bool) -> None:  # noqa: B027
        """Do now whatever the first run of that pass would have to wait for."""

    @abc.abstractmethod
    def schedule(self, checkpointed: bool) -> Schedule:
        """A checkpoint is written between spans, which should then be short."""

    @abc.abstractmethod
    def run(
        self, indices: Indices, careful: bool, share: float, abandoned: threading.Event | None
    ) -> Replicate:
        """One pass over these replicates, which come from this `share` of the whole run.

        The arrays may be read-only. It may stop early once the flag `abandoned` is set.
        """

    def count(
        self, span: range, reduction: Reduction, share: float, abandoned: threading.Event | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The quick pass's counts, and the places in the span of its failures."""
        results, success = self.run(span, False, share, abandoned)
        return np.asarray(reduction(results, success)), np.flatnonzero(~success)

    def keep(
        self, span: range, rows: DeviceRows, share: float, abandoned: threading.Event | None
    ) -> np.ndarray:
        """Write the quick pass's results into `rows`, and give its successes."""
        results, success = self.run(span, False, share, abandoned)
        rows.write_ranges(results, span.start, np.array([len(span)]))
        return np.asarray(success)


class Backend(abc.ABC):
    """A way to run traced functions."""

    @abc.abstractmethod
    def cost(self, extent: Extent, batched: bool) -> Cost:
        """Of a program of this size on its device, for one call or as a lane of a batch."""

    @abc.abstractmethod
    def executable(self, staged: Staged) -> Executable:
        """It is kept for later calls, and should put off its work until the first."""

    @abc.abstractmethod
    def batch(self, workload: Workload) -> Batch:
        """It is made for each run, and only when the back ends before it have declined."""
