"""A kernel, with its refilled lanes and its substitutes, gives what one lane at a time would."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax
from jax.experimental.ode import odeint
from numpy.testing import assert_allclose, assert_array_equal

import gofjax as gj
from gofjax.engine.backends.job import Job, run_lane
from gofjax.engine.backends.xla import across_lanes, pools
from gofjax.engine.backends.xla.kernel import run_pool
from gofjax.engine.base.keys import as_key
from gofjax.engine.base.records import record, static
from gofjax.engine.graph import vector_math
from gofjax.engine.graph.marks import uneven_loop
from gofjax.numerics import elementary
from gofjax.numerics.linalg import singular_pairs, triangle

rng = np.random.default_rng(0)


@record
class Lookup(Job):
    rows: np.ndarray
    function: object = static()

    size = 1

    def run(self, key, index, careful):
        return self.function(self.rows[index], key), jnp.ones((), bool)


def pooled(job, lanes, platform="cpu"):
    def kernel(job, indices, count):
        return run_pool(job, as_key(0), indices, count, False, lanes, platform)[0]

    return jax.jit(kernel)


def one_by_one(job, indices):
    return jax.jit(lambda job: lax.map(lambda i: run_lane(job, as_key(0), i, False)[0], indices))(
        job
    )


def collatz(start):
    def step(state):
        n, count = state
        return lax.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    return uneven_loop(lambda state: state[0] > 1, step, (start, 0))[1]


def nested(row, key):
    """Loops of every kind, in and around each other, reading values from every level."""

    def attempt(state):
        tries, total = state
        steps = collatz(row[0].astype(int) + tries)
        halves = lax.while_loop(
            lambda v: v > 1, lambda v: v / 2 + jnp.log(row[1]) / 99, 1.0 * steps
        )
        scanned = lax.scan(lambda c, v: (c + v * halves, c), 0.0, row)[0]
        return tries + 1, total + scanned + jax.random.uniform(jax.random.fold_in(key, tries))

    total = uneven_loop(lambda state: state[0] < row[2] % 4, attempt, (0, 0.0))[1]
    return total, collatz(row[3].astype(int)), jnp.ones(2)


@pytest.mark.parametrize(("lanes", "platform"), [(1, "cpu"), (8, "cpu"), (8, "gpu"), (64, "cpu")])
def test_any_number_of_uneven_replicates_in_any_order(lanes, platform):
    job, indices = (
        Lookup(rng.integers(1, 99, (64, 4)) * 1.0, nested),
        rng.permutation(64).astype("i4"),
    )
    kernel, expected = pooled(job, lanes, platform), one_by_one(job, indices)
    for count in (1, 7, 8, 9, 41, 64):
        for found, wanted in zip(kernel(job, indices, np.int32(count)), expected, strict=True):
            assert_allclose(found[:count], wanted[:count], rtol=1e-13)


def test_a_slow_lane_costs_only_its_own_work():
    calls = []

    def count(values):
        calls.append(len(values))
        return values

    def countdown(row, key):
        def step(left):
            return jax.pure_callback(count, left, left, vmap_method="expand_dims") - 1

        return uneven_loop(lambda left: left > 0, step, row)

    lengths = np.where(np.arange(512) % 16 == 0, 100, 4)
    job = Lookup(lengths, countdown)
    assert not pooled(job, 16)(job, np.arange(512, dtype="i4"), np.int32(512)).any()
    # In step with each other, the lanes would take ten times the work.
    assert lengths.sum() <= sum(calls) < 1.6 * lengths.sum()


@pytest.mark.parametrize("terms", [0, 1, 4, 7])
def test_a_light_loop_on_a_gpu_stops_at_the_right_pass(terms):
    def series(row, key):
        def add(state):
            return state[0] + 1, state[1] + row ** state[0]

        shared = lax.while_loop(lambda state: state[0] < terms, add, (0, 0 * row))
        return shared, lax.while_loop(lambda state: state[0] < row[0], add, (0, 0 * row))

    rows = np.arange(8.0)[:, None] + [0, 0.5]
    job = Lookup(rows, series)
    shared, own = pooled(job, 8, "gpu")(job, np.arange(8, dtype="i4"), np.int32(8))
    for (counts, totals), wanted in (shared, [terms] * 8), (own, range(8)):
        assert counts.tolist() == list(wanted)
        for row, count, total in zip(rows, counts, totals, strict=True):
            assert_allclose(total, (row ** np.arange(count)[:, None]).sum(0))


@pytest.mark.parametrize("length", [12, 31, 49, 100, 263])
def test_sums_that_a_gpu_makes_together(length):
    shared, grid = rng.normal(size=length), rng.normal(size=(length, 3))

    def figures(row, key):
        curve = jnp.exp(row[0] * shared) / row[1]
        kept, logs = row - curve, jnp.log(row**2)  # padding would make the log infinite
        image = (row[:, None] * grid + curve[:, None]).ravel()
        centred = row - row.mean()  # which must wait for another sum
        single = row.astype("f4").round() + 1
        draws = jax.random.uniform(key, row.shape)
        totals = kept @ kept, curve @ kept, logs.sum(), row @ shared, image @ image, image.sum()
        others = centred @ centred, single.sum(), (row > 0).sum(), draws @ row, curve[::-1] @ row
        return *totals, *others, kept, jnp.sum(grid * row[2]), row @ grid

    rows = rng.normal(size=(8, length))
    rows[0, 3], rows[1, 5], rows[2, -1] = np.inf, np.nan, 0
    job, indices = Lookup(rows, figures), np.arange(8, dtype="i4")
    together = pooled(job, 8, "gpu")(job, indices, np.int32(8))
    for found, wanted in zip(together, one_by_one(job, indices), strict=True):
        assert found.dtype == wanted.dtype
        assert_allclose(found, wanted, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("length", [12, 13, 49, 100, 263])
def test_sums_sorts_and_products_of_rows(length):
    def figures(row, key):
        pair, clean = jnp.stack([row, row**2]), jnp.nan_to_num(row, posinf=9)
        whole = jnp.sort((9 * clean).astype(int))
        return row.sum(), clean @ clean, pair.sum(1), pair @ pair.T, jnp.sort(row), whole

    rows = rng.normal(size=(8, length)).round(1)
    rows[0, 3], rows[1, [0, 5]], rows[2, -1] = np.inf, np.nan, np.nan
    job, indices = Lookup(rows, figures), np.arange(8, dtype="i4")
    pairs = zip(pooled(job, 8)(job, indices, np.int32(8)), one_by_one(job, indices), strict=True)
    for found, wanted in pairs:
        assert_allclose(found, wanted, rtol=1e-13, atol=1e-13)


@pytest.mark.parametrize(
    ("size", "platform"), [(1, "cpu"), (2, "cpu"), (5, "cpu"), (5, "gpu"), (20, "gpu")]
)
def test_factorisations_keep_small_singular_values(size, platform):
    def factorised(matrix, key):
        return triangle(matrix), *singular_pairs(matrix)

    sizes = np.geomspace(1, 1e-11, size)
    left, right = (np.linalg.qr(rng.normal(size=(8, n, size)))[0] for n in (2 * size, size))
    matrices = left * sizes @ right
    matrices[0], matrices[1, :, 0], matrices[2] = 0, 0, 1e200 * matrices[2]
    job = Lookup(matrices, factorised)
    roots, values, vectors = pooled(job, 8, platform)(job, np.arange(8, dtype="i4"), np.int32(8))
    for matrix, root, found, rows in zip(matrices, roots, values, vectors, strict=True):
        wanted = np.linalg.svd(matrix, compute_uv=False)
        assert_allclose(
            [found, np.linalg.svd(root, compute_uv=False)], [wanted] * 2, 0, 1e-14 * wanted[0]
        )
        assert_allclose(rows @ rows.T, np.eye(size), atol=1e-13)
        unit = wanted[0] or 1
        assert_allclose(np.linalg.norm(matrix / unit @ rows.T, axis=0), wanted / unit, atol=1e-14)


@given(st.lists(st.floats(allow_nan=False, allow_subnormal=False), min_size=11, max_size=11))
def test_the_network_sorts(values):
    column = np.array(values)[:, None]
    assert_array_equal(jax.jit(across_lanes.sorted_columns)(column), np.sort(column, 0))


def test_sines_and_powers_are_right_to_rounding():
    x = np.concatenate(
        [rng.normal(size=50) * scale for scale in (1e-9, 1, 1e3, 1e8)] + [[0, np.pi]]
    )
    for quarters, exact in enumerate((mpmath.sin, mpmath.cos)):
        found = jax.jit(vector_math.sine, static_argnums=1)(x, quarters)
        assert_allclose(
            found, [float(exact(v)) for v in x], 1e-15, 1e-15 * (abs(x) > 1e-3).max() * 0.5
        )
    assert np.isnan(vector_math.sine(np.array([np.inf, np.nan]))).all()
    special = np.array([-np.inf, -3, -2, -1, -0.5, 0, 0.5, 1, 2, 3, 7.7, np.inf, np.nan])
    with np.errstate(all="ignore"):
        assert_allclose(
            jax.jit(vector_math.power)(special[:, None], special),
            special[:, None] ** special,
            1e-14,
        )


def test_log1p_keeps_its_digits_when_compiled():
    t = np.concatenate([np.geomspace(1e-300, 1e300, 61), -np.geomspace(1e-20, 1, 21), [0, np.inf]])
    with np.errstate(divide="ignore"):
        assert_allclose(jax.jit(elementary.log1p)(t), np.log1p(t), 1e-15)
    log_p = -np.geomspace(1e-200, 600, 300)
    wanted = np.where(
        log_p > -1, np.log(-np.expm1(log_p)), np.log1p(-np.exp(np.minimum(log_p, -1)))
    )
    assert_allclose(jax.jit(elementary.complement)(log_p), wanted, 2e-15)


def test_a_gpu_is_sent_no_more_lanes_or_rows_than_a_run_needs():
    demand = pools.Demand(size=100, parameters=20, row_bytes=33)
    assert demand.shape(2**14, 9999, False, "gpu").capacity == 2**14
    assert demand.shape(2**18, 10**8, False, "gpu").lanes == 2**18
    assert [demand.shape(2**18, n, True, "gpu").capacity for n in (1, 5, 200)] == [1, 16, 256]
    small = pools.Demand(size=100, parameters=5, row_bytes=33)
    (shape,) = {small.shape(2**18, n, True, "gpu") for n in (1, 200, 10**5)}
    assert shape.lanes == 4096 and shape.chunks > 1


def test_counts_made_on_the_device_include_the_retried(monkeypatch, always_compiled):
    fit = gj.fit_counts(lambda a, k: a * jnp.exp(-k * np.arange(6.0)), [3, 1, 1, 0, 0, 0], [3, 1])

    def calibration(**options):
        return gj.gof(
            fit, "deviance", method="simulate", n_resamples=3000, key=1, **options
        ).calibration

    with pytest.warns(gj.GofjaxWarning, match="failed"):
        whole = calibration()
        monkeypatch.setattr("gofjax.inference.calibration.simulation.DRAWS_KEPT", 10)
        counted = calibration()
    assert (counted.n_valid, counted.log_upper, counted.log_lower) == (
        whole.n_valid,
        whole.log_upper,
        whole.log_lower,
    )
    assert_array_equal(counted.null_distribution, whole.null_distribution[:10])


def test_a_model_with_its_own_reverse_rule_and_a_fourier_transform():
    x = np.linspace(0, 4, 16)

    def decay(row, key):
        solved = odeint(lambda u, t, k: -k * u, row[0], x, row[1])
        return jnp.fft.irfft(jnp.fft.rfft(solved))

    def slopes(row, key):
        return jax.grad(lambda row: decay(row, key).sum())(row)

    rows = rng.uniform(1, 2, (8, 2))
    found = pooled(Lookup(rows, slopes), 8)(
        Lookup(rows, slopes), np.arange(8, dtype="i4"), np.int32(8)
    )
    shapes = np.exp(-rows[:, 1:] * x)
    assert_allclose(found, np.stack([shapes.sum(1), -rows[:, 0] * (shapes @ x)], 1), rtol=1e-5)
