"""How much data a test needs."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gofjax.fitting.core.result import Fit
from gofjax.inference.planning.experiments import (
    Experiment,
    design,
    why_not_simulated,
)
from gofjax.inference.planning.noncentral import has_expected_data, is_exact
from gofjax.inference.planning.power import power
from gofjax.inference.testing.parameters.tests import PARAMETER_TESTS
from gofjax.inputs.arrays import require_level
from gofjax.model.capabilities.drawing import (
    Drawing,
)

# Where the search for a size begins, and where it gives up.
_FIRST_SIZE = 32
_LARGEST_SAMPLE = 10_000_000
# Below this size the noncentral law can miss a power of 80% by 2%, and for a variance by far more.
_LARGE_SAMPLE = 500
# About the Monte Carlo error of a size that is found with the default number of toys.
_SIMULATED_PRECISION = 0.02


def sample_size(
    model: Experiment,
    null: Mapping[str, Any],
    truth: Mapping[str, Any],
    wanted: float = 0.8,
    *,
    test: Any = "lr",
    method: str = "auto",
    **options: Any,
) -> int:
    """The least size at which `test` has the `wanted` power.

    Parameters
    ----------
    model, null, truth, **options
        As for `gj.power`, with one true value for each parameter.
    wanted
        The power.
    test
        One of the tests that `gj.power` takes.
    method
        `"auto"` is asymptotic where that is exact or the size is large, and otherwise simulates. A
        simulated search stops once the size is known to its Monte Carlo error.

    Returns
    -------
    int
        A number of observations; for a fit, of rows like its own.

    Examples
    --------
    >>> gj.sample_size("normal", {"loc": 0}, {"loc": 0.5, "scale": 1})
    34
    """
    require_level(wanted, "wanted")
    alpha = options.get("alpha", 0.05)

    def search(method: str, first: int) -> int:
        def reached(size: int) -> float:
            at_size: dict[str, Any] = {"tests": {"": test}, "sizes": size, "method": method}
            return power(model, null, truth, **at_size, **options)["power"].item()

        precision = 0 if method == "asymptotic" else _SIMULATED_PRECISION
        return _least_size(reached, wanted, alpha, len(truth), first, precision)

    if method != "auto":
        return search(method, _FIRST_SIZE)
    if why_not_simulated(model):
        return search("asymptotic", _FIRST_SIZE)
    size = None if isinstance(model, Fit) else _FIRST_SIZE
    problem = design(model, truth, size, options.get("bounds"), options.get("fixed"))
    held = problem.space.under(null)
    has_law = isinstance(model, Fit) or has_expected_data(problem, held)
    if not (has_law and str(test).split()[0] in PARAMETER_TESTS):
        return search("simulate", _FIRST_SIZE)
    size = search("asymptotic", _FIRST_SIZE)
    trusted = size >= _LARGE_SAMPLE or is_exact(problem, held) or not problem.offers(Drawing)
    if trusted:
        return size
    return search("simulate", size)


def _least_size(
    power_at: Callable[[int], float],
    wanted: float,
    alpha: float,
    short: int,
    size: int,
    precision: float,
) -> int:
    """By a search from `size`. `short` is known to be too few, and `precision` is relative."""
    from scipy.special import ndtri

    floor = ndtri(alpha)
    enough = np.inf
    while enough - short > max(1, precision * short):
        if size > _LARGEST_SAMPLE:
            raise ValueError(
                f"No sample up to {_LARGEST_SAMPLE:,} has that power: the test may be "
                "inconsistent here, or one-sided and facing away from the truth."
            )
        reached = power_at(size)
        short, enough = (short, size) if reached >= wanted else (size, enough)
        # On the probit scale, power grows with the root of the size.
        ratio = (ndtri(wanted) - floor) / max(ndtri(min(reached, 1 - 1e-9)) - floor, 1e-3)
        guess = np.ceil(size * min(ratio**2, 100))
        size = int(np.clip(guess, short + 1, max(enough - 1, short + 1)))
    return int(enough)
