"""How many toys an interval or a region gets. The limits are the project's own, for seconds."""

from collections.abc import Callable

from gofjax.batch.budget import affordable
from gofjax.engine.backends.job import Job
from gofjax.fitting.core.result import Fit

# Each end gets as many toys as this much work allows, in units of `step_work`, up to the most. A
# ratio whose mean is too high by `_GROSS_EXCESS` would cover 93% for 95%, and gets more work.
MOST_TOYS = 3999
_FEWEST_TOYS = 400
_STEPS = (799, 1599)
_TOY_WORK = 4e8
_TOY_WORK_IF_GROSS = 8e9
_GROSS_EXCESS = 1 / 6
# Past one interval, a round of the search has this share of a call's work, since more may follow.
_SHARE_OF_A_ROUND = 0.4
# Where the fewest toys at each end are too many and the ratio's law is smooth, so many ends get so
# many each. Their mean gives Bartlett's factor to 5%, where the fewest give a quantile to 9%.
POOLED_ENDS = 4
POOLED_TOYS = 200
# More ends than this, as of a band, get the fewest toys, which find only a gross error.
_MOST_ENDS_REFINED = 20
# A batch with up to this many intervals in all is taken one fit at a time, with any toys.
MOST_INTERVALS_SINGLY = 50
# Up to this excess, a first-order factor for continuous data is as near the truth as the toys are.
# On gamma, Weibull and censored samples it was within 6%, which moves a p-value of 0.05 by 0.006.
EXCESS_LEFT_TO_FORMULA = 0.1


def step_work(rows: int, parameters: int) -> float:
    """Of one Newton step: its products, and what any step costs besides, as timed on a CPU."""
    return rows * parameters**2 + 5e3


def toy_count(fit: Fit, ends: int, excess: float, job: Callable[[], Job]) -> int:
    """For each of so many ends with this rough `excess`, or 0 if the fewest would take too long.

    `job` gives the toys of any one of them.
    """
    work = 2 * ends * step_work(fit.problem.units, fit.space.size)
    allowed = _TOY_WORK_IF_GROSS if excess > _GROSS_EXCESS else _TOY_WORK
    if work * _FEWEST_TOYS > allowed:
        return 0
    if ends > _MOST_ENDS_REFINED:
        return _FEWEST_TOYS
    paid_for = affordable(job(), 1 if ends <= 2 else _SHARE_OF_A_ROUND / ends)
    # In steps, so that two ways of writing one quantity get the same toys.
    most = max(count for count in (0, *_STEPS, MOST_TOYS) if count <= paid_for)
    return max(min(most, int(_TOY_WORK / work)), _FEWEST_TOYS)


def are_too_many(ends: int, job: Job) -> bool:
    """Whether the work would not pay for the fewest of these toys at each of so many ends."""
    return ends >= POOLED_ENDS and affordable(job) < ends * _FEWEST_TOYS
