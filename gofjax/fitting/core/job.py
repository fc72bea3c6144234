"""The base of every job whose replicates are fits."""

import jax
import numpy as np

from gofjax.engine.backends.job import Job
from gofjax.engine.base.records import nodes_in
from gofjax.model.capabilities.curvature import working_size
from gofjax.model.problem import Problem


class FitJob(Job):
    """It is sized by the problems that it holds."""

    @property
    def size(self) -> int:
        return working_size(nodes_in(self, Problem)[0])

    @property
    def shared(self) -> int:
        return max(map(np.size, jax.tree.leaves(nodes_in(self, Problem))), default=0)

    @property
    def parameters(self) -> int:
        return max((problem.space.size for problem in nodes_in(self, Problem)), default=0)
