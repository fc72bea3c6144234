"""One pass over some replicates with NumPy, if the whole run would be over before XLA compiled."""

import functools
import threading
from typing import Any

import jax
import numpy as np

from gofjax.batch.kernel import Job, Outcome, run_lane
from gofjax.batch.resources import keep_freed_memory
from gofjax.core.compilation import of_leaves
from gofjax.core.engine import settings
from gofjax.core.interpretation import Interpretation
from gofjax.core.program_cache import recall, remember, signature
from gofjax.core.records import Array
from gofjax.host.meter import SECONDS_PER_ELEMENT, SECONDS_PER_STEP
from gofjax.host.operation import spread

# The elements in a chunk's largest value: what stays in the cache, and the most to allow.
_CACHED, _MOST = 2**17, 2**21
_MOST_LANES = 8192
# Chunks grow past the cache until the cost of making each call is down to this share of its work.
_OVERHEAD = 0.2
# A run that looked quick on trial stays here unless it turns out this many times slower.
_PATIENCE = 3
_TRIAL_SHARE = 4


class HostPass:
    """The quick or the careful pass of a run of `count` replicates, `lanes` at a time."""

    def __init__(
        self, job: Job, words: Array, count: int, batch: int | None, careful: bool
    ) -> None:
        args = (job, words, np.int32(0))
        leaves = jax.tree.leaves(args)
        identity, flat = (run_lane, careful), of_leaves(run_lane, {"careful": careful})
        self.interpretation = remember(
            _key(job, words, careful),
            lambda: Interpretation(identity, flat, args, batched=True),
        )
        self.in_use = self.interpretation.begin(leaves)
        if not self.in_use:
            return
        self._shared, self._patience = self.interpretation.operands(leaves[:-1]), 1
        largest = max(self.interpretation.extent.largest, 1)
        few, many = (batch or min(max(n // largest, 1), _MOST_LANES) for n in (_CACHED, _MOST))
        # A careful pass ends with a few lanes in a long loop, however many it began with.
        self.lanes = int(many if careful else few)
        if not careful and count > self.lanes:
            self._try_out(count, int(many))

    def __call__(
        self, indices: np.ndarray, share: float, abandoned: threading.Event | None
    ) -> Outcome | None:
        """None if XLA should do it. `share` is how much of the pass these replicates are.

        Each span is judged by itself, so that it does not matter which thread gets there first.
        """
        chunks, parts = np.array_split(indices, -(-len(indices) // self.lanes)), []
        scale = len(chunks) / share / self._patience
        for chunk in chunks:
            ran = self.interpretation([*self._shared, chunk], scale, scale, abandoned)
            if ran is None:
                return None
            parts.append(jax.tree.map(functools.partial(_by_row, len(chunk)), ran[0]))
        return jax.tree.map(lambda *rows: np.concatenate(rows), *parts)

    def _try_out(self, count: int, most_lanes: int) -> None:
        """A few replicates show whether the run is better compiled, and how to cut it up."""
        some = np.arange(-(-self.lanes // _TRIAL_SHARE), dtype=np.int32)
        calls, scale = -(-count // most_lanes), count / len(some)
        if (ran := self.interpretation([*self._shared, some], calls, scale)) is None:
            self.in_use = False
            return
        each = SECONDS_PER_ELEMENT * max(ran[1].elements, 1) / len(some)
        enough = SECONDS_PER_STEP * ran[1].steps / (_OVERHEAD * each)
        keep_freed_memory()
        self.lanes, self._patience = int(np.clip(enough, self.lanes, most_lanes)), _PATIENCE


def is_outgrown(job: Job, words: Array, careful: bool) -> bool:
    """Whether such a pass has been run before, and has given way to XLA."""
    known = recall(_key(job, words, careful))
    return known is not None and known.outgrown


def _key(job: Job, words: Array, careful: bool) -> Any:
    leaves, structure = jax.tree.flatten((job, words))
    return run_lane, careful, structure, signature(leaves), settings()


def _by_row(lanes: int, result: np.ndarray) -> np.ndarray:
    return np.moveaxis(spread(result, (*result.shape[:-1], lanes)), -1, 0)
