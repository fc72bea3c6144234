"""A user's operation means what it means in plain JAX, on either engine and on every call."""

import logging
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy.testing import assert_allclose

import gofjax as gj
from gofjax.engine.graph import traits
from tests.engine.operations import (
    AWKWARD,
    COMBINING,
    ELEMENTARY,
    JUMPING,
    MOVING,
    SMOOTH,
    chained,
    dealt,
    finite,
    halvings,
)
from tests.reference import decay

X, Y = np.arange(8.0), np.array([3.02, 1.98, 1.39, 0.87, 0.64, 0.42, 0.25, 0.21])
HANDS, REPLICATES = 8, 64


def assert_as_in_plain_jax(statistic, data, monkeypatch):
    resamples = gj.bootstrap_statistic(lambda v: v, data, REPLICATES, key=0).values
    expected = jax.jit(lambda rows: lax.map(statistic, rows))(resamples)
    for engine in ("numpy", "xla"):
        monkeypatch.setenv("GOFJAX_ENGINE", engine)
        found = gj.bootstrap_statistic(statistic, data, REPLICATES, key=0).samples
        for name, values in expected.items():
            assert_allclose(found[name], values, 1e-11, 1e-12, err_msg=f"{name} by {engine}")


def all_of(chains):
    return lambda v: {name: finite(function(v)) for name, function in chains.items()}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning")
@pytest.mark.parametrize("hand", range(HANDS))
@pytest.mark.parametrize("kind", ["moved", "compared", "combined"])
def test_a_random_statistic(kind, hand, monkeypatch):
    """One operation that only XLA runs sends a whole function there, so the kinds are apart."""
    rng = np.random.default_rng(hand)
    stages = {
        "moved": (JUMPING, MOVING, ELEMENTARY),
        "compared": (MOVING, ELEMENTARY, JUMPING),
        "combined": (ELEMENTARY, {"bounded": lambda v: jnp.tanh(finite(v))}, COMBINING),
    }[kind]
    hands = [dealt(stage, HANDS, seed)[hand] for seed, stage in enumerate(stages)]
    chains = {}
    for i in range(max(map(len, hands))):
        names = [own[i % len(own)] for own in hands]
        steps = [stage[name] for stage, name in zip(stages, names, strict=True)]
        chains[", ".join(names)] = chained(*steps)
    assert_as_in_plain_jax(all_of(chains), rng.permutation(AWKWARD), monkeypatch)


@pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning")
def test_every_elementary_function_of_awkward_values(monkeypatch):
    assert_as_in_plain_jax(all_of(ELEMENTARY), AWKWARD, monkeypatch)


@pytest.mark.parametrize("hand", range(HANDS))
def test_a_random_model(hand, both_ways):
    rng = np.random.default_rng(hand)
    curves = [SMOOTH[name] for name in dealt(SMOOTH, HANDS, 0)[hand]]
    covariate = chained(*(rng.choice(list(own.values())) for own in (ELEMENTARY, JUMPING)))
    x = np.linspace(-2, 2, len(AWKWARD))

    def log_prob(p, data):
        mean = p[0] * jnp.tanh(finite(covariate(data[0])) + x) + sum(f(p[1] + x) for f in curves)
        return -((data[1] - mean) ** 2) / 2 - p @ p / 2

    data = (AWKWARD, rng.normal(size=len(x)))
    fit = gj.mle(log_prob, data, np.array([0.3, 0.2]))

    def total(p, data):
        return log_prob(p, data).sum()

    value, slope, curvature = jax.jit(
        lambda *at: (total(*at), jax.grad(total)(*at), jax.hessian(total)(*at))
    )(fit.theta, data)
    assert_allclose(fit.loglik, value, 1e-12)
    assert_allclose(slope, 0, atol=1e-7)
    assert_allclose(fit.cov, np.linalg.inv(-curvature), 1e-8, 1e-13)


@pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning")
def test_round_numbers_keep_their_first_digit(monkeypatch):
    def digits(v):
        return {"first": jnp.floor(v / 10 ** jnp.floor(jnp.log10(v))), "large": jnp.log10(v) >= 1}

    assert_as_in_plain_jax(digits, np.tile([2.0, 10, 30, 100, 200, 1000], 3), monkeypatch)


@pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning")
def test_a_mean_is_compared_as_in_plain_jax(monkeypatch):
    assert_as_in_plain_jax(lambda v: {"all": v.mean() >= 1}, np.ones(49), monkeypatch)


def within_a_loop(v):
    """The inner loop would not end on the state that the outer one ends with."""

    def step(state):
        doubled = lax.while_loop(lambda s: s < 100, lambda s: 2 * s, state[0])
        return state[0] - 1, state[1] + doubled

    return lax.while_loop(lambda state: state[0] > 0, step, (jnp.sum(v > 0) * 1.0, 0.0))[1]


def behind_a_branch(v):
    return halvings(1 / jnp.maximum(v.mean(), 0))


@jax.custom_jvp
def with_a_rule(v):
    return behind_a_branch(v)


with_a_rule.defjvps(lambda change, value, v: 0 * change.sum())


@pytest.mark.parametrize("loop", [behind_a_branch, within_a_loop, with_a_rule])
@pytest.mark.filterwarnings("ignore::gofjax.GofjaxWarning")
@pytest.mark.timeout(60)
def test_a_guarded_loop_ends_in_any_batch(loop, monkeypatch):
    data = np.linspace(-1, 1.1, 12)
    assert_as_in_plain_jax(lambda v: {"count": loop(v)}, data, monkeypatch)
    direct = gj.bootstrap_statistic(loop, data, REPLICATES, key=0).values
    traced = jax.jit(lambda v: gj.bootstrap_statistic(loop, v, REPLICATES, key=0).values)(data)
    assert_allclose(traced, direct)


def test_a_callback_need_not_say_how_to_batch_it():
    def statistic(v):
        return jax.pure_callback(np.median, jax.ShapeDtypeStruct((), v.dtype), v)

    found, expected = (gj.bootstrap_statistic(f, Y, 50, key=0) for f in (statistic, "median"))
    assert_allclose(np.sort(found.values, 0), np.sort(expected.values, 0))


@pytest.mark.parametrize(
    "share",
    [
        lambda z: 1 / (1 + jnp.exp2(z / np.log(2))),
        lambda z: 1 / (2 + jnp.expm1(z)),
        lambda z: jax.nn.sigmoid(-z),
        lambda z: (1 - jnp.tanh(z / 2)) / 2,
    ],
)
def test_any_spelling_of_a_sigmoid_has_a_clean_limit_at_a_dose_of_zero(share):
    start = {"a": 3.0, "e": 2.0, "n": 2.0}
    expected = gj.curve_fit(lambda x, a, e, n: a / (1 + (x / e) ** n), X, Y, start)
    found = gj.curve_fit(lambda x, a, e, n: a * share(n * np.log(2) * jnp.log2(x / e)), X, Y, start)
    assert_allclose([found.theta, found.flat_stderr], [expected.theta, expected.flat_stderr], 1e-6)


@pytest.mark.parametrize("name", SMOOTH)
def test_this_release_of_jax_leaves_a_small_fit_to_numpy(name, monkeypatch, caplog):
    monkeypatch.setenv("GOFJAX_ENGINE", "numpy")
    caplog.set_level(logging.INFO, "gofjax")
    gj.mle(lambda p, y: -((SMOOTH[name](p + X / 4) - y) ** 2) - p**2, Y, 0.1)
    assert caplog.messages == []


def test_a_fit_under_a_mesh_is_left_to_numpy(monkeypatch, caplog):
    monkeypatch.setenv("GOFJAX_ENGINE", "numpy")
    caplog.set_level(logging.INFO, "gofjax")
    with jax.set_mesh(jax.make_mesh((1,), ("d",))):
        assert gj.curve_fit(lambda x, a, k: a / (1 + k * x), X, Y, [1.0, 1.0], sigma=0.04).success
    assert caplog.messages == []


def test_an_implicit_model_keeps_its_derivative_and_its_program(compilations):
    def model(x, a, k):
        def bisect(f, u):  # whose own derivative is 0
            def halve(i, u):
                return u - jnp.sign(f(u)) * 4 * 0.5**i

            return lax.fori_loop(0, 60, halve, u)

        def excess(u):
            return u + 0.02 * u**3 - decay(x, a, k)

        return lax.custom_root(excess, 0 * x, bisect, lambda g, y: y / g(jnp.ones_like(y)))

    exact = np.asarray(model(X, 3.0, 0.4))
    assert_allclose(gj.curve_fit(model, X, exact, [2.0, 0.3], sigma=0.04).theta, [3, 0.4])
    compilations.clear()
    gj.curve_fit(model, X, exact, [2.0, 0.3], sigma=0.04)
    assert compilations == []


def test_a_rule_declines_an_option_that_it_does_not_know(monkeypatch, caplog):
    monkeypatch.setitem(traits.TRAITS, "cumprod", traits.Traits(frozenset({"axis"})))
    caplog.set_level(logging.INFO, "gofjax")
    draws = gj.bootstrap_statistic(lambda v: jnp.cumprod(v)[2], Y[:5], 10)
    assert_allclose(draws.value, Y[:3].prod())
    assert "NumPy has no rule for the option reverse of cumprod" in caplog.text


def test_the_engine_can_be_chosen(monkeypatch, compilations):
    def fit():
        return gj.curve_fit(lambda x, c: c + 0.125 * x, X, Y, [1.0], sigma=1)

    monkeypatch.setenv("GOFJAX_ENGINE", "NumPy")
    for _ in range(3):
        gj.bootstrap(fit(), 300_000, kind="parametric")
    assert compilations == []
    monkeypatch.setenv("GOFJAX_ENGINE", "xla")
    fit()
    assert "jit(gofjax_estimate)" in compilations
    monkeypatch.setenv("GOFJAX_ENGINE", "gpu")
    with pytest.raises(ValueError, match="GOFJAX_ENGINE must be"):
        fit()


@pytest.mark.parametrize("adjoint", ["ForwardMode", "RecursiveCheckpointAdjoint"])
@pytest.mark.slow
def test_an_adaptive_ode_has_intervals_and_replicates(adjoint):
    import diffrax

    t = np.linspace(0.5, 3, 8)
    y = np.exp(-t) + 0.01 * np.cos(9 * t)

    def solved(t, k):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, k: -k * y),
            *(diffrax.Heun(), 0.0, 3.0, 0.1, 1.0, k),
            saveat=diffrax.SaveAt(ts=t),
            stepsize_controller=diffrax.PIDController(1e-5, 1e-7),
            adjoint=getattr(diffrax, adjoint)(),
        ).ys

    models = (solved, lambda t, k: jnp.exp(-k * t))
    fits = [gj.curve_fit(model, t, y, {"k": 0.8}, sigma=0.01) for model in models]
    assert_allclose(*(gj.conf_int(fit)["k"] for fit in fits), rtol=1e-4)
    assert_allclose(*(gj.bootstrap(fit, 20, kind="parametric", key=0).values for fit in fits), 1e-4)


STRICT = """
import jax, jax.numpy as jnp, numpy as np, gofjax as gj
x, y = np.arange(8.0), np.array([3.02, 1.98, 1.39, 0.87, 0.64, 0.42, 0.25, 0.21])
def fit(y):
    return gj.curve_fit(lambda x, a, k: a * jnp.exp(-k * x), x, y, [1.0, 1.0], sigma=0.04)
print(gj.conf_int(fit(y)), gj.gof(fit(y)), gj.bootstrap(fit(y), 99))
print(jax.jit(lambda y: gj.conf_int(fit(y)))(y), jax.grad(lambda y: fit(y).flat_stderr[1])(y))
print(gj.gof(gj.fit_distribution("gamma", y), n_resamples=99))
print(jax.grad(lambda y: gj.fit_distribution("gamma", y).corr[0, 1])(y))
print(jax.grad(lambda a: gj.families.gamma(shape=a, scale=1).quantile(y / 4).sum())(2.0))
counts = gj.glm("k ~ x", {"x": x, "k": np.round(5 * y)}, "poisson")
print(gj.anova(counts), gj.predict(counts), gj.bootstrap_statistic("median", y))
"""


@pytest.mark.slow
def test_strict_promotion_settings_change_nothing():
    def printed(**settings):
        command = [sys.executable, "-c", STRICT]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]
        return done.stdout

    strict = printed(JAX_NUMPY_RANK_PROMOTION="raise", JAX_NUMPY_DTYPE_PROMOTION="strict")
    assert strict == printed()
