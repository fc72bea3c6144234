"""Rebuild the reference from the docstrings, and the README's picture."""

import ast
import inspect
from pathlib import Path

import gofjax as gj

DOCS = Path(__file__).parent
SECTIONS = {
    "Fitting": ["fitting", "solvers"],
    "Regression": ["regressions"],
    "Likelihoods": ["likelihoods", "model", "engine"],
    "Families": ["distributions"],
    "Inference": ["inference"],
    "Workspaces": ["workspaces"],
    "Plots": ["plots"],
    "Results and storage": ["results", "storage"],
}
PREFACE = """# Reference

Built from the docstrings by `make docs`. `**run` stands for `batch`, `executor`, `checkpoint` and
`first`, which [Scale](scale.md) describes. `key` is an integer or a JAX key.
"""
# Their members are listed once, under their own names.
BASES = ("Result", "Stored", "Tabular", "StandIn")


def call_form(name, function):
    """The signature as it is written, without annotations."""
    arguments = ast.parse(inspect.getsource(function)).body[0].args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"gj.{name}({ast.unparse(arguments)})"


def entry(name):
    thing = getattr(gj, name)
    lines = [f"### {name}", ""]
    if inspect.isfunction(thing):
        lines += [f"`{call_form(name, thing)}`", ""]
    lines.append(inspect.cleandoc(thing.__doc__))
    if inspect.isclass(thing):
        members = [
            (k, getattr(v, "fget", getattr(v, "__func__", v)))
            for kind in thing.__mro__
            if kind.__module__.startswith("gofjax")
            and (kind is thing or kind.__name__ not in BASES)
            for k, v in vars(kind).items()
            if not k.startswith("_")
        ]
        told = [(k, v.__doc__) for k, v in members if inspect.isfunction(v) and v.__doc__]
        lines += [""] * bool(told) + [f"- `{k}`: {' '.join(text.split())}" for k, text in told]
    return "\n".join(lines)


def reference():
    names = [name for name in gj.__all__ if name != "families"]
    parts = [PREFACE.strip()]
    for title, folders in SECTIONS.items():
        own = [
            name
            for name in names
            if inspect.unwrap(getattr(gj, name)).__module__.split(".")[1] in folders
        ]
        parts += [f"## {title}", *map(entry, sorted(own, key=str.lower))]
    return "\n\n".join(parts) + "\n"


def picture():
    import matplotlib.pyplot as plt
    import numpy as np

    conc = [0.02, 0.02, 0.06, 0.06, 0.11, 0.11, 0.22, 0.22, 0.56, 0.56, 1.1, 1.1]
    rate = [76, 47, 97, 107, 123, 139, 159, 152, 191, 201, 207, 200]
    fit = gj.curve_fit(lambda x, Vm, K: Vm * x / (K + x), conc, rate, [200, 0.1])
    counts = np.random.default_rng(2).poisson(1.5, 200)
    test = gj.chisquare(counts, np.full(200, 1.5), sampling="poisson", statistic="deviance")
    figure, axes = plt.subplots(1, 3, figsize=(13, 3.9), layout="constrained")
    gj.plot(fit, axes[0], xlabel="concentration", ylabel="rate")
    gj.plot(gj.bootstrap(fit, kind="parametric"), axes[1])
    gj.plot(test, axes[2])
    figure.savefig(DOCS / "overview.png", dpi=90)


if __name__ == "__main__":
    (DOCS / "reference.md").write_text(reference())
    picture()
