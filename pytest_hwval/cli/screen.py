"""Standard output that cannot change a verdict."""

import io
import sys
from contextlib import suppress
from typing import Any


class _Forgiving(io.FileIO):
    def write(self, data: Any, /) -> int:
        with suppress(OSError):  # a reader that has gone, or a full disk
            return super().write(data) or 0
        return len(data)


def forgive_errors() -> None:
    """For the commands that test: a run goes on and writes its reports, come what may."""
    file = _Forgiving(sys.stdout.fileno(), "w", closefd=False)
    sys.stdout = io.TextIOWrapper(
        io.BufferedWriter(file), sys.stdout.encoding, sys.stdout.errors, line_buffering=True
    )
