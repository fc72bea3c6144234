"""Every rule against XLA, with each operand shared between lanes or not."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import threadpoolctl
from hypothesis import given
from hypothesis import strategies as st
from jax import lax
from jax._src.interpreters import mlir
from jax.scipy import special
from numpy.testing import assert_allclose, assert_array_equal

import gofjax as gj
from gofjax.engine.backends.numpy.meter import Meter
from gofjax.engine.backends.numpy.program import Lanes, NumpyProgram
from gofjax.engine.backends.numpy.rules.operation import ELEMENTWISE, RULES
from gofjax.engine.base import blas
from gofjax.engine.graph.traits import TRAITS, Unsupported
from gofjax.numerics import elementary, samplers
from gofjax.numerics.special import beta_tails, gamma_tails

LANES = 3
RNG = np.random.default_rng(0)
ODD = np.array([0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 3e9, -3e19, np.inf, -np.inf, np.nan])
WHOLE = np.array([0, 1, -1, 2, 7, -7, 31, 32, 2**31 - 1, -(2**31) + 1], np.int32)


def reals(*shape):
    return RNG.normal(size=(LANES, *shape))


def whole(low, high, *shape):
    return RNG.integers(low, high, size=(LANES, *shape))


def definite(size):
    roots = reals(size + 2, size)
    return roots.swapaxes(1, 2) @ roots


def on_host(function, stacks, batched):
    """Each stack has the lanes first. One that is not `batched` gives its first lane to all."""
    closed = jax.make_jaxpr(function)(*(stack[0] for stack in stacks))
    pairs = zip(stacks, batched, strict=True)
    operands = [np.moveaxis(stack if own else stack[:1], 0, -1).copy() for stack, own in pairs]
    before = [operand.copy() for operand in operands]
    program = NumpyProgram(closed)
    results = program(Meter(), program.operands(list(map(Lanes, operands))))
    for operand, original in zip(operands, before, strict=True):
        assert_array_equal(operand, original)
    return [
        np.broadcast_to(np.moveaxis(r, -1, 0), (len(stacks[0]), *r.shape[:-1])) for r in results
    ]


def assert_as_xla(function, *stacks, rtol=1e-12, atol=1e-13):
    compiled = jax.jit(function)
    for batched in itertools.product([False, True], repeat=len(stacks)):
        found = on_host(function, stacks, batched)
        for lane in range(len(stacks[0])):
            args = (stack[lane * own] for stack, own in zip(stacks, batched, strict=True))
            for ours, theirs in zip(found, jax.tree.leaves(compiled(*args)), strict=True):
                assert (ours[lane].shape, ours.dtype) == (theirs.shape, theirs.dtype)
                if ours.dtype.kind == "f":
                    assert_allclose(ours[lane], theirs, rtol, atol)
                else:
                    assert_array_equal(ours[lane], theirs)


def each(names, module=lax):
    return lambda *args: [getattr(module, name)(*args) for name in names.split()]


def on_pairs(function):
    return lambda a, b: function(*jnp.broadcast_arrays(a[:, None], b))


def casts(x):
    kinds = (bool, np.int32, np.int64, np.uint32, np.uint8, np.float32)
    return [x.astype(kind) for kind in kinds], lax.bitcast_convert_type(x, np.uint64) >> 12


def with_keys(words, number):
    key = jax.random.fold_in(jax.random.wrap_key_data(words), number)
    keys = jax.random.split(key, (2, 3))
    return (
        [jax.random.key_data(k) for k in (keys, keys[1, number % 3], jax.random.key(-number))],
        [jax.random.bits(key, (2, 2), kind) for kind in (np.uint8, np.uint32, np.uint64)],
        jax.vmap(lambda k: jax.random.normal(k, (4,)))(keys[0]),
        jax.random.permutation(key, 6),
        samplers.poisson(key, jnp.array([0.3, 20.0, 500.0])),
        samplers.log_gamma(key, 0.2 + number, (300,)),
    )


def loops(x, count):
    def halve(state):
        inner = lax.while_loop(lambda y: y < count, lambda y: 2 * y + 1, 0)
        return state[0] + 1, state[1] / 2 + x + inner, state[2]

    def add(total, row):
        return total + row * count, (total, 1.0)

    return (
        lax.while_loop(lambda state: state[0] < count, halve, (0, jnp.ones(4), 7.0)),
        jax.vmap(lambda y: lax.while_loop(lambda z: z[0] < count, lambda z: z + 1, y + x))(x),
        lax.scan(add, 0.0, x),
        lax.scan(add, 0.0, x, reverse=True),
        lax.scan(add, 0.0, x[:0]),
        lax.switch(count, [jnp.sin, jnp.zeros_like, lambda y: y * count], x),
        jax.checkpoint(jnp.cos)(x),
    )


def indexing(x, rows):
    first, second = rows[0], rows[1]
    changes = x[0, :3] * jnp.arange(5.0)
    return (
        x[first], x[rows], x[:, rows % 4, 1:3], x[rows, rows], x.at[rows].get(mode="fill"),
        jnp.take_along_axis(x[:3, :, 0], rows[:, None] % 4, 1), jnp.diag(x[:4, :, 0]),
        lax.dynamic_slice(x, (first, second, 0), (2, 2, 5)),
        lax.dynamic_update_slice(x, x[:2, :2] + 1, (first, second, 0)),
        x.at[first].set(0), x.at[rows, 1].add(changes), x.at[rows, 1].add(changes, mode="clip"),
        x.at[rows, 0].max(changes), x.at[rows, 0].min(changes), x.at[rows].multiply(2),
        x.at[rows].subtract(1), jax.vmap(lambda row, i: row.at[i].add(1))(x[:3], rows),
    )  # fmt: skip


def rearranging(x, y):
    return (
        x.T, x.reshape(6, 2), lax.reshape(x, (12,), (1, 0)), x[::-1, 1::2], x[None].squeeze(0),
        jnp.concatenate([x, y]), jnp.stack([x, y, x], 1), jnp.split(x, [1, 3], 1), list(x),
        jnp.tile(x, (2, 1)), lax.pad(x, y[0, 0], [(1, -1, 1), (-1, 2, 0)]), jnp.eye(3, 4) * x,
        jnp.broadcast_to(x[0], (2, 3, 4)), jnp.full((2, 2), y[0, 0]).sum(0),
        jnp.empty(0), jnp.where(x[0, 0] > 0, y, 1.0).sum(1), lax.select_n((x > 0) + 1, x, y, -y),
    )  # fmt: skip


def reducing(x):
    return (
        [each("sum prod max min argmax argmin cumsum cumprod", jnp)(x, axis) for axis in (0, 1)],
        x.sum(), (x > 0).sum(), (x > 0).any(0), (x > -2).all(), x[:0].max(0, initial=-1),
        lax.cummax(x, 1, reverse=True), lax.cummin(x, 0), jnp.sort(x, 0), jnp.argsort(x.round(), 1),
        jnp.lexsort(x.round()), jnp.median(x), x.astype(np.float32).round().sum(0),
    )  # fmt: skip


def products(a, b):
    return (
        a[0, 0] @ b[0, 0], a[0] @ b[0, 0], a[0] @ b[1].T, a[0].T @ b[0],
        jnp.einsum("i,j->ij", a[0, 0], b[0, 0]),
        jnp.einsum("bij,bkj->bik", a, b), jnp.einsum("bij,bik->jkb", a, b), jnp.tensordot(a, b, 3),
        lax.dot(a[0, 0], b[0, 0], dimension_numbers=(((), ()), ((0,), (0,)))),
    )  # fmt: skip


def factorising(square, tall):
    values, vectors = jnp.linalg.eigh(square)
    left, sizes, right = jnp.linalg.svd(tall, full_matrices=False)
    solves = [
        lax.linalg.triangular_solve(
            square, tall.T if side else tall, left_side=side, lower=lower, transpose_a=turned,
            unit_diagonal=side == lower,
        )
        for side, lower, turned in itertools.product([False, True], repeat=3)
    ]  # fmt: skip
    return (
        values, abs(vectors), sizes, left * sizes @ right, jnp.linalg.svdvals(tall), solves,
        jnp.linalg.qr(tall), jnp.linalg.qr(2 * tall, "r"), jnp.linalg.cholesky(square),
        jnp.linalg.cholesky(jnp.stack([square, square - square[0, 0] * (tall[0, 0] > 0) * 9])),
        lax.linalg.lu(tall), jnp.linalg.solve(tall[:4], square), jnp.linalg.inv(square),
        jnp.linalg.slogdet(tall[:4]),
    )  # fmt: skip


def convolving(x, kernel):
    def strided(x, kernel):
        layout = ("NHWC", "HWIO", "NWHC")
        padding = [(2, -1), (1, 3)]
        return lax.conv_general_dilated(x, kernel, (2, 1), padding, (1, 2), (2, 1), layout, 2)

    return (
        [jnp.convolve(x[0, :, 0, 0], kernel[0, :, 0, 0], mode) for mode in ("full", "same")],
        jax.vmap(jnp.convolve)(x[:, 0, 0], kernel[0, 0, :2]),
        strided(x, kernel),
        jax.grad(lambda *both: jnp.sum(strided(*both) ** 2), (0, 1))(x, kernel),
    )


def odd():
    return np.array([RNG.permutation(ODD) for _ in range(LANES)])


def integers(kind=np.int32):
    return np.array([RNG.permutation(WHOLE) for _ in range(LANES)]).astype(kind)


BITS = "bitwise_and bitwise_or bitwise_xor shift_left shift_right_logical shift_right_arithmetic"
CASES = {
    "one float": (
        each(
            "abs acos acosh asin asinh atan atanh cbrt ceil cos cosh exp exp2 expm1 floor log "
            "sign sin sinh sqrt rsqrt square tanh tan neg is_finite logistic round erf erfc "
            "log1p erf_inv"
        ),
        np.where(abs(odd()) == 3e19, 7.0, ODD),
    ),
    "two floats": (
        on_pairs(each("add sub mul div rem max min pow atan2 nextafter eq ne lt le gt ge")),
        odd(),
        odd(),
    ),
    "powers": (lambda x, k: ([x**n for n in range(-3, 6)], x**k, x.round()), odd(), whole(-3, 4)),
    "clamps": (lambda x, y: lax.clamp(y[0], x, y), odd(), reals(len(ODD))),
    "casts": (casts, odd()),
    "integers": (on_pairs(each(f"add sub mul div rem max {BITS}")), integers(), integers()),
    "unsigned": (on_pairs(each(f"div rem {BITS}")), integers("uint32"), integers("uint32")),
    "gammas": (
        lambda x: (
            lax.lgamma(x), special.polygamma(2, 1 + 1 / (1 + x**2)),
            lax.digamma(jnp.where(x == 0, 4, x)),  # releases of JAX differ at 0
        ),
        odd(),
    ),
    "special": (
        lambda a, x: (
            each("igamma igammac")(a, x), each("bessel_i0e bessel_i1e")(x),
            special.betainc(a, x, x / (1 + x)), jax.grad(lambda y: (y * jnp.sin(y)).sum())(x),
        ),
        reals(5) ** 2 + 0.1,
        reals(5) ** 2 + 0.1,
    ),
    "our own": (lambda x: (elementary.log(x), elementary.log1p(x), elementary.sort(x)), odd()),
    "tails": (
        lambda a, x: (
            gamma_tails(a, x), gamma_tails(a, 300 * x), gamma_tails(999 + a, 990 + x),
            jax.vmap(gamma_tails, (0, None))(a + x, x), beta_tails(a, 2.0, x / 99, 1 - x / 99),
        ),
        reals() ** 2 + 0.1,
        4 * reals(6) ** 2,
    ),
    "searching": (
        lambda x, y: [jnp.searchsorted(jnp.sort(x), y, side) for side in ("left", "right")],
        odd(),
        odd(),
    ),
    "keys": (with_keys, whole(0, 2**32, 2).astype(np.uint32), whole(1, 9)),
    "loops": (loops, reals(4), np.array([2, 0, 5])),
    "indexing": (indexing, reals(6, 4, 5), np.array([[0, 2, 2], [9, -1, 1], [3, 7, -9]])),
    "rearranging": (rearranging, reals(3, 4), reals(3, 4)),
    "reducing": (reducing, np.where(whole(0, 12, 3, 4) == 0, np.nan, 2 * reals(3, 4))),
    "products": (products, reals(2, 3, 5), reals(2, 3, 5)),
    "convolving": (convolving, reals(2, 6, 5, 4), reals(2, 3, 2, 6)),
    "factorising": (factorising, definite(4), reals(6, 4)),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_numpy_gives_what_xla_does(name):
    assert_as_xla(*CASES[name], rtol=1e-10)


FROM_JAX_0_12 = {
    "fmuladd": 3, "polynomial": 4, "atan2pi": 2,
    **dict.fromkeys("log2 log2p1 exp2m1 one_minus_square".split(), 1),
    **dict.fromkeys("sinpi cospi tanpi asinpi acospi atanpi".split(), 1),
}  # fmt: skip


@pytest.mark.parametrize("name", FROM_JAX_0_12)
def test_a_primitive_of_the_newest_jax(name):
    found = [primitive for primitive in mlir._lowerings if primitive.name == name]
    if not found:
        pytest.skip("this release of JAX does not have it")
    operands = [np.stack([np.roll(ODD, i)] * LANES) for i in range(FROM_JAX_0_12[name])]
    options = {"accuracy": None} if name == "log2" else {}
    assert_as_xla(lambda *values: found[0].bind(*values, **options), *operands)


def test_every_rule_has_its_traits():
    assert {*ELEMENTWISE, *RULES} <= TRAITS.keys()


def test_the_cases_use_every_rule():
    def primitives(jaxpr):
        for equation in jaxpr.eqns:
            yield equation.primitive.name
            for inner in jax.extend.core.jaxprs_in_params(equation.params):
                yield from primitives(inner)

    traces = (jax.make_jaxpr(f)(*(stack[0] for stack in stacks)) for f, *stacks in CASES.values())
    used = {name for closed in traces for name in primitives(closed.jaxpr)}
    only_in_some_releases = {"empty", "empty2", "unstack", "lt_to", "le_to", *FROM_JAX_0_12}
    assert {*ELEMENTWISE, *RULES} - used - only_in_some_releases == {"dim_as_value"}


@given(st.lists(st.integers(0, 40), min_size=1, max_size=9))
def test_a_lane_that_has_finished_does_no_more_work(counts):
    def count_up(total):
        return lax.while_loop(lambda s: s[0] < total, lambda s: (s[0] + 1, s[1] + s[0]), (0, 0))[1]

    program, counts = NumpyProgram(jax.make_jaxpr(count_up)(0)), np.array(counts)
    meter = Meter()
    assert (program(meter, [counts])[0] == counts * (counts - 1) // 2).all()
    assert meter.elements <= 3 * counts.sum() + len(counts)


def test_subnormal_numbers_are_zero(on_a_cpu):
    def positive(x, given):
        made = (
            jnp.exp(-x),
            jnp.exp(-x / 2) ** 2,
            1e-300 / jnp.exp(x - 700),
            lax.erfc(x**0.5 - 0.4),
        )
        return [value > 0 for value in (*made, given, jnp.exp(-jnp.arange(700.0, 750)))]

    x = np.linspace(700.5, 750, 50) + np.zeros((LANES, 1))
    assert_as_xla(positive, x, np.exp(-x))


def test_a_run_on_several_threads_gives_blas_its_threads_back():
    with threadpoolctl.threadpool_limits(2, "blas"):
        gj.bootstrap_statistic("var", np.arange(500.0), 2000)
        assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {2}


def test_blas_has_one_thread_within_and_its_own_setting_after():
    def threads():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}

    with threadpoolctl.threadpool_limits(2, "blas"):
        with blas.one_thread():
            with blas.one_thread():
                assert threads() == {1}
            assert threads() == {1}
        assert threads() == {2}


def test_float32_sums_keep_their_digits():
    stack = np.full((2, 200_000), 0.1, np.float32)
    assert_allclose(on_host(jnp.sum, [stack], [True])[0], 20_000, rtol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        jnp.fft.fft,
        lambda x: jax.debug.print("{}", x),
        lambda x: x.astype(jnp.bfloat16) + 1,
        lambda x: x.at[:2].apply(jnp.log),
        lambda x: jnp.dot(x, x, precision="BF16_BF16_F32"),
    ],
)
def test_what_numpy_cannot_do_is_refused(function):
    with pytest.raises(Unsupported):
        NumpyProgram(jax.make_jaxpr(function)(np.ones(3)))(Meter(), [np.ones((3, 1))])
