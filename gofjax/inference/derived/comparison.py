"""Routes to uncertainty, side by side."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import numpy as np

from gofjax.batch.plan import RunOptions, for_step
from gofjax.engine.base.records import Array, PyTree, replace
from gofjax.engine.base.shell import require_direct
from gofjax.fitting.core.result import Fit
from gofjax.inference.bayes.posterior import posterior
from gofjax.inference.bootstrap.bootstrap import bootstrap
from gofjax.inference.derived.propagation import propagate
from gofjax.inference.intervals.parameters import METHODS, intervals_of
from gofjax.inference.profile.critical import threshold
from gofjax.inputs.arrays import join, require_choice
from gofjax.results.formatting import percent
from gofjax.results.tabular import Tabular, columns_of

_FROM_BOOTSTRAP = ("bootstrap", "percentile", "basic", "bca", "studentized")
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
    """Each free parameter's interval by each method.

    "auto" is the default of `gj.conf_int` and "bootstrap" that of `gj.bootstrap`, each listed as
    what it chose. "gaussian" and "nuts" are posteriors.
    """
    require_direct("A comparison")
    for method in methods:
        require_choice("methods", method, (*METHODS, *_FROM_BOOTSTRAP, "gaussian", "nuts"))
    wanted = any(method in _FROM_BOOTSTRAP for method in methods)
    resampled = bootstrap(fit, n_resamples, key=key, **run) if wanted else None
    results = {}
    for method in methods:
        if method in METHODS:
            results[method] = intervals_of(fit, level, method, None, for_step(run, method))
        elif resampled and method in _FROM_BOOTSTRAP:
            results[method] = resampled.intervals(level, method.replace("bootstrap", "auto"))
        else:
            draws = posterior(fit, n_resamples, method=method, key=key, **for_step(run, method))
            results[method] = replace(
                draws.intervals(level), notes=(*draws.concerns(), *draws.misfit)
            )

    def label(method: str, i: int) -> str:
        chosen = np.resize(results[method].methods, fit.space.layout.size)[i].lower()
        return {"auto": chosen, "bootstrap": f"bootstrap, {chosen}"}.get(method, method)

    rows = [
        {"parameter": name, "method": label(method, i), "estimate": found.centre[i]}
        | _named(found.ends[i])
        for i, name in zip(fit.space.free, fit.names, strict=True)
        for method, found in results.items()
    ]
    notes = resampled.concerns() if resampled else []
    notes = list(dict.fromkeys(notes + [note for r in results.values() for note in r.notes]))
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
    ends = {m: result.intervals(level).ends for m, result in results.items()}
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
