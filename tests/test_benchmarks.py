"""The benchmarks use private code and take too long to run here, so at least they must load."""

import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "benchmarks"
SCRIPTS = sorted(path for path in FOLDER.glob("*.py") if path.name != "common.py")


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_it_loads_and_the_figures_name_it(script, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    assert callable(runpy.run_path(str(script))["main"])
    figures = (FOLDER.parent / "docs/figures.md").read_text()
    assert f"`{script.name}" in figures or f"benchmarks.{script.stem}" in figures
