"""The one policy for table or toys.

An analysis says what objection there is to its table, if any, and the choice is made here.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from gofjax.batch.plan import Plan
from gofjax.inference.calibration.laws import Law
from gofjax.inference.calibration.result import Calibration
from gofjax.model.capabilities.drawing import UNCHECKED

METHODS = ("auto", "asymptotic", "simulate")
SIDES = {"two-sided": 0, "greater": 1, "less": -1}
# The objection to any table under a transform.
HIDDEN = "the values cannot be inspected under jit or vmap"


@dataclasses.dataclass(frozen=True)
class Request:
    """How the user asked for a p-value to be found.

    With no `n_resamples` it gets as many toys as it needs, within its `share` of a call's work.
    """

    method: str
    n_resamples: int | None
    plan: Plan
    share: float = 1.0


class Route(NamedTuple):
    """How a p-value is to be found, and the reason to show."""

    simulate: bool
    why: str
    # An objection to the table that is used all the same, which the user should be warned of.
    doubt: str | None = None


def choose_route(
    method: str, objection: str | None, can_simulate: bool = True, valid: str = "which holds here"
) -> Route:
    """The table, unless there is an `objection` to it or `method` says otherwise.

    `valid` is the reason to show for a table that nothing objects to.
    """
    if method == "simulate":
        return Route(simulate=True, why="as requested")
    if not objection:
        return Route(simulate=False, why=valid)
    if method == "auto" and can_simulate:
        return Route(simulate=True, why=f"since {objection}")
    why = "unchecked, since the model cannot be simulated" if method == "auto" else "as requested"
    doubt = None if objection in (HIDDEN, UNCHECKED) else objection
    return Route(simulate=False, why=why, doubt=doubt)


def calibrate(
    method: str,
    objection: str | None,
    table: Callable[[str], Calibration],
    simulation: Callable[[str], Calibration],
    can_simulate: bool = True,
) -> tuple[Calibration, tuple[str, ...]]:
    """The p-value by the chosen route, and any caution. Each route is given the reason for it."""
    route = choose_route(method, objection, can_simulate)
    if route.simulate:
        return simulation(route.why), ()
    if route.doubt is None:
        return table(route.why), ()
    remedy = 'method="auto" would simulate.' if can_simulate else "Toys need a sampler."
    return table(route.why), (f"The table may not hold, since {route.doubt}. {remedy}",)


class Judgement(NamedTuple):
    """Any objection to the plain table of a likelihood ratio, and a law that answers it."""

    objection: str | None
    remedy: Law | None = None

    def for_method(self, method: str, plain: Law) -> tuple[Law, str | None]:
        """The law to look the ratio up in, and any objection that is left.

        Only "auto" takes a remedy, since "asymptotic" asks for the plain table.
        """
        if method == "auto" and self.remedy is not None:
            return self.remedy, None
        return plain, self.objection
