"""Like terms of a sum are solved as one, which must change nothing."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose

import gofjax as gj
from gofjax.engine.backends.numpy import interpreter
from gofjax.likelihoods import stack

X = np.linspace(0.2, 3, 12)
GROUPS = 4


def decay(x, a, k):
    return a * jnp.exp(-k * x)


def curves(count=GROUPS, model=decay, missing=False, **options):
    rng = default_rng(count)
    ys = [(2 + i) * np.exp(-0.7 * X) + 0.05 * rng.normal(size=12) for i in range(count)]
    for i, y in enumerate(ys if missing else ()):
        y[i] = np.nan
    parts = [
        gj.curve(model, X + i / 100, 0.05, nan_policy="omit").renamed(a=f"a{i}")
        for i in range(count)
    ]
    return sum(parts), ys, {f"a{i}": 1.0 for i in range(count)} | {"k": 1.0}, options


def mixed():
    likelihood, ys, start, _ = curves()
    longer = np.linspace(0, 1, 20)
    likelihood += gj.curve(decay, longer, 0.1).renamed(a="a0") + gj.constraint({"k": (0.6, 0.1)})
    return likelihood, [*ys, 2 * np.exp(-0.7 * longer)], start, {}


def masked_counts():
    parts = [gj.counts(lambda a, k, i=i: decay(X + i, a, k)).renamed(a=f"a{i}") for i in range(3)]
    seen = default_rng(0).poisson(40 * np.exp(-0.3 * X), (3, 12))
    data = [np.ma.array(row, mask=np.arange(12) <= i) for i, row in enumerate(seen)]
    return sum(parts), data, {"k": 0.5, "a0": 30, "a1": 30, "a2": 30}, {}


def samples(family, own, start):
    parts = [gj.sample(family).renamed(**{own: f"p{i}"}) for i in range(3)]
    data = list(default_rng(0).gamma(3, size=(3, 21)))
    return sum(parts), data, start | {f"p{i}": 1.0 for i in range(3)}, {}


def vectors():
    def line(x, w, c):
        return w[0] * x + w[1] * x**2 + c

    parts = [gj.curve(line, X, 0.1).renamed(w=f"w{i}") for i in range(3)]
    start = {"c": 0.0} | {f"w{i}": np.ones(2) for i in range(3)}
    return sum(parts), list(default_rng(0).normal(size=(3, 12))), start, {}


SUMS = {
    "curves": curves,
    "missing rows": lambda: curves(missing=True),
    "one held": lambda: curves(fixed={"a1": 3.0}),
    "shared held": lambda: curves(fixed={"k": 0.7}),
    "on a bound": lambda: curves(bounds={"a2": (0, 3.5)}),
    "kinks": lambda: curves(model=lambda x, a, k: a * jnp.maximum(1 - k * x, 0.2)),
    "mixed": mixed,
    "masked counts": masked_counts,
    "gammas": lambda: samples("gamma", "scale", {"shape": 2.0}),
    "laplaces": lambda: samples("laplace", "loc", {"scale": 1.0}),
    "vectors": vectors,
}


@pytest.mark.parametrize("name", SUMS)
def test_stacking_changes_no_figure(name, monkeypatch):
    likelihood, data, start, options = SUMS[name]()

    def figures():
        fit = gj.fit(likelihood, data, start, **options)
        draws = gj.bootstrap(fit, 8, kind="parametric", key=0)
        return fit, jax.tree.leaves((fit.theta, fit.cov, fit.summary, fit.status, draws.values))

    fit, together = figures()
    assert len(stack.stacked(fit.problem).terms) < len(fit.problem.terms)
    monkeypatch.setattr(stack, "_FEWEST", 1000)
    monkeypatch.setattr("gofjax.engine.base.program_cache._programs", collections.OrderedDict())
    for ours, theirs in zip(together, figures()[1], strict=True):
        assert_allclose(ours, theirs, rtol=1e-7, atol=1e-12)


def test_a_stack_has_the_derivatives_of_its_terms():
    likelihood, ys, start, _ = curves()

    def rate(shift):
        return gj.fit(likelihood, [ys[0], ys[1] + shift, *ys[2:]], start).params["k"]

    assert_allclose(jax.grad(rate)(0.0), (rate(1e-5) - rate(-1e-5)) / 2e-5, rtol=1e-5)


def test_the_program_does_not_grow_with_the_terms(monkeypatch):
    sizes, plain = [], interpreter.NumpyProgram.extent

    def noting(program, lengths):
        sizes.append((extent := plain(program, lengths)).equations)
        return extent

    monkeypatch.setattr(interpreter.NumpyProgram, "extent", noting)
    for count in (40, 120):
        assert gj.fit(*curves(count)[:3]).success
    assert max(sizes) < 1.1 * min(sizes)
