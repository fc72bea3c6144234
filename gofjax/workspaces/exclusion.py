"""CLs for every signal in a patch set, as one batch."""

import dataclasses
from collections.abc import Iterator
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.batch.plan import Plan, RunOptions, for_step
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.arrays import select
from gofjax.engine.base.program_cache import signature
from gofjax.engine.base.records import Array, record, replace, static
from gofjax.engine.base.shell import warns
from gofjax.fitting.core.interest import STRENGTHS, with_bounds
from gofjax.fitting.core.job import FitJob
from gofjax.inference.calibration.policy import METHODS, choose_route
from gofjax.inference.limits.cls import band_name, cls
from gofjax.inference.limits.cls_tails import SIGMAS, by_formulas
from gofjax.inference.limits.ratio_scan import objection_to_formulas
from gofjax.inference.profile.holds import Pinned, held_fit
from gofjax.inference.profile.null_fits import without_errors
from gofjax.inference.profile.ratio import delta_chi2
from gofjax.inputs.arrays import join, require_choice, require_level
from gofjax.model.capabilities.expectation import asimov
from gofjax.model.problem import Problem
from gofjax.results.formatting import percent, plural
from gofjax.results.tabular import Tabular, columns_of
from gofjax.solvers.solution import THOROUGH, Effort
from gofjax.workspaces.documents import Patch, loaded, patch_set, patched
from gofjax.workspaces.parameters import parameters_of
from gofjax.workspaces.posing import posed
from gofjax.workspaces.schema import Sample, Workspace, checked

# The most that the patches of one batch may hold.
_BYTES_TOGETHER = 2**28
# Toys are drawn where a CLs within one σ of the expected, or the observed, is so near the level.
_NEAR = 5


@record
class Exclusion(Tabular):
    """A row for each patch: its values, the fitted `strength`, and CLs observed and expected."""

    _: dataclasses.KW_ONLY
    labels: tuple[str, ...] = static()
    level: float

    def concerns(self) -> list[str]:
        return list(self.notes)


@warns
def exclusion(
    workspace: Any,
    patches: Any,
    level: float = 0.95,
    *,
    measurement: str | None = None,
    method: str = "auto",
    n_resamples: int | None = None,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> Exclusion:
    """`gj.cls` at a strength of 1 for each patch of a patch set. Its picture is the contour.

    `"auto"` draws toys for the patches near the contour whose asymptotic formulas are in doubt.
    """
    require_level(level)
    require_choice("method", method, METHODS)
    document = loaded("workspace", workspace)
    given = patch_set(loaded("patch set", patches))
    if given is None:
        raise ValueError(
            "patches must be a patch set. For one patch, use gj.histfactory and gj.cls."
        )
    given.require_for(document)
    known: dict[bytes, Sample] = {}
    workspaces = [_read(document, patch, measurement, known) for patch in given.patches]
    found: dict[int, dict[str, Any]] = {}
    for step, (places, problems) in enumerate(_batches(posed(workspaces))):
        plan = Plan.of(0, for_step(run, f"fits-{step}"))
        for i, problem, fitted in zip(places, problems, _profiled(problems, plan), strict=True):
            options = {"n_resamples": n_resamples, "key": key, **for_step(run, f"toys-{i}")}
            found[i] = _row(problem, fitted, 1 - level, method, options)
    return _table(given.patches, given.labels, [found[i] for i in sorted(found)], level)


def _read(
    document: Any, patch: Patch, measurement: str | None, known: dict[bytes, Sample]
) -> Workspace:
    try:
        workspace = checked(patched(document, patch), measurement, known)
        poi = parameters_of(workspace).get(workspace.poi)
        if poi is None or poi.fixed.tolist() != [False]:
            raise ValueError(f"{workspace.poi!r} is not one free parameter, so there is no signal.")
    except ValueError as error:
        raise ValueError(f"With the patch {patch.name!r}: {error}") from None
    return workspace


def _batches(problems: Iterator[Problem]) -> Iterator[tuple[list[int], list[Problem]]]:
    """Problems that differ only in their numbers, as many at a time as is thrifty."""
    waiting: dict[Any, dict[int, Problem]] = {}
    for i, problem in enumerate(map(_anonymous, problems)):
        leaves, structure = jax.tree.flatten(problem)
        group = waiting.setdefault((structure, signature(leaves)), {})
        group[i] = problem
        if len(group) * sum(leaf.nbytes for leaf in leaves) > _BYTES_TOGETHER:
            yield list(group), list(group.values())
            group.clear()
    yield from ((list(group), list(group.values())) for group in waiting.values() if group)


def _anonymous(problem: Problem) -> Problem:
    """Each patch has its own name for its signal, which would give each its own programs."""
    main, *others = problem.terms
    model: Any = main.model
    channels = tuple(channel._replace(samples=()) for channel in model.channels)
    terms = (replace(main, model=replace(model, channels=channels)), *others)
    return Problem(terms, with_bounds(problem.space, 0, *STRENGTHS))  # the strength comes first


def _profiled(problems: list[Problem], plan: Plan) -> list[tuple[Array, Array] | None]:
    stack = jax.tree.map(lambda *leaves: np.stack(leaves), *problems)
    (thetas, ratios), ok = replicate(_Profiles(stack), len(problems), plan, "patches")
    return [(thetas[i], ratios[i]) if ok[i] else None for i in range(len(problems))]


@record
class _Profiles(FitJob):
    """A patch's fits with the strength free and at 0, and q at 1 for its data and Asimov data."""

    problems: Problem
    random = False

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        problem = jax.tree.map(lambda leaf: leaf[index], self.problems)
        space = problem.space
        effort = THOROUGH if careful else Effort(careful=False, tolerance=1e-5, iterations=40)
        strength = np.arange(space.size) == 0

        def fitted(last: Array, stage: tuple[Array, Array]) -> tuple[Array, Any]:
            value, on_asimov = stage
            data = select(on_asimov, asimov(problem, last), problem)
            chosen = strength & (value >= 0)
            found = held_fit(data, Pinned(chosen, jnp.where(chosen, value, last)), effort)
            return found.theta, (found, data.cost(last))

        # One solver makes all four fits, each from the one before: the free fit, those at
        # strengths of 1 and of 0, and that at 1 on the Asimov data of the last.
        stages = (np.array([-1, 1, 0, 1], space.dtype), np.arange(4) == 3)
        _, (fits, costs_before) = lax.scan(fitted, space.start, stages)
        seen = jnp.where(fits.theta[0, 0] < 1, delta_chi2(fits.cost[1], fits.cost[0]), 0)
        expected = delta_chi2(fits.cost[3], costs_before[3])
        return (fits.theta[::2], jnp.stack([seen, expected]).clip(0)), fits.stationary.all()

    @property
    def size(self) -> int:
        return sum(leaf[0].size for leaf in jax.tree.leaves(self.problems))


def _row(
    problem: Problem, fitted: tuple[Array, Array] | None, alpha: float, method: str, options: Any
) -> dict[str, Any]:
    if fitted is None:
        return {"method": "failed"}
    (best, background), ratios = fitted
    fit = without_errors(problem, best)
    values = by_formulas(*(ratios**0.5).tolist()).cls
    error = 0.0
    inner = values[[0, 2, 4]]
    near = inner.min() < _NEAR * alpha and inner.max() > alpha / _NEAR
    objection = objection_to_formulas(fit, 0, background) if near and method != "simulate" else None
    notes: tuple[str, ...] = ()
    route = choose_route(method, objection)
    if route.simulate:
        test = cls.__wrapped__(fit, method="simulate", **options)  # type: ignore[attr-defined]
        values = np.array([test.observed, *test.expected.values()])
        error = test.error
        notes = test.notes
    bands = dict(zip(map(band_name, SIGMAS), values[1:], strict=True))
    row = {"strength": best[0], "observed": values[0], "observed_error": error} | bands
    doubt = ("The asymptotic formulas may not hold.",) if route.doubt else ()
    return row | {"method": "toys" if route.simulate else "formulas", "notes": notes + doubt}


def _table(
    patches: list[Patch], labels: tuple[str, ...], rows: list[dict[str, Any]], level: float
) -> Exclusion:
    blank = dict.fromkeys(
        ["strength", "observed", "observed_error", *map(band_name, SIGMAS)], np.nan
    )
    labels = tuple(
        k + ("_" if k in (*blank, "patch", "method", "excluded") else "") for k in labels
    )
    affected: dict[str, list[str]] = {}
    for patch, row in zip(patches, rows, strict=True):
        for note in row.pop("notes", ["The fit failed."]):
            affected.setdefault(note, []).append(patch.name)
    columns = columns_of(
        [
            {"patch": patch.name} | dict(zip(labels, patch.values, strict=True)) | blank | row
            for patch, row in zip(patches, rows, strict=True)
        ]
    )
    columns["excluded"] = columns["observed"] < 1 - level
    count = plural(len(patches), "signal")
    facts = {"excluded": f"{columns['excluded'].sum():,} of {count}, at {percent(level)}"}
    notes = tuple(f"For {join(names)}: {note}" for note, names in affected.items())
    return Exclusion("CLs at a strength of 1", columns, facts, notes, labels=labels, level=level)
