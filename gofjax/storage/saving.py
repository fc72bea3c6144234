"""Results on disk, as JSON and NumPy arrays. Loading one never runs code."""

import dataclasses
import importlib
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from gofjax.batch import store
from gofjax.batch.checkpoint import finished_in
from gofjax.inputs.layout import Layout
from gofjax.results.result import Result, Stored, unwrapped
from gofjax.results.tabular import Tabular

_ARRAYS = "arrays.npz"


def save(result: Result, path: str | os.PathLike[str]) -> None:
    """Write any result to a new folder. Nothing is overwritten.

    A fit keeps its estimates and covariance, and not its data or its model, which is code.
    """
    arrays: dict[str, np.ndarray] = {}
    manifest = {"kind": "result", "result": _encode(unwrapped(result), arrays)}
    if not store.create(Path(path), manifest, {_ARRAYS: arrays}):
        raise FileExistsError(f"{path} already exists, and was left as it is. Give a new path.")


def load(path: str | os.PathLike[str]) -> Any:
    """The result that `save` wrote; or from a checkpoint, a table of its finished replicates."""
    folder = Path(path)
    manifest = store.read_manifest(folder)
    if manifest.get("kind") == "parts":
        raise ValueError(f"{folder} has a checkpoint for each run. Load one, such as part-0.")
    if manifest.get("kind") != "result":
        return _replicates(folder)
    arrays = store.read_arrays(folder / _ARRAYS)
    if arrays is None:
        raise ValueError(f"{folder / _ARRAYS} is missing or damaged.")
    return _decode(manifest["result"], arrays)


def _replicates(folder: Path) -> Tabular:
    columns: dict[str, np.ndarray] = {}
    for name, rows in finished_in(folder).items():
        places = np.ndindex(rows.shape[1:])
        columns |= {f"{name}{list(place) or ''}": rows[:, *place] for place in places}
    return Tabular("Finished replicates", columns)


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, Layout):
        root = value.leaves[0].name.split("[")[0]
        labels = {leaf.name: leaf.labels for leaf in value.leaves if leaf.labels}
        return {"layout": _encode(_skeleton(value), arrays), "root": root, "labels": labels}
    if type(value) in (tuple, list):
        return {type(value).__name__: [_encode(item, arrays) for item in value]}
    if isinstance(value, dict):
        return {"dict": [[_encode(k, arrays), _encode(v, arrays)] for k, v in value.items()]}
    if isinstance(value, float | np.ndarray | np.generic | jax.Array):
        arrays[name := f"array_{len(arrays)}"] = np.asarray(value)
        return {"array": name}
    if Stored.kinds.get(type(value).__name__) is not type(value):
        raise TypeError(f"A {type(value).__name__} cannot be saved. Only what gofjax returns can.")
    value = value.saved()
    fields = {f.name: _encode(getattr(value, f.name), arrays) for f in dataclasses.fields(value)}
    return {"type": type(value).__name__, "fields": fields}


def _decode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    match value:
        case {"array": name}:
            return arrays[name][()]
        case {"tuple": items}:
            return tuple(_decode(item, arrays) for item in items)
        case {"list": items}:
            return [_decode(item, arrays) for item in items]
        case {"dict": pairs}:
            return {_decode(k, arrays): _decode(v, arrays) for k, v in pairs}
        case {"layout": skeleton, "root": root}:
            return Layout.of(_decode(skeleton, arrays), root).labelled(value.get("labels", {}))
        case {"type": name, "fields": fields}:
            decoded = {field: _decode(item, arrays) for field, item in fields.items()}
            return _kind(name)(**_upgraded(name, decoded)).restored()
    return value


def _kind(name: str) -> type[Stored]:
    for public in importlib.import_module("gofjax").__all__ if name not in Stored.kinds else ():
        getattr(importlib.import_module("gofjax"), public)  # which defines its kinds
    if name not in Stored.kinds:
        raise ValueError(f"This release has no result called {name!r}. Upgrade gofjax.")
    return Stored.kinds[name]


def _upgraded(kind: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Format version 1 kept some figures only inside sentences, and 2 had one other name."""
    if kind == "Propagated" and "venue" in fields:
        fields["site"] = fields.pop("venue")
    if kind == "Calibration" and "method" in fields:
        fields["reason"] = fields.pop("method")
        if fields["n_valid"] is not None:
            fields["count"] = int(np.max(fields["n_valid"] + fields["n_failed"]))
            fields["reason"] = fields["reason"].split(" replicates, ", 1)[1]
    if kind == "Power" and "alpha" not in fields:
        fields["alpha"] = float(fields["facts"]["α"])
    return fields


def _skeleton(layout: Layout) -> Any:
    """A tree of zeros with this layout; a dict by name if it has classes of another library's."""
    tree = layout.unflatten(np.zeros(layout.size, np.int8))
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: type(node) not in (dict, list, tuple))
    if all(node is None or isinstance(node, np.ndarray | np.generic) for node in nodes):
        return tree
    return {leaf.name: np.zeros(leaf.shape, np.int8) for leaf in layout.leaves}
