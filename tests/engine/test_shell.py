"""The shell steps aside under a transform, and the layers above the models keep out of them."""

import ast
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import gofjax as gj
from gofjax.engine.base.shell import holds, inspects, require_direct

PACKAGE = Path(gj.__file__).parent


@inspects(otherwise=-1)
def largest(values):
    return float(jnp.max(values))


def test_values_are_read_wherever_they_can_be():
    known = jnp.arange(3.0)
    assert largest(known) == 2 and holds(known > 1) and not holds(known > 2)
    assert jax.jit(lambda x: (largest(known), largest(x), holds(x > 1)))(known) == (2, -1, False)
    with pytest.raises(ValueError, match="A plot needs to see the values"):
        jax.jit(lambda x: require_direct("A plot", x))(known)


def names_in(path):
    nodes = ast.walk(ast.parse(path.read_text()))
    return {getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes}


@pytest.mark.parametrize("layer", ["solvers", "fitting", "inference", "plots"])
def test_analyses_ask_neither_whether_values_are_traced_nor_which_model_it_is(layer):
    homes = [PACKAGE / name for name in ("likelihoods", "regressions", "workspaces")]
    names = {name for home in homes for path in home.rglob("*.py") for name in names_in(path)}
    models = {name for name in names - {None, "Model"} if name.endswith("Model")}
    assert {"RegressionModel", "WorkspaceModel", "CurveModel"} <= models
    models |= {"Gaussian", "Tally", "Unbinned", "WeightedCells"}
    for path in (PACKAGE / layer).rglob("*.py"):
        assert not names_in(path) & {"is_traced", "under_transform", *models}, path
