"""What a run was made from, so that a checkpoint or a merge can tell it from another."""

import hashlib
import re
from typing import Any

import jax
import numpy as np

from gofjax.batch.kernel import Job
from gofjax.core.parameters import Space
from gofjax.core.records import Array, record
from gofjax.core.result import Stored
from gofjax.core.tracing import Program
from gofjax.likelihoods.model import Model

# Raise this whenever the operations or the leaves of any job change. Runs from before are then
# known by their results, and not refused.
SCHEME = 7
_FRACTION = re.compile(r"(?<![\w.])\d+(?:\.\d+(?:e[-+]\d+)?|e[-+]\d+)\b")
# Numbers that come from a fit differ in their last digits from one machine or start to another.
_SAME = {8: 1e-7, 4: 1e-4}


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
        text = "".join(program.code.text for program in programs)
        numbers = [*map(float, _FRACTION.findall(text)), *(n for a in arrays for n in _sums(a))]
        narrowest = min((a.itemsize for a in arrays if a.dtype.kind == "f"), default=8)
        calls_back = any(program.code.findings.opaque for program in programs)
        return Origin(
            _digest(*(np.ascontiguousarray(array, "<f8").tobytes() for array in job.inputs())),
            _digest(_FRACTION.sub("", text).encode(), repr([a.shape for a in arrays]).encode()),
            np.array(numbers, float),
            np.array(_SAME[max(narrowest, 4)]),
            _digest(f"{jax.__version__} {SCHEME}".encode()) * np.uint8(not calls_back),
        )

    def same_model(self, other: "Origin | None") -> bool | None:
        """Whether the model and the analysis are the same, or None if that cannot be told."""
        if other is None or not self.release.any() or (self.release != other.release).any():
            return None
        return bool(
            np.array_equal(self.operations, other.operations)
            and self.numbers.shape == other.numbers.shape
            and np.allclose(self.numbers, other.numbers, self.tolerance, 0)
        )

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
    kinds = (Program, Space) if stated else (Program, Space, Model)
    for node in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kinds)):
        if isinstance(node, Program):
            programs.append(node)
            arrays += map(np.asarray, node.constants)
        elif isinstance(node, Space):
            held = node.values[np.array(node.held, int)]
            arrays += map(np.asarray, (node.lower, node.upper, held))
        elif isinstance(node, Model):
            _gather(node, True, programs, arrays)
        elif (array := np.asarray(node)).dtype.kind in ("biuf" if stated else "biu"):
            arrays.append(array)


def _sums(array: np.ndarray) -> list[float]:
    """Sums that a change or a move of any entry alters, and in which nothing cancels."""
    flat = np.ravel(array.real + array.imag if array.dtype.kind == "c" else array).astype(float)
    uneven, finite = 1.5 + np.cos(2.4 * np.arange(len(flat))), np.isfinite(flat)
    flat = np.where(finite, flat, 0) / max(4 * len(flat), 1)
    return [uneven @ part for part in (np.maximum(flat, 0), np.maximum(-flat, 0), ~finite)]


def _digest(*parts: bytes) -> np.ndarray:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return np.frombuffer(digest.digest(), np.uint8)
