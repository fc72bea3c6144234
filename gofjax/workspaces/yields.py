"""The expected counts of each sample, before and after the fit."""

import dataclasses
from itertools import compress
from typing import Any

import numpy as np

from gofjax.engine.base.records import Array, record, static
from gofjax.engine.base.shell import require_direct
from gofjax.engine.compilation import compiled
from gofjax.fitting.core.requirements import require_usable
from gofjax.fitting.core.result import Fit
from gofjax.model.capabilities.composition import Composed
from gofjax.model.capabilities.curvature import auxiliary_information
from gofjax.model.problem import Problem
from gofjax.numerics.jacobians import jacobian
from gofjax.results.tabular import Tabular, columns_of


@record
class Yields(Tabular):
    """A row for each sample of each channel or bin, then a "total" with the `observed` count."""

    _: dataclasses.KW_ONLY
    # The samples that the parameter of interest scales.
    signals: tuple[str, ...] = static()


def yields(fit: Fit, *, by_bin: bool = False) -> Yields:
    """Each sample's expected count in each channel, `before` the fit and `after`, with errors.

    Before it, the parameters are at their starts, and only the constraints give them errors.
    """
    require_usable(fit)
    require_direct("A table of yields", fit)
    at = fit.problem.sole(Composed)
    start = fit.space.start
    places = [
        (own, i) for own in at.model.channels for i in (range(own.bins) if by_bin else [None])
    ]
    firsts = np.cumsum([0, *(1 if by_bin else own.bins for own, _ in places)])[:-1]
    known = np.nan_to_num(fit.cov, nan=0, posinf=0)
    stages = {
        "before": _summed(fit.problem, start, _prior_covariance(fit.problem, start), firsts),
        "after": _summed(fit.problem, fit.theta, known, firsts),
    }
    rows: list[dict[str, Any]] = []
    for j, seen in enumerate(np.add.reduceat(at.model.counts(at.values), firsts)):
        channel, i = places[j]
        for k, sample in [*enumerate(channel.samples), (-1, "total")]:
            row: dict[str, Any] = {"channel": channel.name, **({"bin": i} if by_bin else {})}
            row["sample"] = sample
            for stage, (values, errors) in stages.items():
                row |= {stage: values[j, k], f"{stage}_error": errors[j, k]}
            rows.append(row | {"observed": seen if k < 0 else np.nan})
    facts = {"errors": "propagated from the constraints before the fit, and its covariance after"}
    unknown = ~np.isfinite(fit.flat_stderr)
    notes = ("Parameters that have no error add none to the yields.",) if unknown.any() else ()
    return Yields("Yields", columns_of(rows), facts, notes, signals=_signals(fit))


def _signals(fit: Fit) -> tuple[str, ...]:
    if fit.poi not in fit.names:
        return ()
    slopes = _by_sample(fit.problem, fit.space.start)[1][fit.names.index(fit.poi)]
    bins = (
        own.samples for own in fit.problem.sole(Composed).model.channels for _ in range(own.bins)
    )
    found = (name for row, names in zip(slopes, bins, strict=True) for name in compress(names, row))
    return tuple(dict.fromkeys(found))


def _prior_covariance(problem: Problem, theta: Array) -> np.ndarray:
    information = compiled(auxiliary_information)(problem, theta)
    scale = np.sqrt(np.diag(information))
    unit = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)
    return (
        np.linalg.inv(information * unit * unit[:, None] + np.diag(scale == 0))
        * unit
        * unit[:, None]
    )


def _summed(
    problem: Problem, theta: Array, covariance: Array, firsts: Array
) -> tuple[Array, Array]:
    """Counts and errors over the bins from each of `firsts`, with a last column for the total."""

    def added(cells: Array) -> np.ndarray:
        own = np.add.reduceat(cells, firsts, -2)
        return np.concatenate([own, own.sum(-1, keepdims=True)], -1)

    values, slopes, variances = map(added, _by_sample(problem, theta))
    spread = np.sum(np.tensordot(covariance, slopes, 1) * slopes, 0)
    # A template's own scatter moves events between its bins, and leaves their sum as it is.
    by_bin = len(firsts) == problem.sole(Composed).units
    return values, np.sqrt(np.maximum(spread, 0) + variances * by_bin)


@compiled
def _by_sample(problem: Problem, theta: Array) -> tuple[Array, Array, Array]:
    at = problem.sole(Composed, theta)
    values, slopes = jacobian(lambda t: at.model.by_sample(at.space.unpack(t), at.values), theta)
    return values, slopes, at.model.own_variances(at.params, at.values) + 0 * values
