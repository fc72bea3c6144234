"""What a run was made from, so that a checkpoint or a merge can tell it from another."""

import hashlib
from typing import Any

import jax
import numpy as np

from gofjax.batch.provenance import Stated, observations_in
from gofjax.engine.backends.job import Job
from gofjax.engine.base.records import Array, record
from gofjax.engine.graph.description import described
from gofjax.engine.snapshots.program import Program
from gofjax.results.result import Stored

# Raise this whenever the operations or the leaves of any job change. Runs from before are then
# known by their results, and not refused.
SCHEME = 10
# By a float's bytes. Numbers from a fit may differ this much from one machine to another.
_NEARLY = {8: 1e-7, 4: 1e-4}
# In float64, those from a converged fit usually agree to this.
_ROUNDING = 1e-11


@record
class Origin(Stored):
    """`data`, `operations` and `release` are SHA-256 digests, as bytes.

    `numbers` sums up the rest of what the user said: x, errors, bounds, held values, labels, and
    whatever the functions read.
    """

    data: Array
    operations: Array
    numbers: Array
    tolerance: Array
    # Operations are written differently by other releases of JAX. Zero where they tell too little.
    release: Array

    @staticmethod
    def of(job: Job) -> "Origin":
        programs: list[Program] = []
        arrays: list[np.ndarray] = []
        _gather(job, False, programs, arrays)
        descriptions = [program.code.description for program in programs]
        operations = described([(own.text, own.sizes) for own in descriptions]).digest
        numbers = [number for own in descriptions for number in own.numbers]
        numbers += [total for array in arrays for total in _sums(array)]
        narrowest = min((a.itemsize for a in arrays if a.dtype.kind == "f"), default=8)
        calls_back = any(callable(own) for one in programs for own in one.code.findings.opaque)
        return Origin(
            _digest(
                *(np.ascontiguousarray(array, "<f8").tobytes() for array in observations_in(job))
            ),
            _digest(operations.encode(), described([a.shape for a in arrays]).digest.encode()),
            np.array(numbers, float),
            np.array(_NEARLY[max(narrowest, 4)]),
            _digest(f"{jax.__version__} {SCHEME}".encode()) * np.uint8(not calls_back),
        )

    def same_model(self, other: "Origin | None") -> bool | None:
        """Whether the model and the analysis are the same, or None if that cannot be told.

        It cannot if their numbers are only nearly equal. An estimate's last digits differ between
        machines, but two thresholds on a timestamp may differ by as little.
        """
        if other is None or not self.release.any() or (self.release != other.release).any():
            return None
        if not np.array_equal(self.operations, other.operations):
            return False
        if np.array_equal(self.numbers, other.numbers, equal_nan=True):
            return True
        if self.numbers.shape != other.numbers.shape:
            return False
        nearly = np.allclose(self.numbers, other.numbers, self.tolerance, 0, equal_nan=True)
        return None if nearly else False

    def bars_merge_with(self, other: "Origin") -> bool:
        """Whether they are known to be of different models, where no replicate can be repeated."""
        same = self.same_model(other)
        if same is not None or not self.release.any() or self.from_other_release(other):
            return same is False
        rounding = _ROUNDING if self.tolerance <= _NEARLY[8] else self.tolerance
        return not np.allclose(self.numbers, other.numbers, rounding, 0, equal_nan=True)

    def from_other_release(self, other: "Origin | None") -> bool:
        return other is None or bool((self.release != other.release).any())

    def to_json(self) -> dict[str, Any]:
        return {
            name: value.tobytes().hex() if value.dtype == np.uint8 else value.tolist()
            for name, value in vars(self).items()
        }

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Origin | None":
        """None for a manifest of format version 1, which names only the data."""
        if "operations" not in fields:
            return None
        values = (fields[name] for name in Origin.__annotations__)
        arrays = (
            np.frombuffer(bytes.fromhex(v), np.uint8) if type(v) is str else v for v in values
        )
        return Origin(*map(np.asarray, arrays))


def _gather(tree: Any, stated: bool, programs: list[Program], arrays: list[np.ndarray]) -> None:
    """Collect what the user `stated`. Floats elsewhere are estimates, and follow from that."""
    for node in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Program | Stated)):
        if isinstance(node, Program):
            programs.append(node)
            arrays += map(np.asarray, node.constants)
        elif isinstance(node, Stated):
            _gather(node.stated(), True, programs, arrays)
        elif (array := np.asarray(node)).dtype.kind in ("biuf" if stated else "biu"):
            arrays.append(array)


def _sums(array: np.ndarray) -> list[float]:
    """Sums that a change or a move of any entry alters, and in which nothing cancels."""
    flat = np.ravel(array.real + array.imag if array.dtype.kind == "c" else array).astype(float)
    uneven = 1.5 + np.cos(2.4 * np.arange(len(flat)))
    finite = np.isfinite(flat)
    flat = np.where(finite, flat, 0) / max(4 * len(flat), 1)
    return [uneven @ part for part in (np.maximum(flat, 0), np.maximum(-flat, 0), ~finite)]


def _digest(*parts: bytes) -> np.ndarray:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return np.frombuffer(digest.digest(), np.uint8)
