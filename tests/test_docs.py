"""Every code block of the README and the manual runs."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.reference import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCKS = [
    (page, language, "\n".join(blocks))
    for page in PAGES
    for language in ("python", "sh")
    if (blocks := re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))
]


@pytest.mark.parametrize(
    ("page", "language", "code"), BLOCKS, ids=[f"{p.stem}-{k}" for p, k, _ in BLOCKS]
)
def test_code_blocks_run(page, language, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if language == "python":
        import matplotlib.pyplot as plt

        plt.switch_backend("agg")
        exec(compile(code, str(page), "exec"), {"__name__": "manual"})
        plt.close("all")
        return
    # The commands that install and test are the ones that CI itself runs.
    script = "\n".join(line for line in code.splitlines() if not line.startswith(("make ", "pip ")))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    subprocess.run(["bash", "-e", "-c", script], check=True)


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
            assert not anchor or f"# {anchor.replace('-', ' ')}" in re.sub(
                "['?]", "", (page.parent / target).read_text().lower()
            )


def test_the_reference_is_current():
    built = runpy.run_path(str(ROOT / "docs" / "build.py"))["reference"]()
    assert built == (ROOT / "docs" / "reference.md").read_text(), "run: make docs"
