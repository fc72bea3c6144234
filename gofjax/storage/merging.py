"""One result from several jobs that each ran a range of its replicates."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gofjax.batch.origin import Origin
from gofjax.engine.base.records import replace
from gofjax.inference.bootstrap.draws import Draws
from gofjax.inference.calibration.result import TestResult
from gofjax.inference.calibration.simulation import DRAWS_KEPT, from_counts, on_both_sides
from gofjax.model.problem import total


def merge(results: Sequence[Any]) -> Any:
    """Join bootstraps, or simulated tests, that differ only in `first` or `key`."""
    if all(type(result) is Draws and result.source is not None for result in results) and results:
        return _merge_draws(_in_order(results, [result.ranges for result in results]))
    if (
        all(isinstance(r, TestResult) and r.calibration.ranges is not None for r in results)
        and results
    ):
        return _merge_tests(_in_order(results, [result.calibration.ranges for result in results]))
    raise TypeError("results must be a list of bootstraps, or a list of simulated tests.")


def _in_order(results: Sequence[Any], ranges: list[np.ndarray]) -> list[Any]:
    rows = sorted(map(tuple, np.concatenate(ranges).tolist()))
    for before, after in itertools.pairwise(rows):
        if before[:2] == after[:2] and after[2] < before[3]:
            raise ValueError(
                f"Replicates {after[2]:,} to {min(before[3], after[3]) - 1:,} are in two of the "
                "results, and would count twice. Give each job its own first= or key=."
            )
    return [results[i] for i in sorted(range(len(results)), key=lambda i: ranges[i][0].tolist())]


def _require_alike(alike: bool) -> None:
    if not alike:
        raise ValueError(
            "The results are of different fits or analyses, so they cannot be merged. Give tests "
            "that are to be merged their n_resamples."
        )


def _common_origin(origins: list[Origin | None]) -> Origin | None:
    known = [origin for origin in origins if origin is not None]
    latest = {origin.release.tobytes(): origin for origin in known}
    for origin in known:
        peer = latest[origin.release.tobytes()]
        _require_alike(
            np.array_equal(origin.data, known[0].data) and not origin.bars_merge_with(peer)
        )
    return known[0] if known else None


def _merge_draws(parts: list[Draws]) -> Draws:
    first = parts[0]
    for part in parts:
        _require_alike((part.names, part.method) == (first.names, first.method))
        _require_alike(
            np.allclose(part.centre, first.centre, 1e-9, 1e-6 * np.nan_to_num(first.flat_stderr))
        )
        if part.wald is not None and first.wald is not None:
            _require_alike(
                np.allclose(np.diag(part.wald), np.diag(first.wald), 1e-4, 0, equal_nan=True)
            )
    sources: list[Any] = [part.saved().source for part in parts]
    origin = _common_origin([s.made_from for s in sources])
    behaved = sources[0].behaved
    if behaved is not None and behaved.each is not None:
        each = [source.behaved and source.behaved.each for source in sources]
        whole = all(own is not None for own in each)
        behaved = replace(behaved, each=np.concatenate(each) if whole else None)
    runaways = [part.runaways for part in parts if part.runaways is not None]
    return replace(
        first,
        values=np.concatenate([part.values for part in parts]),
        success=np.concatenate([part.success for part in parts]),
        ranges=np.concatenate([part.ranges for part in parts]),
        source=replace(sources[0], made_from=origin, behaved=behaved),
        runaways=np.concatenate(runaways) if runaways else None,
    )


def _merge_tests(parts: list[TestResult]) -> TestResult:
    first = parts[0]
    calibrations: list[Any] = [part.calibration for part in parts]
    for part in parts:
        _require_alike(
            part.name == first.name and np.allclose(part.statistic, first.statistic, 1e-7, 1e-9)
        )
    origin = _common_origin([calibration.origin for calibration in calibrations])
    draws = np.concatenate([c.null_distribution for c in calibrations])[:DRAWS_KEPT]
    extreme, valid = (total(getattr(c, k) for c in calibrations) for k in ("n_extreme", "n_valid"))
    count = total(c.count for c in calibrations)
    ranges = [c.ranges for c in calibrations]
    joined = from_counts(first.statistic, extreme, valid, count, first.calibration.reason)
    joined = replace(joined, null_distribution=draws, ranges=np.concatenate(ranges), origin=origin)
    return replace(
        first, calibration=on_both_sides(joined) if first.calibration.both_sides else joined
    )
