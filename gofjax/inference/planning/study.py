"""How good is an estimator? Bias, variance and efficiency by simulation."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Unpack

import jax.numpy as jnp
import numpy as np

from gofjax.batch.plan import Plan, RunOptions, for_step
from gofjax.batch.replicate import replicate
from gofjax.engine.backends.job import Replicate
from gofjax.engine.base.records import PyTree, record
from gofjax.engine.base.shell import require_direct
from gofjax.fitting.core.estimators import Estimator, MaximumLikelihood
from gofjax.fitting.core.toys import Toys, ToyStatistic
from gofjax.fitting.estimators.methods import choose
from gofjax.fitting.functions.information import expected_at
from gofjax.inference.planning.experiments import Experiment, design, require_simulated, variance_of
from gofjax.inputs.arrays import as_count
from gofjax.model.capabilities.drawing import for_simulation
from gofjax.model.capabilities.support import confined
from gofjax.model.capabilities.tabulation import cells_at
from gofjax.model.problem import Problem
from gofjax.results.tabular import Tabular, columns_of
from gofjax.solvers.solution import Effort

# In standard errors: well below the bias that the default number of toys can see.
_TOLERANCE = 1e-3


@record
class Study(Tabular):
    """A row for each size, estimator and parameter. Each figure has its Monte Carlo error."""


def study(
    model: Experiment,
    truth: PyTree,
    estimators: Mapping[str, Any] | Sequence[str] = ("mle",),
    sizes: Sequence[int] | int | None = None,
    *,
    bounds: PyTree = None,
    fixed: PyTree = None,
    n_resamples: int = 9999,
    key: Any = None,
    **run: Unpack[RunOptions],
) -> Study:
    """Apply each estimator to the same simulated data sets, at each sample size.

    `estimators` maps labels to anything that `method=` takes. `efficiency` is the Fisher bound
    over the variance, and `correlation` is with the maximum-likelihood estimate. For data in
    cells, `chi2` is the mean of Pearson's sum at the estimate.
    """
    require_direct("A study")
    require_simulated(model)
    methods = dict(estimators) if isinstance(estimators, Mapping) else {m: m for m in estimators}
    count = as_count("n_resamples", n_resamples, 10)
    rows = []
    notes = []
    for part, size in enumerate([None] if sizes is None else np.atleast_1d(sizes).tolist()):
        problem = design(model, truth, size, bounds, fixed)
        theta = problem.space.start
        space = problem.space
        chosen = [choose(method, problem) for method in methods.values()]
        simulated = for_simulation(problem, theta, any(one.needs_rows for one in chosen))
        job = Toys(simulated, theta, _Estimates([*chosen, MaximumLikelihood()]))
        (thetas, chi2), _ = replicate(job, count, Plan.of(key, run, theta).part(part))
        information = expected_at(problem, theta, 2000, key, for_step(run, f"information-{part}"))
        bound = np.diag(np.linalg.pinv(information, hermitian=True)) * variance_of(model)
        if confined(problem).space is not space:
            bound = np.full_like(bound, np.nan)
            notes.append("The support depends on a parameter, so the Fisher bound does not apply.")
        for i, label in enumerate(methods):
            for j, name in enumerate(space.names):
                row = {"size": size or problem.units, "estimator": label, "parameter": name}
                errors = thetas[:, [i, -1], j] - theta[j]
                rows.append(row | dict(_figures(errors[:, 0], errors[:, 1], chi2[:, i], bound[j])))
    if any(row["failed"] for row in rows):
        notes.append("Failed replicates are left out of the figures.")
    facts = {"replicates": f"{count:,} at each size; ± is one Monte Carlo standard error"}
    return Study("Estimator study", columns_of(rows), facts, tuple(dict.fromkeys(notes)))


def _figures(
    errors: np.ndarray, efficient: np.ndarray, chi2: np.ndarray, bound: float
) -> Iterator[tuple[str, float]]:
    """Each figure is a smooth function of means, so its error comes from its influence values."""

    def with_error(name: str, value: float, influence: np.ndarray) -> Iterator[tuple[str, float]]:
        yield name, value
        yield f"{name}_error", influence.std() / np.sqrt(len(influence))

    good = ~np.isnan(errors)
    if good.sum() > 2:
        x = errors[good]
        squares = (errors[good] - errors[good].mean()) ** 2
        variance = x.var(ddof=1)
        both = np.stack([errors, efficient])[:, good & ~np.isnan(efficient)]
        with np.errstate(invalid="ignore", divide="ignore"):
            u, v = (both - both.mean(1, keepdims=True)) / both.std(1, keepdims=True)
            correlation = np.mean(u * v)
            yield from with_error("bias", x.mean(), x)
            yield from with_error("variance", variance, squares)
            yield from with_error("mse", np.mean(x**2), x**2)
            yield from with_error("efficiency", bound / variance, squares * bound / variance**2)
            influence = (u * v - correlation * (u**2 + v**2) / 2).round(12)
            yield from with_error("correlation", correlation, influence)
        if not np.isnan(chi2[good]).all():
            yield from with_error("chi2", chi2[good].mean(), chi2[good])
    yield "failed", int((~good).sum())


@record
class _Estimates(ToyStatistic):
    """Each estimator's estimate and Pearson's sum there. The space starts at the truth."""

    estimators: list[Estimator]

    def __call__(self, problem: Problem, careful: bool) -> Replicate:
        effort = Effort.for_replicate(careful, _TOLERANCE)
        thetas = []
        chi2 = []
        for estimator in self.estimators:
            found = estimator.solve(problem, problem.space.start, effort)
            cells = cells_at(problem, found.theta)
            thetas.append(jnp.where(found.success, found.theta, jnp.nan))
            chi2.append(jnp.nan if cells is None else cells.contributions("pearson").sum())
        return (jnp.stack(thetas), jnp.stack(chi2)), ~jnp.isnan(jnp.stack(thetas)).any()
