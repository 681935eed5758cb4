"""A folder through which the pytest processes of one run agree.

The controlling process collects nothing, so it may not know that the plugin is in use when it
starts the others. They are told only a name, and whoever first needs the plan leaves it there.
"""

import fcntl
import os
import pickle
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

from pytest_hwval.execution import locks

T = TypeVar("T")


class RunFolder:
    def __init__(self, token: str) -> None:
        self._path = locks.folder() / f"run-{token}"

    @property
    def path(self) -> Path:
        if not self._path.exists():
            os.close(locks.open_lock("probe"))  # makes the parent, with its mode
            self._path.mkdir(mode=0o700, exist_ok=True)
        return self._path

    def has(self, name: str) -> bool:
        return (self._path / name).exists()

    def once(self, name: str, make: Callable[[], T]) -> T:
        """What `make` gave in the first process to ask."""
        with (self.path / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self.has(name):
                return cast(T, pickle.loads((self._path / name).read_bytes()))
            value = make()
            (self._path / name).write_bytes(pickle.dumps(value))
            return value

    def enlist(self) -> None:
        (self.path / f"pid-{os.getpid()}").touch()

    def enlisted(self) -> list[int]:
        return [int(path.name.removeprefix("pid-")) for path in self._path.glob("pid-*")]

    def remove(self) -> None:
        shutil.rmtree(self._path, ignore_errors=True)
