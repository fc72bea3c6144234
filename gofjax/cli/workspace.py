"""The `workspace` subcommand."""

from collections.abc import Sequence
from typing import Any

from gofjax.cli.session import Session
from gofjax.cli.steps import shown
from gofjax.inference.derived import nuisances
from gofjax.inference.limits.cls import cls
from gofjax.inference.limits.discovery import discovery
from gofjax.inference.limits.limits import upper_limit
from gofjax.plots.dispatch import plot
from gofjax.workspaces import yields
from gofjax.workspaces.documents import loaded, patch_set
from gofjax.workspaces.exclusion import exclusion
from gofjax.workspaces.fitting import histfactory


def workspace(
    session: Session,
    patch: Sequence[str],
    signal: str | None,
    measurement: str | None,
    strength: float,
    method: str,
    resamples: int | None,
    impacts: bool,
) -> None:
    session.protect(patch)
    patches = [loaded("patch", path) for path in patch]
    toys: dict[str, Any] = {"method": method, "n_resamples": resamples, "key": session.seed}
    several = patch_set(patches[0]) if len(patches) == 1 and signal is None else None
    if several and len(several.patches) > 1:
        if impacts or strength != 1:
            raise ValueError("--impacts and --strength are for one patch. Choose it with --signal.")
        session.progress(f"Testing {len(several.patches):,} patches.")
        table = exclusion(session.file, patches[0], measurement=measurement, **toys)
        session.show("exclusion", table)
        session.finish(table, lambda: plot(table))
        return
    fit = shown(session, histfactory(session.file, patches, measurement=measurement, signal=signal))
    if fit.poi is None:
        session.note("The workspace has no signal to test. Add one with --patch.")
        session.show("yields", yields.yields(fit))
        session.finish(fit, lambda: plot(fit))
        return
    test = cls(fit, strength, **toys)
    session.show("cls", test)
    session.show("discovery", discovery(fit, strength, **toys))
    if test.toys is not None:
        session.progress("Finding the limit by toys. --method asymptotic would take seconds.")
    session.show("limit", upper_limit(fit, **toys))
    if impacts:
        session.show("impacts", ranked := nuisances.impacts(fit))
    session.finish(ranked if impacts else fit, lambda: plot(ranked if impacts else fit))
