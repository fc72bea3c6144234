"""A root in few evaluations of a costly function. scipy's takes 0.3 s to import."""

import math
from collections.abc import Callable

# Enough for bisection alone to reach the last digits.
_MOST_STEPS = 100
# After so many steps every other one is a bisection, which bounds their number.
_SECANT_STEPS = 8


def root_between(
    function: Callable[[float], float],
    ends: tuple[float, float],
    values: tuple[float, float],
    tolerance: float = 1e-10,
) -> float:
    """Where `function`, which has these `values` at the `ends`, changes sign.

    It is the method of false position, with Anderson and Björck's (1973) weights.
    """
    kept, last = ends
    at_kept, at_last = values
    close = tolerance * abs(last - kept)
    for step in range(_MOST_STEPS):
        if at_last == 0 or at_kept == 0 or abs(last - kept) <= close:
            break
        share = at_last / (at_last - at_kept)
        # Halving is the sure way past an infinite value, or a jump.
        smooth = 0 < share < 1 and math.isfinite(at_kept) and (step < _SECANT_STEPS or step % 2)
        new = last + (share if smooth else 0.5) * (kept - last)
        if smooth and abs(new - last) <= close and abs(at_last) < tolerance**0.5:
            return new
        at_new = function(new)
        if (at_new > 0) != (at_last > 0):
            kept = last
            at_kept = at_last
        else:
            weight = 1 - at_new / at_last
            at_kept *= weight if weight > 0 else 0.5
        last = new
        at_last = at_new
    return kept if at_kept == 0 else last
