"""The same fit to many data sets."""

import functools
from collections.abc import Callable
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from gofjax.batch.kernel import Job, Outcome
from gofjax.batch.plan import Plan, RunOptions
from gofjax.batch.replicate import replicate
from gofjax.core.alignment import require_aligned
from gofjax.core.compilation import compiled
from gofjax.core.inputs import as_array
from gofjax.core.records import Array, is_traced, record, static, to_host, widest_float
from gofjax.core.status import warn
from gofjax.core.tracing import Program, trace, unguarded
from gofjax.estimation import engine, ragged
from gofjax.estimation.errors import assess_quickly
from gofjax.estimation.estimators import Estimator
from gofjax.estimation.fit import Fit
from gofjax.estimation.summary import summarise
from gofjax.likelihoods.problem import Problem
from gofjax.solvers.solution import Effort


def fit_many(
    fit_one: Callable[..., Fit], *datasets: Any, tolerance: float = 1e-4, **run: Unpack[RunOptions]
) -> Fit:
    """`jax.vmap(fit_one)(*datasets)`, on the bootstrap's engine.

    `fit_one` returns a fit, as `lambda y: gj.curve_fit(f, x, y, p0)` does. Each of `datasets` is an
    array or a list with an entry for each fit. Entries of unequal length are padded to the longest
    if that changes no answer, and otherwise each length is compiled by itself. Each fit ends well
    within `tolerance` standard errors of its optimum.
    """
    if all(hasattr(given, "iloc") for given in datasets):
        require_aligned(datasets=datasets)
    stacked = [_stack(f"datasets[{i}]", given) for i, given in enumerate(datasets)]
    arrays = [array for array, _ in stacked]
    uneven = [lengths for _, lengths in stacked if lengths is not None]
    if len({len(array) for array in arrays}) != 1 or any((r != uneven[0]).any() for r in uneven):
        raise ValueError("Every one of datasets must have as many entries, of matching lengths.")
    plan, tolerance, pose = Plan.of(0, run), float(tolerance), functools.partial(_pose, fit_one)

    def fit_all(arrays: list[Array], plan: Plan) -> Fit:
        firsts = [array[0] for array in arrays]
        if (program := pose(*firsts)) is not None:
            return _solve(_Many(program, arrays, None, tolerance), plan)
        whole = unguarded(trace(fit_one, *firsts, name="fit_one"))  # its model has its own guards
        if not isinstance(whole.code.output_shapes, Fit):
            raise TypeError("fit_one must return a fit whole, as gj.curve_fit does.")
        return replicate(_Whole(whole, arrays), len(arrays[0]), plan, "fits")[0]

    if not uneven:
        fits = fit_all(arrays, plan)
    else:
        sets = ragged.Ragged(arrays, [lengths is not None for _, lengths in stacked], uneven[0])
        program = pose(*(array[0] for array in arrays))
        if program is not None and sets.padding_is_idle(pose, program):
            fits = _solve(_Many(program, arrays, sets.lengths, tolerance), plan)
        else:
            fits = sets.by_length(lambda some, length: fit_all(some, plan.part(length)))
    fits.problem.likelihood.require_whole(fits.problem.data, fits.problem.weights)
    if not is_traced(fits) and not fits.success.all():
        warn(
            f"{(~fits.success).sum():,} of {len(fits.success):,} fits failed; see "
            "success and status."
        )
    return fits


def _pose(fit_one: Callable[..., Fit], *data: Array) -> Program | None:
    """`fit_one` as far as its problem and estimator, or None if it does more than fit them."""

    def posed(*data: Array) -> tuple[Problem, Estimator] | None:
        found: list[Any] = []
        token = engine.deferred.set(found)
        try:
            result = fit_one(*data)
        except Exception:
            if not found:  # else it went on to use a fit that is not there yet
                raise
            return None
        finally:
            engine.deferred.reset(token)
        only = len(found) == 1 and result is found[0]
        return (found[0].problem, found[0].estimator) if only else None

    program = trace(posed, *data, name="fit_one")
    return None if program.code.output_shapes is None else program


def _solve(job: "_Many", plan: Plan) -> Fit:
    estimated, _ = replicate(job, len(job.datasets[0]), plan, "fits")
    return engine.assemble(*to_host(_problems(job)), estimated)


def _stack(name: str, given: Any) -> tuple[Array, Array | None]:
    """One array for all the fits, and each entry's length if they differ."""
    if isinstance(given, list | tuple) and any(map(np.ma.is_masked, given)):
        given = [as_array(name, entry) for entry in given]  # or joining them would drop the masks
    lengths = [np.shape(entry)[:1] for entry in given] if isinstance(given, list | tuple) else []
    if len(set(lengths)) < 2:
        return as_array(name, given).astype(widest_float(), copy=False), None
    counts = np.array(lengths)[:, 0]
    if not counts.all():
        raise ValueError(f"{name} has no rows in entry {np.argmin(counts)}.")
    rows = as_array(name, np.concatenate(given)).astype(widest_float(), copy=False)
    return ragged.padded(rows, counts), counts


@record
class _Many(Job):
    program: Program
    datasets: list[Array]
    lengths: Array | None
    tolerance: float = static()
    random = False

    def pose(self, index: Array) -> tuple[Problem, Estimator]:
        data = [array[index] for array in self.datasets]
        if self.lengths is None:
            return self.program(*data)
        return ragged.pose_padded(self.program, data, self.lengths[index])

    def run(self, key: Array, index: Array, careful: bool) -> Outcome:
        problem, estimator = self.pose(index)
        if careful or not (estimator.maximises and estimator.dense):
            estimated = engine.estimate(problem, estimator)
            return estimated, estimated[1] == 0
        found = estimator.solve(
            problem, problem.space.start, Effort(False, self.tolerance, 30, 1, 1e-3)
        )
        errors, plain = assess_quickly(problem.confined(), found.theta)
        summary = summarise(problem, found.theta, errors.rank, errors.scale)
        enough = summary.df >= 0
        return (
            found.theta,
            found.status,
            found.iterations,
            summary,
            errors,
        ), found.success & plain & enough

    @property
    def size(self) -> int:
        return self.program.code.output_shapes[0].units


@record
class _Whole(Job):
    """`fit_one` as it was written, for one that fits more than once or works on its fit."""

    program: Program
    datasets: list[Array]

    random = False
    retries = False

    def run(self, key: Array, index: Array, careful: bool) -> Outcome:
        fit = self.program(*(array[index] for array in self.datasets))
        return fit, fit.success

    @property
    def size(self) -> int:
        return 16 * self.program.code.output_shapes.problem.units  # its lanes take uneven times


@compiled
def _problems(job: _Many) -> tuple[Problem, Estimator]:
    return jax.vmap(job.pose)(jnp.arange(len(job.datasets[0])))
