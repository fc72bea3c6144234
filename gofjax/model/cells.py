"""Observed against expected, cell by cell: what Pearson's sum and the deviance are made from."""

import jax.numpy as jnp
import numpy as np

from gofjax.engine.base.arrays import xp
from gofjax.engine.base.records import Array, Number, record, replace
from gofjax.numerics.counting import half_deviance
from gofjax.results.result import Stored

# The χ² table is trusted where its error in a 5% test stays near a fifth of a percent.
_LEAST_EXPECTED = 20.0
# With few degrees of freedom the statistic is coarse, which takes larger counts to smooth out.
_LEAST_EXPECTED_ONE_DF = 1000.0
# The deviance's mean is too high by 1 / (6 mean) for each cell; this is the shift allowed, in
# standard deviations.
_SHIFT_ALLOWED = 0.02
_LEAST_OF_NEIGHBOURS = 0.7
# The mean of a cell's deviance is 1 + 1 / (6 × its expected count), as in Williams's correction.
_WILLIAMS = 1 / 6


@record
class Cells(Stored):
    """Observed against expected, from which come χ², the deviance and their tests.

    Make them with `of_counts` or `of_measurements`. If the first axis runs along the rows of the
    data, the cells follow those rows when they are masked or resampled.
    """

    observed: Array
    expected: Array
    residuals: Array
    deviances: Array
    # 0 for a cell that holds no information.
    weight: Array
    # One over the expected count, or 0 for a measurement.
    sparsity: Array
    constraints: Number = 0.0

    @staticmethod
    def of_counts(observed: Array, expected: Array, fixed_total: bool = False) -> "Cells":
        """Poisson counts; or with `fixed_total`, multinomial ones along the last axis."""
        observed, expected = _alike(observed, expected)
        possible = expected >= np.finfo(expected.dtype).tiny  # a GPU keeps smaller numbers
        safe = jnp.where(possible, expected, 1)
        impossible = jnp.where(observed > 0, jnp.inf, 0)
        weight = (possible | (observed > 0)).astype(expected.dtype)
        return Cells(
            observed,
            expected,
            jnp.where(possible, (observed - expected) / jnp.sqrt(safe), impossible),
            2 * half_deviance(observed, expected),
            weight,
            jnp.where(possible, 1 / safe, 0),
            jnp.sum(jnp.max(weight, -1)) if fixed_total else 0.0,
        )

    @staticmethod
    def of_measurements(observed: Array, expected: Array, sigma: Array) -> "Cells":
        """Values with independent normal errors of known size."""
        observed, expected = _alike(observed, expected)
        return Cells.of_pulls(observed, expected, (observed - expected) / sigma)

    @staticmethod
    def of_pulls(observed: Array, expected: Array, pulls: Array) -> "Cells":
        weight = jnp.ones_like(pulls)
        sparsity = jnp.zeros_like(pulls)
        return Cells(observed, expected, pulls, pulls**2, weight, sparsity)

    @staticmethod
    def of_sums(observed: Array, expected: Array, variances: Array, free_total: bool) -> "Cells":
        # Of event weights. Each variance is rescaled to the expected sum, as Pearson's is.
        seen = variances > 0
        each = variances / jnp.where(seen, jnp.maximum(jnp.abs(observed), variances**0.5), 1)
        each = jnp.where(seen, each, jnp.max(each))
        live = seen | (expected != 0)
        # Rare large weights may have missed a cell, so its own may not be far below both sides'.
        sides = jnp.pad(jnp.where(live, each, jnp.inf), 1, constant_values=jnp.inf)
        least = jnp.minimum(sides[:-2], sides[2:])
        each = jnp.maximum(each, jnp.where(least < jnp.inf, _LEAST_OF_NEIGHBOURS * least, 0))
        variances = jnp.where(live, each * jnp.abs(expected), 1)
        if free_total:
            say = expected / variances
            expected *= jnp.sum(say * observed) / jnp.sum(say * expected)
        cells = Cells.of_measurements(observed, expected, jnp.sqrt(variances))
        return replace(cells, weight=live.astype(expected.dtype), constraints=float(free_total))

    @staticmethod
    def joined(parts: list["Cells"]) -> "Cells":
        columns = zip(*(part._columns for part in parts), strict=True)
        return Cells(*map(jnp.concatenate, columns), constraints=sum(p.constraints for p in parts))  # type: ignore[misc]

    def counted(self, count: Array | None) -> "Cells":
        # Flattened, with those along the first axis each taken `count` times.
        cells = self
        if count is not None:
            live = jnp.max(self.weight.reshape(count.shape[0], -1), 1)
            kept = (live @ count) / live.sum() if self.weight.ndim > 1 else 1
            weight = (self.weight.T * count).T
            cells = replace(self, weight=weight, constraints=kept * self.constraints)
        return Cells(*map(jnp.ravel, cells._columns), constraints=cells.constraints)  # type: ignore[misc]

    def merged(self, groups: Array) -> "Cells":
        # Counts are added up within each group. Cells past the last group are left empty.
        both = (self.observed, self.expected)
        observed, expected = (jnp.zeros_like(counts).at[groups].add(counts) for counts in both)
        return replace(Cells.of_counts(observed, expected), constraints=self.constraints)

    def only(self, chosen: Array | slice) -> "Cells":
        return Cells(*(column[chosen] for column in self._columns), constraints=self.constraints)  # type: ignore[misc]

    @property
    def _columns(self) -> list[Array]:
        return list(vars(self).values())[:-1]

    def contributions(self, statistic: str) -> Array:
        """Each cell's share of "pearson" or "deviance"."""
        terms = self.residuals**2 if statistic == "pearson" else self.deviances
        return xp.where(self.weight > 0, terms, 0) * self.weight

    @property
    def freedom(self) -> Array:
        """The degrees of freedom before any parameter is fitted."""
        return self.weight.sum(-1) - self.constraints

    def objection(self, statistic: str, df: Number) -> str | None:
        """Why the χ² table does not hold for these cells, or None if it does."""
        sparsity = np.asarray(self.sparsity)[np.asarray(self.weight) > 0]
        needed = max(_LEAST_EXPECTED, _LEAST_EXPECTED_ONE_DF / df**2)
        if sparsity.max() > 1 / needed:
            return f"a cell expects only {1 / sparsity.max():.3g} and the table needs {needed:.0f}"
        if statistic == "deviance" and _WILLIAMS * sparsity.sum() > _SHIFT_ALLOWED * np.sqrt(
            2 * df
        ):
            return "over this many cells of modest counts the deviance drifts from the χ² table"
        return None


def merging_groups(expected: Array, least: float) -> Array:
    """From the left, close a group once it expects `least`; what is left joins the last one."""
    groups = np.zeros(len(expected), np.int32)
    group = 0
    total = 0.0
    for i, count in enumerate(expected.tolist()):
        groups[i] = group
        total = total + count
        if total >= least:
            group = group + 1
            total = 0.0
    return np.minimum(groups, max(group - 1, 0))


def _alike(observed: Array, expected: Array) -> tuple[Array, Array]:
    seen = np.shape(observed)
    wanted = np.shape(expected)
    sizes = zip(wanted[::-1], seen[::-1], strict=False)
    if len(wanted) > len(seen) or any(n not in (1, m) for n, m in sizes):
        raise ValueError(f"In cells, observed have shape {seen} but expected have {wanted}.")
    return jnp.asarray(observed), jnp.broadcast_to(expected, seen)
