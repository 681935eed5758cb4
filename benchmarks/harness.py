"""What the plugin costs: for each test, in an unrelated pytest run, and up to a verdict."""

import os
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import common

TESTS = 2000
MANY = f"""
import pytest

def work(backend):
    return 1

@pytest.mark.parametrize("n", range({TESTS}))
def test_it(n, {{fixtures}}):
    {{body}}
"""


def main() -> None:
    folder = Path(tempfile.mkdtemp())
    body = 'measure("x", gpu.run(work), "V")'
    (folder / "test_ours.py").write_text(MANY.format(fixtures="gpu, measure", body=body))
    (folder / "test_bare.py").write_text(MANY.format(fixtures="", body="work(None)"))
    (folder / "test_one.py").write_text("def test_it(): pass")
    environment = {**os.environ, "HWVAL_DEVICE": "cpu", "HWVAL_OUT": "out"}

    def pytest(*arguments: str) -> float:
        command = [sys.executable, "-m", "pytest", "-q", "--junitxml=j.xml", *arguments]
        return common.seconds_of(*command, cwd=folder, env=environment)

    many = common.pairs(lambda: pytest("test_ours.py"), lambda: pytest("test_bare.py"), 5)
    added = 1000 * median(ours - bare for ours, bare in many) / TESTS
    print(f"added to each test: {added:.1f} ms, {common.median_ratio(many):.2f} x bare pytest")

    one = common.pairs(
        lambda: pytest("test_one.py"), lambda: pytest("test_one.py", "-p", "no:hwval"), 41
    )
    added = 1000 * median(ours - bare for ours, bare in one)
    print(f"added to an unrelated run: {added:.0f} ms, {common.median_ratio(one):.3f} x")

    for backend in ["numpy", "torch"] if find_spec("torch") else ["numpy"]:
        command = [*common.HWVAL, "run", "--device", "cpu", "--backend", backend, "--out", "out"]
        seconds = median(common.seconds_of(*command, cwd=folder) for _ in range(5))
        print(f"quick on {backend}, to the verdict: {seconds:.1f} s")


if __name__ == "__main__":
    main()
