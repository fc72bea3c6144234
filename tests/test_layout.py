"""The rules of docs/architecture.md that no linter checks."""

import ast
import collections
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gofjax as gj

PACKAGE = Path(gj.__file__).parent
SOURCES = {path.relative_to(PACKAGE): path.read_text() for path in PACKAGE.rglob("*.py")}


def holding(pattern):
    return {str(path) for path, text in SOURCES.items() if re.search(pattern, text)}


def test_folders_are_small_and_the_tests_have_no_others():
    sizes = collections.Counter(path.parent for path in SOURCES if path.stem != "__init__")
    assert max(sizes.values()) <= 16
    tests = Path(__file__).parent
    folders = {path.parent.relative_to(tests) for path in tests.rglob("test_*.py")}
    assert folders - {path.parent for path in SOURCES} == {Path("conformance")}


def test_every_module_says_what_it_is_for():
    silent = {str(path) for path, text in SOURCES.items() if not ast.get_docstring(ast.parse(text))}
    assert silent == {"__main__.py"}


def test_one_file_knows_jaxs_private_names_and_none_reads_debug_names():
    assert holding(r"jax\._src|\.get_bind_params\(") == {"engine/base/jax_internals.py"}
    assert not holding(r"debug_info|co_name|(?<![\w.])eval\(")


def test_only_the_engine_knows_a_back_end():
    knowing = holding(r"engine\.backends\.(numpy|xla)")
    # A run within the user's own `jit` is XLA's, whatever the back end, and takes its lanes.
    assert {name for name in knowing if not name.startswith("engine")} == {"batch/replicate.py"}


def test_one_job_draws_toys():
    drawing = {name for name in holding(r"\bredrawn\(") if name.startswith(("inference", "plots"))}
    # The parametric bootstrap is one of several ways to resample, and a plan needs one data set.
    assert drawing == {"inference/bootstrap/schemes.py", "inference/planning/experiments.py"}


@pytest.mark.parametrize("order", ["gofjax, jax.numpy as jnp", "jax.numpy as jnp, gofjax"])
@pytest.mark.parametrize(("setting", "wanted"), [(None, "float64"), ("0", "float32")])
def test_importing_turns_on_64_bit_mode_in_either_order(order, setting, wanted):
    environment = {k: v for k, v in os.environ.items() if k != "JAX_ENABLE_X64"}
    if setting:
        environment["JAX_ENABLE_X64"] = setting
    script = f"import {order}; print(jnp.result_type(float))"
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.stdout.decode().strip() == wanted, done.stderr
