import os
import sys
from pathlib import Path

import pytest

from tests.support import manual
from tests.support.runs import Shell


class Reader:
    """Types the manual's commands into a shell, on a machine with no GPU and with short loads."""

    def __init__(self, shell: Shell):
        self._shell = shell
        shell.env |= {
            "_HWVAL_ROOT": str(shell.folder / "root"),
            "HWVAL_DURATION": "0.05",
            "PYTEST_ADDOPTS": "-p no:hypothesispytest",
        }

    def begins(self, page, words, edits=None, **variables):
        path = variables.pop("PATH", os.environ["PATH"])
        path = f"{Path(sys.executable).parent}{os.pathsep}{path}"
        line = manual.example(page, words, edits)
        return self._shell.start("sh", "-ec", line, PATH=path, **variables)

    def types(self, page, words, edits=None, **variables):
        return self._shell.finish(self.begins(page, words, edits, **variables))


@pytest.fixture
def reader(shell):
    return Reader(shell)
