import subprocess
import sys

import pytest

from tests.reference import ROOT, path

ARGUMENTS = {
    "z_peak.py": ["classic/cms_zmumu_mass.csv"],
    "supernovae.py": ["classic/union21_supernovae.csv"],
    "limit_by_toys.py": ["workspaces/sbottom_A.bkg.json", "workspaces/sbottom_A.patch.json"],
}
QUICK = {"train_through_a_fit.py"}
EXAMPLES = [
    pytest.param(script.name, marks=() if script.name in QUICK else pytest.mark.slow)
    for script in sorted((ROOT / "examples").glob("*.py"))
]


@pytest.mark.parametrize("name", EXAMPLES)
def test_example_runs(name, tmp_path):
    data = [str(path(file)) for file in ARGUMENTS.get(name, ())]
    command = [sys.executable, "-W", "error::UserWarning", str(ROOT / "examples" / name), *data]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "nan" not in done.stdout.split()


@pytest.mark.slow
def test_the_check_for_a_gpu_passes_on_this_device():
    command = [sys.executable, "-m", "bench.gpu", "--small"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("agrees") == 8 and done.stdout.count('"Ratio"') == 3
