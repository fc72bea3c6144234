"""What intervals ask of the resampling that made some draws, and what is kept of it."""

from typing import Protocol

import numpy as np

from gofjax.batch.origin import Origin
from gofjax.batch.plan import RunOptions
from gofjax.engine.base.arrays import to_host, xp
from gofjax.engine.base.records import Array, Number, record, replace, static
from gofjax.results.result import Stored


@record
class Behaviour(Stored):
    """What the default interval needs to know of an estimate, beyond its replicates."""

    # Resamples of so many independent units, which leave `df` to scatter, are a little too alike.
    units: Number = np.inf
    df: Number = np.inf
    # Whether each quantity responds a little to every row, as a median does not.
    smooth: Array | bool = True
    # Its standard errors and each replicate's, by one formula; None if they would be costly.
    stderr: Array | None = None
    each: Array | None = None
    # Of each quantity's standard error, if a few units decide that. Format version 3 added it.
    error_df: Number = np.inf


def within_strata(behaviour: Behaviour, values: Array) -> Behaviour:
    """A replicate's own error would ignore the strata, so only the replicates' spread is known."""
    return replace(behaviour, stderr=to_host(xp.nanstd(values, 0, ddof=1)))


class Source(Protocol):
    @property
    def repeats_rows(self) -> bool: ...
    def origin(self) -> Origin | None: ...
    def acceleration(self, run: RunOptions) -> Array: ...
    def standard_errors(self, count: int, run: RunOptions) -> tuple[Array | None, Array]: ...
    def behaviour(self, values: Array, run: RunOptions) -> Behaviour: ...


@record
class Remembered(Stored):
    """What is kept of a source once its draws are saved or merged."""

    value: Array
    repeated: bool = static()
    # Format version 1 kept neither of these.
    made_from: Origin | None = None
    behaved: Behaviour | None = None

    def origin(self) -> Origin | None:
        return self.made_from

    @property
    def repeats_rows(self) -> bool:
        return self.repeated

    def acceleration(self, run: RunOptions) -> Array:
        """BCa's measure of how the standard error changes with the true value."""
        return self.value

    def standard_errors(self, count: int, run: RunOptions) -> tuple[Array | None, Array]:
        raise ValueError("Studentizing reruns the replicates, so it needs the original draws.")

    def behaviour(self, values: Array, run: RunOptions) -> Behaviour:
        return self.behaved or Behaviour()
