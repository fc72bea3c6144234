"""The same fit to many data sets."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gofjax.batch.plan import Plan, RunOptions
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Job, Replicate
from gofjax.engine.base.arrays import beside_its_operands, widest_float
from gofjax.engine.base.devices import holds_resident
from gofjax.engine.base.records import Array, PyTree, record, replace, static
from gofjax.engine.base.shell import holds, inspects, warns
from gofjax.engine.compilation import compiled
from gofjax.engine.snapshots.program import Program, trace, unguarded
from gofjax.fitting.core.estimation import assemble, estimate, is_among_jumps, only_posing
from gofjax.fitting.core.estimators import Estimator
from gofjax.fitting.core.result import Fit, Grouping
from gofjax.fitting.core.summary import summarise
from gofjax.fitting.errors.covariance import assess_quickly
from gofjax.fitting.functions import ragged
from gofjax.inputs.alignment import require_aligned
from gofjax.inputs.arrays import as_array, masks_of
from gofjax.inputs.groups import grouped, name_of
from gofjax.model.capabilities.curvature import expand
from gofjax.model.capabilities.reporting import require_whole_counts
from gofjax.model.capabilities.scale import with_variance
from gofjax.model.capabilities.support import confined
from gofjax.model.problem import Problem
from gofjax.solvers.solution import ONE_OF_MANY, Effort


@warns
def fit_many(
    fit_one: Callable[..., Fit],
    *datasets: Any,
    by: Any = None,
    tolerance: float = 1e-4,
    **run: Unpack[RunOptions],
) -> Fit:
    """`jax.vmap(fit_one)(*datasets)`, on the bootstrap's engine.

    `fit_one` returns a fit, as `lambda y: gj.curve_fit(f, x, y, p0)` does. Each of `datasets` is an
    array or a list with an entry for each fit. Entries of unequal length are padded to the longest
    if that changes no answer, and otherwise each length is fitted by itself. Each fit ends well
    within `tolerance` standard errors of its optimum.

    With `by`, a label for each row, `datasets` are the columns of a long table, and each group's
    rows get a fit. `to_frame()` then has a row for each group.
    """
    if by is None:
        return _fit_each(fit_one, datasets, tolerance, run)
    require_aligned(datasets=datasets, by=by)
    columns = [as_array(f"datasets[{i}]", given) for i, given in enumerate(datasets)]
    if len({column.shape[:1] for column in columns}) != 1:
        raise ValueError("With by, every one of datasets must be a column of the same table.")
    codes, labels = grouped(by, len(columns[0]))
    rows = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    fits = _fit_each(fit_one, [[column[own] for own in rows] for column in columns], tolerance, run)
    return replace(fits, groups=Grouping(np.arange(len(labels)), labels, name_of(by) or "group"))


def _fit_each(
    fit_one: Callable[..., Fit], datasets: Sequence[Any], tolerance: float, run: RunOptions
) -> Fit:
    if all(hasattr(given, "iloc") for given in datasets):
        require_aligned(datasets=datasets)
    stacked = [_stack(f"datasets[{i}]", given) for i, given in enumerate(datasets)]
    arrays = [array for array, _ in stacked]
    uneven = [lengths for _, lengths in stacked if lengths is not None]
    if len({len(array) for array in arrays}) != 1 or any((r != uneven[0]).any() for r in uneven):
        raise ValueError("Every one of datasets must have as many entries, of matching lengths.")
    plan = Plan.of(0, run)
    pose = functools.partial(_pose, fit_one)

    def fit_all(arrays: list[Array], plan: Plan) -> Fit:
        return _solve(_Many(pose(*(a[0] for a in arrays)), arrays, None, float(tolerance)), plan)

    if masked := [
        i
        for given in datasets
        if masks_of(given)
        for i, one in enumerate(given)
        if np.ma.is_masked(one)
    ][:1]:
        entry = [array[masked[0]] for array in arrays]
        if holds(~jnp.isfinite(_first_cost(pose(*entry), entry))):
            raise ValueError(
                f"Entry {masked[0]} of datasets has masked values, which a batch leaves out only "
                'with nan_policy="omit". Or drop them: data sets may differ in length.'
            )
    if not uneven:
        return fit_all(arrays, plan)
    sets = ragged.Ragged(arrays, [lengths is not None for _, lengths in stacked], uneven[0])
    if sets.padding_is_idle(pose, program := pose(*(array[0] for array in arrays))):
        return _solve(_Many(program, arrays, sets.lengths, float(tolerance)), plan)
    return sets.by_length(lambda some, length: fit_all(some, plan.part(length)))


def _pose(fit_one: Callable[..., Fit], *data: Array) -> Program:
    """`fit_one` as far as its fit's problem and estimator. The solving falls away, unread."""

    def posed(*data: Array) -> tuple[Problem, Estimator]:
        with only_posing():
            fit = fit_one(*data)
        if not isinstance(fit, Fit) or fit.batch_shape or fit.estimator.assumed:
            raise TypeError("fit_one must return a fit whole, as gj.curve_fit does.")
        return with_variance(fit.problem, np.ones((), fit.space.dtype)), fit.estimator

    return unguarded(trace(posed, *data, name="fit_one", ours=True))  # its model has its guards


def _solve(job: "_Many", plan: Plan) -> Fit:
    quick = replace(job, guarded=not holds(_is_smooth(*_first(job))))
    on_device = holds_resident(job.datasets)
    estimated, _ = replicate(quick, len(job.datasets[0]), plan, "fits", resident=on_device)
    problems, estimators = _sharing(job) or _posed(job, entries=None)
    require_whole_counts(problems)
    return assemble(problems, estimators, estimated)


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
    # Whether the quick pass needs its derivatives protected at clean limits.
    guarded: bool = static(default=True)
    random = False

    def pose(self, index: Array) -> tuple[Problem, Estimator]:
        data = [array[index] for array in self.datasets]
        if self.lengths is None:
            return self.program(*data)
        return ragged.pose_padded(self.program, data, self.lengths[index])

    @property
    def retries(self) -> bool:
        """Only maximum likelihood has a quick way. Any other is careful from the first."""
        estimator = self.program.code.output_shapes[1]
        return estimator.maximises and estimator.dense and estimator.model_based

    def run(self, key: Array, index: Array, careful: bool) -> Replicate:
        problem, estimator = self.pose(index)
        if careful or not self.retries:
            estimated = estimate(problem, estimator, effort=ONE_OF_MANY)
            return estimated, estimated[1] == 0
        if not self.guarded:
            problem = unguarded(problem)
        effort = Effort(
            careful=False,
            tolerance=self.tolerance,
            iterations=30,
            damping=1e-3,
            secant_updates=True,
        )
        found = estimator.solve(problem, problem.space.start, effort)
        errors, regular = assess_quickly(confined(problem), found.theta)
        summary = summarise(problem, found.theta, errors.rank, errors.scale)
        regular &= ~is_among_jumps(problem, found.theta, errors, summary)
        estimated = (found.theta, found.status, found.iterations, summary, errors)
        return estimated, found.success & regular & (summary.df >= 0)

    @property
    def size(self) -> int:
        return max(self.program.code.output_shapes[0].units, self.parameters**2)

    @property
    def parameters(self) -> int:
        return self.program.code.output_shapes[0].space.size


@inspects(otherwise=None)
def _sharing(job: _Many) -> tuple[Problem, Estimator] | None:
    """`_posed`, with what the fits share kept once and their data not copied. None if padded."""
    if job.lengths is not None:
        return None
    code = job.program.code
    count = len(job.datasets[0])
    own = dict(zip(code.inputs, job.datasets, strict=False))
    moved = set(own)
    for operation in code.nodes:
        moved.update(() if moved.isdisjoint(operation.inputs) else operation.outputs)
    if entries := tuple(i for i, slot in enumerate(code.outputs) if slot in moved - set(own)):
        own.update(
            zip([code.outputs[i] for i in entries], _posed(job, entries=entries), strict=True)
        )
    program, data = _first(job)
    first = jax.tree.leaves(compiled(Program.__call__)(program, *data))
    pairs = zip(code.outputs, first, strict=True)
    return code.output_tree.unflatten(
        [
            own[slot] if slot in own else np.broadcast_to(one, (count, *one.shape))
            for slot, one in pairs
        ]
    )


@functools.partial(beside_its_operands, static=("entries",))
@compiled
def _posed(job: _Many, *, entries: tuple[int, ...] | None) -> PyTree:
    """Each fit's problem and estimator, or some `entries` among their leaves."""

    def pose(index: Array) -> PyTree:
        whole = job.pose(index)
        if entries is None:
            return whole
        return [jax.tree.leaves(whole)[i] for i in entries]

    indices = jnp.arange(len(job.datasets[0]))
    if job.program.code.findings.has("while"):  # posing is itself a search
        return lax.map(pose, indices, batch_size=64)
    return jax.vmap(pose)(indices)


def _first(job: _Many) -> tuple[Program, list[Array]]:
    return job.program, [array[0] for array in job.datasets]


@compiled
def _is_smooth(program: Program, data: list[Array]) -> Array:
    """Whether a fit's derivatives are finite at its start without guards, which slow them."""
    problem, estimator = unguarded(program(*data))
    if not estimator.dense:
        return jnp.zeros((), bool)
    return expand(problem, problem.space.start, stable=False).finite


@compiled
def _first_cost(program: Program, data: list[Array]) -> Array:
    problem, _ = program(*data)
    return problem.cost(problem.space.start)
