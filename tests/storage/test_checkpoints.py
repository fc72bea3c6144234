import errno
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gofjax as gj
from gofjax.batch import checkpoint, runner
from tests.batch.test_scale import SCRIPT
from tests.reference import CONC, RATE, ROOT, enzyme, line

STORED = Path(__file__).parent / "version_1"


@pytest.fixture(scope="module")
def fit():
    return gj.curve_fit(enzyme, CONC, RATE, [200, 0.1], sigma=10)


@pytest.fixture
def computed(monkeypatch):
    """The spans that were run, apart from the probe."""
    spans, plain = [], runner.Runner.__call__

    def counting(self, start, stop, *more):
        spans.extend([(start, stop)] * ((start, stop) != (0, checkpoint.PROBES)))
        return plain(self, start, stop, *more)

    monkeypatch.setattr(runner.Runner, "__call__", counting)
    return spans


def draws(fit, count=20_000, **options):
    return gj.bootstrap(fit, count, kind="parametric", **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_is_resumed_and_extended(fit, tmp_path, computed, always_compiled):
    expected = draws(fit).values
    draws(fit, 5000, checkpoint=tmp_path)
    computed.clear()
    assert_array_equal(draws(fit, 3000, checkpoint=tmp_path, batch=7).values, expected[:3000])
    assert not computed
    assert_array_equal(draws(fit, checkpoint=tmp_path).values, expected)
    assert min(computed)[0] == 5000


def test_another_runs_checkpoint_is_refused_and_left_alone(fit, tmp_path):
    draws(fit, 100, checkpoint=tmp_path / "run")
    (tmp_path / "notes.txt").write_text("mine")
    before, nudged = contents(tmp_path), RATE + 1e-9 * (CONC > 1)
    for message, other, options in (
        ("another key", fit, {"key": 1}),
        ("another data set", gj.curve_fit(enzyme, CONC, nudged, [200, 0.1], sigma=10), {}),
        ("another model", gj.curve_fit(enzyme, CONC, RATE, [200, 0.1], sigma=10.01), {}),
        ("another model", gj.curve_fit(line, CONC, RATE, [0, 0], sigma=10), {}),
        ("not a gofjax", fit, {"checkpoint": tmp_path}),
        ("not a gofjax", fit, {"checkpoint": tmp_path / "notes.txt"}),
    ):
        with pytest.raises(ValueError, match=message):
            draws(other, 200, **{"checkpoint": tmp_path / "run"} | options)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")])
def test_an_interrupted_write_loses_nothing(
    fit, tmp_path, monkeypatch, computed, always_compiled, on_a_cpu, fault
):
    plain, writes = np.savez, []

    def failing(file, **arrays):
        writes.append(plain(file, **arrays))
        if len(writes) > 4:
            file.truncate(100)
            raise fault

    with monkeypatch.context() as patch, pytest.raises(type(fault)):
        patch.setattr(checkpoint, "SECONDS_PER_FILE", 0)
        patch.setattr(np, "savez", failing)
        draws(fit, checkpoint=tmp_path)
    kept = sorted(tmp_path.glob("0*.npz"))
    assert len(kept) == 3 and not list(tmp_path.glob(".*"))
    kept[1].write_bytes(kept[1].read_bytes()[:-200])
    computed.clear()
    resumed = draws(fit, checkpoint=tmp_path).values
    assert min(computed)[0] == int(kept[1].name[:10])
    assert_array_equal(resumed, draws(fit).values)


def test_two_processes_share_a_checkpoint_and_are_killed(fit, tmp_path, computed, always_compiled):
    folder = tmp_path / "run"
    script = f"{SCRIPT}gj.bootstrap(fit, 10**8, kind='parametric', checkpoint={str(folder)!r})"
    writers = [subprocess.Popen([sys.executable, "-c", script], cwd=ROOT) for _ in range(2)]
    try:
        while len(list(folder.glob("0*.npz"))) < 3:
            assert all(writer.poll() is None for writer in writers)
            time.sleep(0.1)
    finally:
        for writer in writers:
            writer.kill()
            writer.wait()
    done = max(int(path.stem[11:]) for path in folder.glob("0*.npz"))
    resumed = draws(fit, done + 1000, checkpoint=folder).values
    assert min(computed)[0] == done
    assert_array_equal(resumed, draws(fit, done + 1000).values)


def test_an_analysis_of_several_runs_resumes(tmp_path, computed):
    def power(mean):
        options = {
            "sizes": 5,
            "tests": {"mean": np.mean},
            "fixed": {"scale": 1},
            "checkpoint": tmp_path,
        }
        return gj.power("normal", {"loc": 0}, {"loc": mean}, n_resamples=500, **options)["power"]

    first = power(1)
    computed.clear()
    assert power(1) == first and not computed
    with pytest.raises(ValueError, match="another"):
        power(2)


def test_separate_jobs_are_saved_and_merged(fit, tmp_path):
    whole = draws(fit, 3000)
    for i, first in enumerate((2000, 0, 1000)):
        gj.save(draws(fit, 1000, first=first), tmp_path / f"job{i}")
    parts = [gj.load(tmp_path / f"job{i}") for i in range(3)]
    merged = gj.merge(parts)
    assert_array_equal(merged.samples["K"], whole.samples["K"])
    assert_allclose(merged.conf_int(method="bca")["K"], whole.conf_int(method="bca")["K"])
    with pytest.raises(ValueError, match="twice"):
        gj.merge([merged, parts[0]])
    with pytest.raises(FileExistsError):
        gj.save(whole, tmp_path / "job0")
    tests = [
        gj.chisquare([3, 1, 5], [3, 3, 3], n_resamples=n, first=i)
        for i, n in ((0, 400), (400, 600), (0, 1000))
    ]
    gj.save(tests[0], tmp_path / "test")
    assert repr(gj.merge([gj.load(tmp_path / "test"), tests[1]])) == repr(tests[2])


def test_other_results_round_trip(fit, tmp_path):
    tree = gj.bootstrap_statistic(lambda x: {"b": (x.mean(), x[:2]), "a": [x.std()]}, RATE, 50)
    results = [
        tree,
        gj.scan(fit, {"K": [0.05, 0.07]}),
        gj.posterior(fit, 50),
        gj.contingency([[3, 1], [2, 6]]),
        gj.compare_intervals(fit, methods=["wald"]),
    ]
    for i, result in enumerate(results):
        gj.save(result, tmp_path / str(i))
        assert repr(gj.load(tmp_path / str(i))) == repr(result)
    assert_array_equal(gj.load(tmp_path / "0").samples["b"][1], tree.samples["b"][1])


def test_files_of_format_version_1_are_still_read(fit, tmp_path, computed):
    """These files are never regenerated. If this fails, the change needs a migration."""
    saved, test = gj.load(STORED / "bootstrap"), gj.load(STORED / "test")
    assert saved.names == ("Vm", "K") and saved.values.shape == (24, 2)
    assert_allclose(saved.value["Vm"], 212.68374)
    assert np.isfinite(saved.conf_int(0.5, "bca")["K"]).all()
    assert_allclose([test.statistic, len(test.null_distribution), test.df], [8 / 3, 24, 2])
    resumed = draws(fit, 24, checkpoint=shutil.copytree(STORED / "checkpoint", tmp_path / "copy"))
    assert not computed
    assert_array_equal(resumed.values, saved.values)


def test_files_of_format_version_2_are_still_read(fit, tmp_path, computed):
    """These are never regenerated either."""
    folder = STORED.with_name("version_2")
    saved, test, old = (gj.load(folder / name) for name in ("bootstrap", "test", "fit"))
    assert_allclose(old.cov, fit.cov)
    assert_allclose([test.statistic, len(test.null_distribution)], [fit.chi2, 24])
    resumed = draws(fit, 24, checkpoint=shutil.copytree(folder / "checkpoint", tmp_path / "copy"))
    assert not computed
    assert_array_equal(resumed.values, saved.values)
    assert_allclose(saved.conf_int(0.8)["K"], resumed.conf_int(0.8)["K"], 1e-4)


def tail_share(fit, sigmas, **options):
    cut = float(fit.params["K"] + sigmas * fit.stderr["K"])
    return draws(fit, 4000, statistic=lambda p: 1.0 * (p["K"] > cut), **options).values.mean()


def as_version_1(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    old = {name: manifest[name] for name in ("format", "kind", "key", "data")} | {"version": 1}
    (folder / "manifest.json").write_text(json.dumps(old))


@pytest.mark.parametrize("age", [lambda folder: None, as_version_1])
@pytest.mark.parametrize(("made", "asked"), [(3, 4), (4, 3)])
def test_a_statistic_that_rarely_differs_is_another_run(fit, tmp_path, age, made, asked):
    share = tail_share(fit, made, checkpoint=tmp_path, key=1)
    age(tmp_path)
    with pytest.raises(ValueError, match="another model"):
        tail_share(fit, asked, checkpoint=tmp_path)
    assert tail_share(fit, made, checkpoint=tmp_path) == share  # it supplies its own key


def test_a_bound_that_rarely_bites_is_another_run_and_another_start_is_not(tmp_path, computed):
    def run(p0, high):
        bounded = gj.curve_fit(enzyme, CONC, RATE, p0, sigma=10, bounds={"K": (0, high)})
        draws(bounded, 2000, checkpoint=tmp_path)

    run([200, 0.05], 0.09)
    computed.clear()
    run([150, 0.02], 0.09)
    assert not computed
    with pytest.raises(ValueError, match="another model"):
        run([200, 0.05], 0.095)


def test_a_damaged_probe_is_made_again_from_the_replicates(fit, tmp_path, computed):
    expected = draws(fit, 500, checkpoint=tmp_path).values
    (tmp_path / "probe.npz").write_bytes(b"PK")
    with pytest.raises(ValueError, match="another model"):
        gj.bootstrap(fit, 500, kind="wild", checkpoint=tmp_path)
    computed.clear()
    assert_array_equal(draws(fit, 500, checkpoint=tmp_path).values, expected)
    assert not computed and np.load(tmp_path / "probe.npz")["success"].all()


def test_a_folder_that_exists_is_used_and_not_replaced(fit, tmp_path, monkeypatch):
    tmp_path.chmod(0o700)
    monkeypatch.chdir(tmp_path)
    draws(fit, 100, checkpoint=".")
    assert Path("manifest.json").exists() and tmp_path.stat().st_mode & 0o777 == 0o700


def test_runs_of_different_fits_do_not_merge(fit, tmp_path):
    def run(**options):
        other = gj.curve_fit(enzyme, CONC, RATE, [200, 0.05], **{"sigma": 10} | options)
        return draws(other, 50, key=0, first=100 * bool(options), statistic=lambda p: p["K"])

    gj.save(run(), tmp_path / "ours")
    for theirs in (run(sigma=100), run(bounds={"K": (0, 0.07)})):
        with pytest.raises(ValueError, match="different fits"):
            gj.merge([gj.load(tmp_path / "ours"), theirs])
    tests = [
        gj.chisquare(seen, mean, n_resamples=50)
        for seen, mean in (([1, 3], [2, 2]), ([6, 10], [8, 8]))
    ]
    assert tests[0].statistic == tests[1].statistic
    with pytest.raises(ValueError, match="different fits"):
        gj.merge(tests)


def test_version_1_results_merge_with_new_ones(fit):
    merged = gj.merge([gj.load(STORED / "bootstrap"), draws(fit, 10, key=0, first=24)])
    assert_allclose(merged.values, draws(fit, 34, key=0).values, rtol=1e-9)


def test_a_comparison_of_routes_keeps_its_bootstrap(fit, tmp_path):
    first, again = (
        gj.compare_propagation(fit, lambda p: p["K"], n_resamples=500, checkpoint=tmp_path / "run")
        for _ in range(2)
    )
    assert_array_equal(first["low"], again["low"])


def test_every_kind_of_table_is_saved(fit, tmp_path):
    regression = gj.regression(gj.ols("y ~ x", {"x": CONC, "y": RATE}))
    ranked = gj.compare_families(["normal"], RATE, tested=0)
    others = [
        gj.describe(RATE),
        gj.ecdf(RATE),
        gj.propagate(fit, lambda p: p["K"]),
        gj.separation(CONC, RATE).at(),
    ]
    for i, table in enumerate([regression, gj.predict(fit), ranked, *others]):
        gj.save(table, tmp_path / str(i))
        assert str(gj.load(tmp_path / str(i))) == str(table)


def test_load_gives_a_checkpoints_finished_replicates(fit, tmp_path):
    for first in (0, 30, 100):
        draws = gj.bootstrap(
            fit, 50, kind="parametric", key=1, first=first, checkpoint=tmp_path / "run"
        )
    table = gj.load(tmp_path / "run")
    assert list(table["replicate"]) == [*range(80), *range(100, 150)] and table["success"].all()
    assert np.array_equal(table["result_0[1]"][80:], draws.values[:, 1])
    assert len(gj.load(Path(__file__).parent / "version_1" / "checkpoint")["success"]) == 24


@pytest.mark.filterwarnings("ignore:The bootstrap is unreliable")
def test_a_threshold_that_differs_in_its_eighth_digit_is_another_statistic(tmp_path):
    times = 1.7e9 + np.random.default_rng(0).normal(0, 100, 50)

    def share(margin, **run):
        limit = float(times.mean() + margin)
        return gj.bootstrap_statistic(lambda v: v.mean() > limit, times, 2000, key=0, **run)

    first = share(32, checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match="another model or analysis"):
        share(36, checkpoint=tmp_path / "run")
    with pytest.raises(ValueError, match="cannot be merged"):
        gj.merge([first, share(36, first=2000)])
    assert_array_equal(share(32, checkpoint=tmp_path / "run").values, first.values)
