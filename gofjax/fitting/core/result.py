"""The result of every fitting function."""

import functools
import itertools
from typing import Any

import numpy as np

from gofjax.engine.base.arrays import to_host, xp
from gofjax.engine.base.records import Array, Number, PyTree, record, replace, static
from gofjax.engine.compilation import compiled
from gofjax.fitting.core import printout
from gofjax.fitting.core.estimators import Estimator, MaximumLikelihood
from gofjax.fitting.core.printout import Printed
from gofjax.fitting.core.summary import Summary, Traits
from gofjax.fitting.errors.covariance import Errors
from gofjax.inputs.arrays import join
from gofjax.inputs.groups import spelled
from gofjax.inputs.memory import require_room
from gofjax.inputs.tables import require_columns
from gofjax.model.capabilities.composition import poi_of
from gofjax.model.parameters import Space
from gofjax.model.problem import Problem
from gofjax.results.export import by_name
from gofjax.results.report import Report
from gofjax.results.result import Result, Stored
from gofjax.results.status import Status


@compiled
def _errors(estimator: Estimator, problem: Problem, theta: Array) -> Errors:
    return estimator.errors(problem, theta)


_DETACHED = (
    "This needs the data and the model, and the fit has only its estimates and errors: it was "
    "loaded, or is from a batch that was made one length at a time. Fit the data again."
)


@record
class Grouping(Stored):
    """Which of the `labels` in the column `name` each fit has."""

    codes: Array
    labels: tuple[Any, ...] = static()
    name: str = static()

    @property
    def each(self) -> list[Any]:
        return [self.labels[code] for code in np.ravel(self.codes)]


@record
class Fit(Result):
    """Estimates with their errors, and everything needed to repeat the fit on other data.

    It is a pytree, so it passes through `jit`, `vmap` and `grad`. `theta` is the flat vector of
    the free parameters, in the order of `names`. A batch of fits can be indexed.
    """

    problem: Problem
    estimator: Estimator
    theta: Array
    status: Array
    iterations: Array
    summary: Summary
    # None for a large model or a null, until `errors` is first asked for.
    eager_errors: Errors | None
    traits: Traits = static()
    # Whether the model's derivatives were finite without guards, so that replicates can try so too.
    unguarded: bool = static(default=False)
    # What it said of its data and model, if it no longer has them.
    printed: Printed | None = static(default=None)
    # The data's pandas index, hashed, for columns that are given later to be checked against.
    row_labels: Array | None = None
    axis_names: tuple[str | None, str | None] = static(default=(None, None))
    # For the fits to the groups of a table.
    groups: Grouping | None = None

    figures = "success status loglik aic bic chi2 df n rank r_squared scale"

    @property
    def space(self) -> Space:
        return self.problem.space

    @functools.cached_property
    def errors(self) -> Errors:
        if self.eager_errors is not None:
            return self.eager_errors
        self.require_data()
        require_room(
            8 * self.space.size**2 * self.theta.dtype.itemsize,
            f"The covariance of {self.space.size:,} parameters",
            "Use gj.propagate or gj.information_product, which form no matrix.",
        )
        return to_host(_errors(self.estimator, self.problem, self.theta))

    @property
    def error_df(self) -> Number | None:
        """The degrees of freedom for t and F, or None where the normal and χ² apply."""
        own = self.traits.error_df
        if own is None and self.traits.estimates_scale:
            return self.df
        return own

    @property
    def flat_df(self) -> Array | None:
        """`error_df` for each entry of `theta`. Robust errors have their own."""
        if self.traits.own_df:
            return self.errors.df
        if self.error_df is None:
            return None
        return xp.asarray(self.error_df)[..., None]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return np.shape(self.status)

    @property
    def params(self) -> PyTree:
        """The estimates, fixed parameters included."""
        return self.space.unpack(self.theta)

    @property
    def names(self) -> tuple[str, ...]:
        """The free parameters, in the order of `cov`."""
        return self.space.names

    @property
    def poi(self) -> str | None:
        """The name of a workspace's parameter of interest."""
        return poi_of(self.problem)

    @property
    def stderr(self) -> PyTree:
        """Standard errors: 0 for a fixed parameter, infinite for an undetermined one."""
        return self.shaped(self.flat_stderr, 0.0)

    @property
    def flat_stderr(self) -> Array:
        """The standard errors of `theta`."""
        errors = self.errors
        variance = xp.diagonal(errors.inverse, axis1=-2, axis2=-1)
        # Masked before the root, whose derivative at 0 would spoil the others' gradients.
        variance = xp.where(errors.undetermined | errors.unavailable, 1, variance)
        root = xp.sqrt(variance * xp.asarray(self.summary.dispersion)[..., None])
        return xp.where(errors.undetermined, np.inf, xp.where(errors.unavailable, np.nan, root))

    @property
    def cov(self) -> Array:
        """The covariance of the free parameters; not finite where one is undetermined."""
        errors = self.errors
        unknown = errors.undetermined | errors.unavailable
        known = errors.inverse * xp.asarray(self.summary.dispersion)[..., None, None]
        infinite = errors.undetermined[..., None] & np.eye(self.space.size, dtype=bool)
        masked = xp.where(unknown[..., None] | unknown[..., None, :], np.nan, known)
        return xp.where(infinite, np.inf, masked)

    @property
    def full_cov(self) -> Array | None:
        """`cov` with rows of zeros for fixed parameters, or None if it has not been computed."""
        if self.eager_errors is None:
            return None
        return self.space.fill(self.space.fill(self.cov, 0.0).swapaxes(-1, -2), 0.0)

    @property
    def corr(self) -> Array:
        stderr = self.flat_stderr
        with np.errstate(invalid="ignore"):
            return self.cov / stderr[..., None] / stderr[..., None, :]

    @property
    def success(self) -> Array:
        """Whether the search ended at a verified optimum."""
        return self.status == Status.CONVERGED.value

    @property
    def message(self) -> str:
        """The status in words."""
        return Status(int(self.status)).message

    @property
    def at_bound(self) -> PyTree:
        return self.shaped(self.flat_at_bound, False)

    @property
    def flat_at_bound(self) -> Array:
        return self.summary.at_lower | self.summary.at_upper

    @property
    def undetermined(self) -> tuple[str, ...]:
        """The names of the parameters that the data cannot determine."""
        deficient = self.rank < self.space.size  # a robust error can be infinite without that
        return tuple(itertools.compress(self.names, self.errors.undetermined & deficient))

    @property
    def loglik(self) -> Array:
        """The log-likelihood, with all constants."""
        return self.summary.loglik

    @property
    def aic(self) -> Array:
        return 2 * self._counted - 2 * self.loglik

    @property
    def bic(self) -> Array:
        return xp.log(self.summary.sample_size) * self._counted - 2 * self.loglik

    @property
    def chi2(self) -> Array:
        """The weighted residual sum of squares, or Pearson's sum. NaN where there is neither."""
        return self.summary.chi2

    @property
    def df(self) -> Array:
        """Degrees of freedom: informative rows, less constraints, less `rank`."""
        return self.summary.df

    @property
    def n(self) -> Array:
        """The rows used."""
        return self.summary.n

    @property
    def rank(self) -> Array:
        """How many independent combinations of the parameters the data determine."""
        return self.summary.rank

    @property
    def r_squared(self) -> Array:
        return self.summary.r_squared

    @property
    def scale(self) -> Array:
        """The estimated factor on sigma (the residual scatter, with no sigma), or else 1."""
        return self.summary.dispersion**0.5

    def shaped(self, flat: Array, held: Any) -> PyTree:
        """A vector like `theta` in the shape of `params`, with `held` for fixed parameters."""
        return self.space.layout.unflatten(self.space.fill(flat, np.asarray(held, flat.dtype)))

    def exported(self) -> dict[str, Any]:
        names = self.space.layout.names
        space = self.space

        found: dict[str, Any] = {"params": by_name(names, space.fill(self.theta))}
        if self.traits.dense:
            found["stderr"] = by_name(names, space.fill(self.flat_stderr, 0.0))
            found |= {"names": self.names, "cov": self.cov}
        if self.traits.own_df:
            found["error_df"] = by_name(self.names, self.flat_df)
        if self.groups is not None:
            found["groups"] = self.groups.each
        return found | super().exported()

    def _columns(self) -> dict[str, Any]:
        """A row for each parameter; for a batch, a row for each fit."""
        space = self.space
        if self.batch_shape:
            errors = by_name(tuple(f"{name}_stderr" for name in self.names), self.flat_stderr)
            columns = by_name(self.names, self.theta) | errors | {"success": self.success}
            if self.groups is not None:
                name = self.groups.name + ("_" if self.groups.name in (*columns, "n") else "")
                columns = (
                    {name: self.groups.each}
                    | columns
                    | {"n" + ("_" if "n" in columns else ""): self.n}
                )
            return {name: np.ravel(column) for name, column in columns.items()}
        return {
            "parameter": space.layout.names,
            "estimate": space.fill(self.theta),
            "stderr": space.fill(self.flat_stderr, 0.0) if self.traits.dense else np.nan,
            "fixed": np.isin(np.arange(space.layout.size), space.held),
            "at_bound": space.fill(self.flat_at_bound, np.False_),
        }

    def report(self) -> Report:
        return printout.describe(self)

    def batch_report(self) -> Report:
        return printout.describe_batch(self)

    def concerns(self) -> list[str]:
        if not self.batch_shape:
            return printout.concerns(self)
        failed = np.sum(~self.success)
        count = np.size(self.success)
        if failed:
            return [f"{failed:,} of {count:,} fits failed; see success and status."]
        return []

    def __getitem__(self, index: Any) -> "Fit":
        """One of a batch, or some of them; by place, or by a group's label as text."""
        if isinstance(index, str) and self.groups is not None:
            if index not in (labels := list(map(spelled, self.groups.each))):
                raise KeyError(f"The groups are {join(labels)}; got {index!r}.")
            index = labels.index(index)
        return super().__getitem__(index)

    def __len__(self) -> int:
        if not self.batch_shape:
            raise TypeError("This is one fit, and not a batch with a length.")
        return self.batch_shape[0]

    def __bool__(self) -> bool:
        return True

    def column(self, option: str, name: str) -> Any:
        """The column of the fitted table that an option names."""
        table = vars(self).get("_table")
        if table is None:
            raise ValueError(
                f"{option} can name a column only for a fit that was made directly from a table. "
                f"Pass the labels themselves, as in table[{name!r}]."
            )
        require_columns([name], table)
        return table[name]

    def with_table(self, table: Any) -> "Fit":
        """Itself, remembering the DataFrame that it is of. That is no part of the pytree."""
        vars(self)["_table"] = table
        return self

    def __getstate__(self) -> dict[str, Any]:
        """A pickle must not carry off the columns that the fit did not use, nor its working."""
        return {k: value for k, value in vars(self).items() if k not in ("_table", "_shared")}

    def require_data(self) -> None:
        if not self.problem.terms:
            raise ValueError(_DETACHED)

    def saved(self) -> "Estimates":
        errors = vars(self).get("errors", self.eager_errors)
        printed = printout.printed(self)
        figures = (self.space, self.theta, self.status, self.iterations, self.summary, errors)
        return Estimates(*figures, self.traits, printed, self.groups)

    @property
    def _counted(self) -> Array:
        return (self.rank + self.traits.estimates_scale).astype(self.theta.dtype)


@record
class Estimates(Stored):
    """A fit without its data and its model, whose functions are code."""

    space: Space
    theta: Array
    status: Array
    iterations: Array
    summary: Summary
    errors: Errors | None
    traits: Traits = static()
    printed: Printed = static()
    groups: Grouping | None = None

    def restored(self) -> Fit:
        figures = (self.theta, self.status, self.iterations, self.summary, self.errors)
        fit = Fit(Problem((), self.space), MaximumLikelihood(), *figures, self.traits)
        return replace(fit, printed=self.printed, groups=self.groups)
