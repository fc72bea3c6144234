"""How likely a test is to detect a departure."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from gofjax.batch.plan import Plan, RunOptions
from gofjax.engine.base.records import PyTree, record
from gofjax.engine.base.shell import require_direct
from gofjax.engine.base.warning import warn
from gofjax.fitting.core.misfit import misfit
from gofjax.fitting.core.result import Fit
from gofjax.inference.planning.experiments import (
    Experiment,
    require_simulated,
    why_not_simulated,
)
from gofjax.inference.planning.rejections import Rejections
from gofjax.inputs.arrays import as_count, as_floats, join, require_choice, require_level
from gofjax.results.tabular import Column, Tabular, columns_of

# Powers within this are equal. One that stays below the second as the size grows has stalled.
_EQUAL = 1e-12
_HIGH_POWER = 0.9


@record
class Power(Tabular):
    """A row for each size, true value and test. `best` marks the most powerful test there."""

    _: dataclasses.KW_ONLY
    alpha: float


def power(
    model: Experiment,
    null: Mapping[str, Any],
    truth: Mapping[str, Any],
    *,
    tests: Mapping[str, Any] | Sequence[str] = ("lr",),
    sizes: Sequence[int] | int | None = None,
    alpha: float = 0.05,
    method: str = "auto",
    bounds: PyTree = None,
    fixed: PyTree = None,
    n_resamples: int | None = None,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> Power:
    """The chance of rejecting `null` at each true value and sample size.

    Parameters
    ----------
    model
        A family, a likelihood, or a function from a size to a likelihood. Or a pilot fit, whose
        design is used again, with its scatter, its dispersion and any robust errors.
    null
        The values to test.
    truth
        One value or a list for each free parameter; the lists are crossed. Where it is silent, a
        fit's estimates stand in.
    tests
        Each is "lr", "score" or "wald", perhaps followed by "greater" or "less"; a statistic that
        `gj.gof` takes; or a JAX function of the data that is large under the alternative.
    sizes
        Numbers of observations. A fit's rows are repeated, in clusters of the same size.
    alpha
        The size of the tests.
    method
        `"simulate"` finds each critical value from toys too, so that the size is `alpha`. `"table"`
        simulates the test with its asymptotic critical value, and so shows its true size.
        `"asymptotic"` uses the noncentral χ² or F. `"auto"` simulates, unless the model cannot draw
        data like the fit's, as for a quasi family or robust errors.
    bounds, fixed
        As for `gj.fit`.
    n_resamples, key, **run
        The number of toys at each point, their seed, and where they run. By default it is 9,999,
        or as few as 799 where that many would be slow.

    Returns
    -------
    Power

    Examples
    --------
    >>> truth = {"loc": 1, "scale": 1}
    >>> found = gj.power("normal", {"loc": 0}, truth, sizes=10, method="asymptotic")
    >>> found["power"].round(3)
    array([0.803])
    """
    require_direct("Power")
    require_level(alpha, "alpha")
    require_choice("method", method, ("auto", *_METHODS))
    if method == "auto":
        method = "asymptotic" if why_not_simulated(model) else "simulate"
    if method != "asymptotic":
        require_simulated(model)
    if isinstance(tests, str):
        tests = [tests]
    tests = dict(tests) if isinstance(tests, Mapping) else {t: t for t in tests}
    points, plan = true_points(truth, key, run)
    each_size: list[Any] = [None] if sizes is None else np.atleast_1d(sizes).tolist()
    rejections = Rejections(model, null, list(tests.values()), alpha, bounds, fixed)
    runs_each = 2 if method == "simulate" else 1
    runs = runs_each * len(points) * len(each_size)
    plan = dataclasses.replace(plan, alike=runs_each * len(points))
    count = None if n_resamples is None else as_count("n_resamples", n_resamples, 100)
    if count is None and method != "asymptotic":
        count = rejections.toy_count(points[0], max(each_size), runs)
    rows: list[dict[str, Any]] = []
    for size in each_size:
        for point in points:
            if count is None or method == "asymptotic":
                found = rejections.by_laws(point, size)
            else:
                plans = [plan.part(2 * len(rows) + i) for i in range(runs_each)]
                found = rejections.by_toys(point, size, count, plans)
            observations = size or int(rejections.posed(point, None)[0].rows)
            most = max(value for value, _ in found)
            for label, (value, error) in zip(tests, found, strict=True):
                best = value >= most - 2 * np.nan_to_num(error) - _EQUAL
                figures = {"test": label, "power": value, "power_error": error, "best": best}
                rows.append({"size": observations} | point | figures)
    columns = columns_of(rows)
    facts = {"null": join(f"{k} = {v}" for k, v in null.items()), "α": f"{alpha:g}"}
    facts["method"] = _METHODS[method].format(count)
    doubts = misfit(model) if isinstance(model, Fit) else ()
    for doubt in doubts:
        warn(doubt)
    return Power("Power", columns, facts, (*_findings(columns, null, alpha), *doubts), alpha=alpha)


def true_points(
    truth: Mapping[str, Any], key: Any, run: RunOptions
) -> tuple[list[dict[str, Any]], Plan]:
    """Each combination of the true values, and the plan for their toys."""
    axes = {
        name: np.atleast_1d(as_floats(f"truth[{name!r}]", values)) for name, values in truth.items()
    }
    points = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return points, Plan.of(key, run, list(axes.values()))


_METHODS = {
    "simulate": "{:,} toys at each point, with critical values from as many under the null",
    "table": "{:,} toys at each point, with asymptotic critical values",
    "asymptotic": "noncentral χ² or F, from expected data",
}


def _findings(columns: dict[str, Column], null: Mapping[str, Any], alpha: float) -> tuple[str, ...]:
    slack = 3 * np.nan_to_num(columns["power_error"]) + 1e-9
    sizes = columns["size"]
    notes = []
    known = {
        k: columns.get(v) if isinstance(v, str) else v for k, v in null.items() if k in columns
    }
    departs = np.any([columns[k] != v for k, v in known.items()] or [[True] * len(sizes)], axis=0)
    for label in dict.fromkeys(columns["test"]):
        own = columns["test"] == label
        if np.any(own & departs & (columns["power"] < alpha - slack)):
            notes.append(f"{label} is biased: at some alternatives it rejects less often than α.")
        if np.any(own & ~departs & (np.abs(columns["power"] - alpha) > slack)):
            notes.append(f"{label} does not have size α.")
        first, last = (own & departs & (sizes == size) for size in (sizes.min(), sizes.max()))
        before = columns["power"][first]
        after = columns["power"][last]
        stalls = (after < before + np.hypot(slack[first], slack[last])) & (after < _HIGH_POWER)
        if sizes.max() >= 2 * sizes.min() and stalls.any():
            notes.append(
                f"{label} may be inconsistent: at some alternatives its power does not "
                "grow with size."
            )
    return tuple(notes)
