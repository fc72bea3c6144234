"""Keeping finished replicates on disk, so that a run can be resumed or extended."""

import re
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from gofjax.batch import store
from gofjax.batch.executors import Finished, Span
from gofjax.batch.origin import Origin
from gofjax.batch.plan import Plan
from gofjax.batch.runner import Runner
from gofjax.engine.backends.job import Job, Replicate
from gofjax.engine.base.keys import as_key

# Every resumed run repeats its first replicates, which shows any change that its origin does not.
PROBES = 16
# Where the origin cannot be compared, stored replicates are repeated too: from so many files, so
# many in all. Results that take few values say less of a model, and so need more.
_FILES_CHECKED = 16
_REPEATED = 64
_REPEATED_IF_COARSE = 4096
# The share of their range by which replicates may differ from those of another release.
_ACROSS_RELEASES = 2e-3
_PROBE_FILE = "probe.npz"
_CHUNK_FILE = re.compile(r"(\d+)-(\d+)\.npz")
SECONDS_PER_FILE = 1.0
_BYTES_PER_FILE = 2**26
# Refits on two machines agree to this power of the precision, as a share of their range.
_ACROSS_MACHINES = 0.45


class CheckpointError(ValueError):
    """A folder holds another run."""


class Checkpoint:
    """A folder of files, each with the outcomes of a range of replicates."""

    def __init__(self, plan: Plan, job: Job, runner: Runner, stop: int) -> None:
        assert plan.checkpoint is not None
        self.folder = Path(plan.checkpoint)
        probe = runner(0, min(PROBES, stop))
        origin = Origin.of(job)
        self._structure: Any = jax.tree.structure(probe)
        if plan.part_number is not None:
            _open(self.folder, {"kind": "parts", "key": _words(plan.whole_key)}, {})
            self.folder /= f"part-{plan.part_number}"
        identity = {"kind": "checkpoint", "key": _words(plan.key)} | origin.to_json()
        manifest = _open(self.folder, identity, {_PROBE_FILE: _columns(probe)})
        same = manifest is identity or origin.same_model(Origin.from_json(manifest))
        stored = store.read_arrays(self.folder / _PROBE_FILE)
        # Another release may stop its refits at a slightly different place.
        self._slack = _ACROSS_RELEASES * origin.from_other_release(Origin.from_json(manifest))
        if (
            same is False
            or (stored and not _agree(stored, _columns(probe), self._slack))
            or (not (same and stored) and not self._repeats(runner))
        ):
            release = ", or from a release that drew other replicates" if self._slack else ""
            raise CheckpointError(_refusal(self.folder, f"model or analysis{release}"))
        if not stored:
            store.write_arrays(self.folder / _PROBE_FILE, _columns(probe))
        self._waiting: list[tuple[Span, Replicate]] = []
        self._bytes = 0
        self._written = time.monotonic()

    def stored(self, start: int, stop: int) -> Finished:
        """What is on disk of these replicates, in order and once each, less damaged files."""
        for first, last, name in _files(self.folder):
            low = max(first, start)
            high = min(last, stop)
            columns = _read(self.folder / name, last - first) if low < high else None
            if columns and len(columns) == self._structure.num_leaves:
                rows = [column[low - first : high - first] for column in columns.values()]
                yield (low, high), jax.tree.unflatten(self._structure, rows)
                start = high

    def add(self, span: Span, outcome: Replicate) -> None:
        if self._waiting and self._waiting[-1][0][1] != span[0]:
            self.flush()
        self._waiting.append((span, outcome))
        self._bytes += sum(leaf.nbytes for leaf in jax.tree.leaves(outcome))
        if self._bytes > _BYTES_PER_FILE or time.monotonic() - self._written > SECONDS_PER_FILE:
            self.flush()

    def flush(self) -> None:
        waiting = self._waiting
        self._waiting = []
        self._bytes = 0
        self._written = time.monotonic()
        if not waiting:
            return
        joined = jax.tree.map(lambda *rows: np.concatenate(rows), *(part for _, part in waiting))
        name = f"{waiting[0][0][0]:010d}-{waiting[-1][0][1]:010d}.npz"
        try:
            store.write_arrays(self.folder / name, _columns(joined))
        except OSError as error:
            error.add_note(
                f"What {self.folder} already holds is safe. The same call will resume from it."
            )
            raise

    def _repeats(self, runner: Runner) -> bool:
        """Whether a spread of the stored replicates, and the most extreme, come out the same."""
        files = _files(self.folder)
        files = files[:: -(-len(files) // _FILES_CHECKED) or 1]
        for first, last, name in files:
            if not (columns := _read(self.folder / name, last - first)):
                continue
            table = np.column_stack([c.reshape(len(c), -1)[:, :PROBES] for c in columns.values()])
            table = np.nan_to_num(table.astype(float))
            coarse = len(np.unique(table[:_REPEATED], axis=0)) < min(len(table), _REPEATED) / 2
            count = (_REPEATED_IF_COARSE if coarse else _REPEATED) // len(files)
            spread = np.linspace(0, len(table) - 1, count).astype(int)
            rows = np.unique([*spread, *table.argmin(0), *table.argmax(0)])
            fresh = _columns(runner.at((first + rows).astype(np.int32)))
            if not _agree(
                {name: column[rows] for name, column in columns.items()}, fresh, self._slack
            ):
                return False
        return True


def finished_in(folder: Path) -> dict[str, np.ndarray]:
    """Every stored replicate once, in order: its index, its results and whether it succeeded."""
    found = ((np.arange(a, b), _read(folder / name, b - a)) for a, b, name in _files(folder))
    parts = [{"replicate": indices} | columns for indices, columns in found if columns]
    if not parts:
        raise ValueError(f"The checkpoint {folder} holds no finished replicates.")
    whole = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    once = np.unique(whole["replicate"], return_index=True)[1]
    return {name: column[once] for name, column in whole.items()}


def _files(folder: Path) -> list[tuple[int, int, str]]:
    matches = (_CHUNK_FILE.fullmatch(path.name) for path in folder.iterdir())
    return sorted((int(m[1]), int(m[2]), m[0]) for m in matches if m)


def _read(path: Path, count: int) -> dict[str, Any] | None:
    columns = store.read_arrays(path)
    if columns and {len(c) for c in columns.values()} == {count}:
        return columns
    return None


def _open(folder: Path, identity: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    """The folder's manifest, which is `identity` itself if the folder is new."""
    if store.create(folder, identity, arrays):
        return identity
    manifest = store.read_manifest(folder)
    for field, what in (("kind", "kind of analysis"), ("key", "key"), ("data", "data set")):
        if field in manifest and manifest[field] != identity.get(field):
            raise CheckpointError(_refusal(folder, what))
    return manifest


def _words(key: Any) -> list[int]:
    return np.asarray(as_key(key)).tolist()


def _refusal(folder: Path, what: str) -> str:
    return (
        f"The checkpoint {folder} is from another {what}, and was left as it is. Give a new path, "
        "or delete it. gj.load reads the replicates that it holds."
    )


def _columns(outcome: Replicate) -> dict[str, Any]:
    results, success = outcome
    return {f"result_{i}": leaf for i, leaf in enumerate(jax.tree.leaves(results))} | {
        "success": success
    }


def _agree(stored: dict[str, Any], fresh: dict[str, Any], slack: float) -> bool:
    if list(stored) != list(fresh):
        return False
    for old, new in zip(stored.values(), fresh.values(), strict=True):
        old, new = old[: len(new)], new[: len(old)]
        if old.shape != new.shape or old.dtype != new.dtype:
            return False
        rounding = np.finfo(old.dtype).eps if old.dtype.kind == "f" else 0.0
        spread = np.ptp(np.nan_to_num(old.astype(float), posinf=0, neginf=0), axis=0)
        gap = max(rounding**_ACROSS_MACHINES, slack * (rounding > 0)) * spread
        if not np.isclose(old, new, 1e4 * rounding, gap, equal_nan=True).all():
            return False
    return True
