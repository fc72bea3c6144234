"""Several families on one sample."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from gofjax.batch.checkpoint import CheckpointError
from gofjax.batch.plan import Plan, RunOptions, for_step
from gofjax.distributions import catalogue
from gofjax.distributions.base.family import Family
from gofjax.engine.base.records import record
from gofjax.engine.base.warning import without_warnings
from gofjax.fitting.core.result import Fit
from gofjax.fitting.functions.front_ends import fit_distribution
from gofjax.inference.testing.goodness.gof import gof
from gofjax.inputs.arrays import as_column, require_finite, without_masked
from gofjax.model.capabilities.cdf import default_test
from gofjax.model.capabilities.reporting import remarks_at
from gofjax.results.tabular import Tabular, columns_of

# The level at which the note calls a family rejected.
_REJECTED = 0.05


@record
class Comparison(Tabular):
    """A row for each family that could be fitted, best AIC first. `fits` has them by name."""

    fits: dict[str, Fit] = dataclasses.field(default_factory=dict)

    @property
    def best(self) -> Fit:
        return self.fits[self["family"][0]]


def compare_families(
    families: Sequence[Any],
    data: Any,
    *,
    statistics: Sequence[str] | None = None,
    tested: int | None = None,
    weights: Any = None,
    censored: Any = None,
    lower: Any = None,
    fixed: Mapping[str, float] | None = None,
    n_resamples: int = 999,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> Comparison:
    """Fit each family by maximum likelihood, test it, and rank them by AIC.

    `statistics` defaults to "ad" for continuous families and "pearson" for discrete ones. `fixed`
    applies to each family that has such a parameter. One that cannot be fitted gets a note.
    A frozen distribution is held at its values. `tested` limits the tests to so many of the best.
    """
    Plan.of(0, run)
    candidates = [catalogue.family(family) for family in families]
    if len({family.discrete for family in candidates}) != 1:
        raise ValueError(
            "families must be all continuous or all discrete: a density and a probability are "
            "in different units, so their likelihoods cannot be compared."
        )
    require_finite("data", as_column("data", without_masked(data), None))
    fits = {}
    notes = []
    with without_warnings():  # they become notes
        for given, family, label in zip(families, candidates, _labels(candidates), strict=True):
            held = {name: value for name, value in (fixed or {}).items() if name in family.limits}
            try:
                fit = fit_distribution(
                    given, data, weights=weights, censored=censored, lower=lower, fixed=held
                )
            except ValueError as error:
                notes.append(f"{label} is left out: {error}")
                continue
            if fit.success:
                fits[label] = fit
            else:
                notes.append(f"{label} is left out: {fit.message}.")
        if not fits:
            raise ValueError(" ".join(["No family could be fitted.", *notes]))
        fits = dict(sorted(fits.items(), key=lambda item: item[1].aic))
        rows = []
        for rank, (label, fit) in enumerate(fits.items()):
            figures = {name: getattr(fit, name) for name in ("loglik", "aic", "bic")}
            rows.append({"family": label, "free": fit.space.size} | figures)
            notes += [f"{label}: {text}" for text in remarks_at(fit.problem, fit.theta)]
            wanted = statistics or [default_test(fit.problem)]
            for name in wanted if tested is None or rank < tested else ():
                options = for_step(run, f"{rank}-{name}")
                if "first" in run:
                    options["first"] = run["first"]
                try:
                    test = gof(fit, name, n_resamples=n_resamples, key=key, **options)
                except CheckpointError:
                    raise
                except ValueError as error:
                    notes.append(f"No {name} test: {error}")
                    continue
                rows[-1] |= {name: test.statistic, f"{name}_pvalue": test.pvalue}
                notes += [f"{label}: {concern}" for concern in test.concerns()]
    pvalues: list[Any] = [
        value for row in rows for name, value in row.items() if name.endswith("_pvalue")
    ]
    if pvalues and max(pvalues) <= _REJECTED:
        notes.append(
            "Every family that was tested is rejected at the 5% level, so the first is only "
            "the least bad."
        )
    columns = columns_of(rows)
    columns["delta_aic"] = columns["aic"] - np.min(columns["aic"])
    facts = {"p-values": f"allow for fitting; a simulated one is at least 1/{n_resamples + 1:,}"}
    if "ad" in columns:
        facts["ad"] = "the Anderson-Darling distance"
    if tested is not None and tested < len(fits):
        facts["tested"] = f"the best {tested} only"
    return Comparison("Families compared", columns, facts, tuple(dict.fromkeys(notes)), fits)


def _labels(families: Sequence[Family]) -> list[str]:
    """Their names, with each one's place in the list where a name is shared."""
    names = [family.name for family in families]
    return [f"{name} ({i})" if names.count(name) > 1 else name for i, name in enumerate(names, 1)]
