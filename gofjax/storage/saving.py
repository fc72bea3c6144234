"""Results on disk, as JSON and NumPy arrays. Loading one never runs code."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np

from gofjax.batch import store
from gofjax.batch.origin import Origin
from gofjax.core.layout import Layout
from gofjax.core.records import replace
from gofjax.core.report import Result
from gofjax.core.tabular import Tabular
from gofjax.estimation.regression import Regression
from gofjax.estimation.study import Study
from gofjax.estimation.summaries import Description, Ecdf
from gofjax.hypotheses.bayes import BayesFactor
from gofjax.hypotheses.comparison import Comparison
from gofjax.hypotheses.limits import Limits
from gofjax.hypotheses.power import Power
from gofjax.hypotheses.result import Calibration, TestResult
from gofjax.hypotheses.simple import Decision, ErrorCurve
from gofjax.hypotheses.tables import ContingencyResult
from gofjax.likelihoods.cells import Cells
from gofjax.uncertainty.draws import Draws, Remembered
from gofjax.uncertainty.jackknife import Jackknife
from gofjax.uncertainty.posterior import Posterior
from gofjax.uncertainty.prediction import Prediction
from gofjax.uncertainty.propagation import Linearised
from gofjax.uncertainty.scan import Scan

_ARRAYS = "arrays.npz"
# These names, and the names of their fields, are part of the format.
_TYPES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        Draws,
        Jackknife,
        Posterior,
        Remembered,
        TestResult,
        ContingencyResult,
        Calibration,
        Cells,
        Scan,
        Tabular,
        Study,
        Regression,
        Prediction,
        Power,
        Limits,
        Origin,
        Description,
        Ecdf,
        Linearised,
        BayesFactor,
        ErrorCurve,
        Decision,
    )
}


def save(result: Result, path: str | os.PathLike[str]) -> None:
    """Write any result but a fit or a region to a new folder. Nothing is overwritten."""
    if isinstance(result, Draws) and result.source is not None:
        result = replace(result, source=result.remembered())
    if isinstance(result, Comparison):  # its fits hold functions, which are code
        result = Tabular(result.title, result.columns, result.facts, result.notes)
    arrays: dict[str, np.ndarray] = {}
    manifest = {"kind": "result", "result": _encode(result, arrays)}
    if not store.create(Path(path), manifest, {_ARRAYS: arrays}):
        raise FileExistsError(f"{path} already exists, and was left as it is. Give a new path.")


def load(path: str | os.PathLike[str]) -> Any:
    """The result that `save` wrote."""
    folder = Path(path)
    manifest = store.read_manifest(folder)
    if manifest.get("kind") != "result":
        raise ValueError(f"{folder} is a checkpoint. To read it, repeat the call that made it.")
    arrays = store.read_arrays(folder / _ARRAYS)
    if arrays is None:
        raise ValueError(f"{folder / _ARRAYS} is missing or damaged.")
    return _decode(manifest["result"], arrays)


def _encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, Layout):
        return {
            "layout": _encode(_skeleton(value), arrays),
            "root": value.leaves[0].name.split("[")[0],
        }
    if type(value) in (tuple, list):
        return {type(value).__name__: [_encode(item, arrays) for item in value]}
    if type(value) is dict:
        return {"dict": [[_encode(k, arrays), _encode(v, arrays)] for k, v in value.items()]}
    if isinstance(value, float | np.ndarray | np.generic | jax.Array):
        arrays[name := f"array_{len(arrays)}"] = np.asarray(value)
        return {"array": name}
    if _TYPES.get(type(value).__name__) is not type(value):
        raise TypeError(
            f"A {type(value).__name__} cannot be saved in this format. Use to_json(), or pickle."
        )
    fields = {
        field.name: _encode(getattr(value, field.name), arrays)
        for field in dataclasses.fields(value)
    }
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
            return Layout.of(_decode(skeleton, arrays), root)
        case {"type": name, "fields": fields}:
            return _TYPES[name](**{field: _decode(item, arrays) for field, item in fields.items()})
    return value


def _skeleton(layout: Layout) -> Any:
    """A tree of zeros with this layout; a dict by name if it has classes of another library's."""
    tree = layout.unflatten(np.zeros(layout.size, np.int8))
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: type(node) not in (dict, list, tuple))
    if all(node is None or isinstance(node, np.ndarray | np.generic) for node in nodes):
        return tree
    return {leaf.name: np.zeros(leaf.shape, np.int8) for leaf in layout.leaves}
