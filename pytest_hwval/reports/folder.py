"""The ``--out`` folder."""

from pathlib import Path

from pytest_hwval.reports import junit
from pytest_hwval.results import record
from pytest_hwval.results.outcome import InputError
from pytest_hwval.results.run import Event, Run, RunFinished

RECORD, JUNIT = "run.jsonl", "junit.xml"


def prepare(folder: Path) -> None:
    """Remove an earlier run's files, which would pass for this run's if it were killed."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / JUNIT).unlink(missing_ok=True)
        (folder / RECORD).write_bytes(b"")
    except OSError as error:
        raise InputError(f"--out: cannot write to {folder}: {error.strerror}") from None


class OutputFolder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.error = ""
        """Why something could not be written."""

    def __call__(self, event: Event, run: Run) -> None:
        try:
            record.append(self._folder / RECORD, event)
            if isinstance(event, RunFinished):
                junit.write(run, self._folder / JUNIT)
        except OSError as error:
            self.error = f"cannot write to {self._folder}: {error.strerror}"
