"""A regression's responses as the user gives them, checked against the family."""

from typing import Any

import numpy as np

from gofjax.distributions.base.family import Family
from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array
from gofjax.engine.base.shell import check, holds
from gofjax.inputs.arrays import join, refuse_rows
from gofjax.regressions.families.outcomes import Outcome
from gofjax.regressions.families.traits import traits_of

_AT_AN_END = (
    "No such value can occur. If it stands for one beyond a limit of detection, give that limit as "
    "the response, with lower=; otherwise choose another family."
)
# A share stands for a whole count if it was typed to this accuracy.
_TYPED = 1e-6


def as_numbers(name: str, column: Any, family: Family) -> tuple[np.ndarray, str | None]:
    """A table's column with NaN where it is missing; and if it holds labels, the one that is 1.

    As in R, that is the later of two categories, or the later in the alphabet.
    """
    if column.dtype.kind != "O":
        return column.to_numpy(float), None
    if not family.has_trials:
        raise ValueError(
            f'The response {name} holds labels, which only the "binomial" family can take.'
        )
    seen = list(column.astype("category").cat.remove_unused_categories().cat.categories)
    if len(seen) != 2:
        raise ValueError(
            f"A binomial response has two labels, and {name} has {len(seen)}: "
            f"{join(map(repr, seen))}. Say which is the event, as in I({name} == {seen[-1]!r})."
            if seen
            else f"The response {name} is missing in every row."
        )
    return np.where(column.isna(), np.nan, column == seen[1]), str(seen[1])


def as_successes(y: Array, trials: Array | None) -> Array:
    """Shares of the trials are turned into counts, where they cannot be counts themselves."""
    if trials is None or not holds(y % 1 != 0) or holds(y > 1):
        return y
    counts = xp.round(y * trials)
    if holds((abs(y * trials - counts) < _TYPED * trials).all()):
        return counts
    return y


@check
def require_allowed(
    outcome: Outcome, y: Array, trials: Array | None, quasi: bool, place: Any
) -> None:
    """`place` turns a flag for each of these rows into one for each of the user's."""
    family = outcome.family
    name = outcome.family.name
    unknown: Any = dict.fromkeys(family.limits, np.float64("nan"))
    low, high = family.support(
        unknown | dict.fromkeys(family.known, 1.0 if trials is None else trials)
    )
    remedy = "Choose another family, or correct those rows."
    if family.has_trials:
        remedy = (
            "Give 0 and 1, or two labels; or counts of successes with trials=. For shares with no "
            'trials behind them, use the "beta" family.'
        )
    outside = np.isfinite(y) & ((y < low) | (y > high))
    if trials is not None:
        what = "is more than its trials, or negative,"
    else:
        what = "is outside the support"
    refuse_rows(place(outside), f"The {name} response {what}", remedy)
    if traits_of(family).open_support:
        edge = place(np.isfinite(y) & ((y == low) | (y == high)))
        refuse_rows(edge, f"The {name} response is at an end of its support", _AT_AN_END)
    if family.discrete and not quasi:
        if not family.has_trials:
            remedy = 'For rates, give the counts and exposure=; or use "quasipoisson".'
        refuse_rows(place(y != np.floor(y)), f"The {name} response is not a whole number", remedy)
