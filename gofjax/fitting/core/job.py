"""The base of every job whose replicates are fits."""

import jax
import numpy as np

from gofjax.engine.backends.job import Job
from gofjax.engine.base.records import nodes_in
from gofjax.model.capabilities.curvature import is_low_rank, working_size
from gofjax.model.problem import Problem


class FitJob(Job):
    """It is sized by the problems that it holds."""

    @property
    def size(self) -> int:
        return working_size(nodes_in(self, Problem)[0])

    @property
    def straggles(self) -> bool:
        return any(map(is_low_rank, nodes_in(self, Problem)[:1]))

    @property
    def shared(self) -> int:
        if self.straggles:
            return 0
        return max(map(np.size, jax.tree.leaves(nodes_in(self, Problem))), default=0)

    @property
    def parameters(self) -> int:
        return max((problem.space.size for problem in nodes_in(self, Problem)), default=0)
