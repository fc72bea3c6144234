"""How many replicates a default may draw. The limits are the project's own.

The work is counted from the program and never timed, so a key gives one answer on any machine.
"""

import numpy as np

from gofjax.engine.backends.job import Job
from gofjax.engine.backends.workload import Workload
from gofjax.engine.choice import counted_work

# The numbers that all of a call's replicates may compute, with each loop taken once. On two cores
# that takes about a second, and is over before a compiler would be ready.
WORK = 1e9
# Stands in for the count where a program has an operation whose work is not known.
_OPERATIONS_FOR_EACH_NUMBER = 300
# Replicates that straggle take about so many times the usual passes of their loops.
_MORE_PASSES = 4


def affordable(job: Job, share: float = 1.0) -> int:
    """How many of the job's replicates this share of the work pays for."""
    staged = Workload(job, np.zeros(2, np.uint32), 1, None).staged(careful=False)
    each = counted_work(staged) or _OPERATIONS_FOR_EACH_NUMBER * job.size
    if job.straggles:
        each *= _MORE_PASSES
    return int(share * WORK / max(each, 1))
