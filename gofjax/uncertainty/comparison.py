"""Routes to uncertainty, side by side."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np

from gofjax.batch.plan import RunOptions, for_step
from gofjax.core.formatting import percent
from gofjax.core.inputs import join, require_choice
from gofjax.core.records import Array, PyTree
from gofjax.core.shell import require_direct
from gofjax.core.tabular import Tabular, columns_of
from gofjax.estimation.result import Fit
from gofjax.uncertainty.bootstrap import bootstrap
from gofjax.uncertainty.critical import threshold
from gofjax.uncertainty.intervals import flat_intervals
from gofjax.uncertainty.posterior import posterior
from gofjax.uncertainty.propagation import propagate

_FROM_BOOTSTRAP = ("percentile", "basic", "bca", "studentized")
# Routes disagree if an end moves by this share of the interval's width, or the width by this
# factor.
_SHIFT = 0.07
_WIDER = 1.3


def compare_intervals(
    fit: Fit,
    level: float = 0.95,
    *,
    methods: Sequence[str] = ("wald", "profile", "percentile", "bca", "gaussian"),
    n_resamples: int = 9999,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> Tabular:
    """Each free parameter's interval by each method; "gaussian" and "nuts" are posteriors."""
    require_direct("A comparison")
    for method in methods:
        require_choice("methods", method, ("wald", "profile", *_FROM_BOOTSTRAP, "gaussian", "nuts"))
    wanted = any(method in _FROM_BOOTSTRAP for method in methods)
    resampled = bootstrap(fit, n_resamples, key=key, **run) if wanted else None
    ends, notes = {}, resampled.concerns() if resampled else []
    for method in methods:
        if method in ("wald", "profile"):
            ends[method], said = flat_intervals(fit, level, method, for_step(run, method))
        elif resampled and method in _FROM_BOOTSTRAP:
            found, _, said = resampled.flat_intervals(level, method)
            ends[method] = found[fit.space.free]
        else:
            draws = posterior(fit, n_resamples, method=method, key=key, **for_step(run, method))
            ends[method] = draws.flat_intervals(level, "percentile")[0][fit.space.free]
            said = draws.concerns()
        notes += said
    rows = [
        {"parameter": name, "method": method, "estimate": fit.theta[i]} | _named(both[i])
        for i, name in enumerate(fit.names)
        for method, both in ends.items()
    ]
    facts = {"replicates": f"{resampled.method}, {n_resamples:,}"} if resampled else {}
    return Tabular(f"{percent(level)} intervals", columns_of(rows), facts, tuple(notes))


def compare_propagation(
    fit: Fit,
    g: Callable[[PyTree], PyTree],
    level: float = 0.95,
    *,
    n_resamples: int = 9999,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> Tabular:
    """`g(params)` by linearisation, posterior draws and the bootstrap, and where they disagree."""
    require_direct("A comparison")
    # The bootstrap goes first, since any checkpoint is its own, with the posterior's inside.
    route = functools.partial(propagate, fit, g, n_resamples=n_resamples, key=key)
    resampled = route(method="bootstrap", **run)
    results = {m: route(method=m, **for_step(run, m)) for m in ("delta", "posterior")}
    results["bootstrap"] = resampled
    ends = {m: result.flat_intervals(level, "percentile")[0] for m, result in results.items()}
    names = np.array(results["delta"].names)
    rows = [
        {"quantity": name, "method": m, "value": r.centre[i], "stderr": r.flat_stderr[i]}
        | _named(ends[m][i])
        for i, name in enumerate(names)
        for m, r in results.items()
    ]
    width = {method: np.diff(both)[:, 0] for method, both in ends.items()}
    # The posterior is Gaussian in the parameters, so only curvature in g parts it from the delta.
    reach = np.array([-1, 1]) * threshold(level, 1, None) ** 0.5
    normal = results["delta"].centre[:, None] + np.outer(results["delta"].flat_stderr, reach)
    findings = {
        "Linearisation fails for {}: trust the posterior or the bootstrap.": (
            np.abs(normal - ends["posterior"]).max(1) > _SHIFT * width["posterior"]
        ),
        "For {} the bootstrap is much wider than the posterior: the stated errors may "
        "be too small.": (width["bootstrap"] > _WIDER * width["posterior"]),
        "For {} the bootstrap is much narrower than the posterior: the stated errors may "
        "be too large.": (_WIDER * width["bootstrap"] < width["posterior"]),
    }
    notes = tuple(text.format(join(names[hit])) for text, hit in findings.items() if hit.any())
    return Tabular(f"Three routes to a {percent(level)} interval", columns_of(rows), {}, notes)


def _named(ends: Array) -> dict[str, Array]:
    return {"low": ends[0], "high": ends[1]}
