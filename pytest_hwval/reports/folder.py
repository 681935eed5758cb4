"""The ``--out`` folder."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pytest_hwval.reports import junit
from pytest_hwval.reports.files import writing_to
from pytest_hwval.results import record
from pytest_hwval.results.outcome import InputError, Outcome
from pytest_hwval.results.run import Event, Run, RunFinished

RECORD, JUNIT, PAGE = "run.jsonl", "junit.xml", "report.html"


@contextmanager
def cleared(folder: Path | None) -> Iterator[None]:
    """Remove an earlier run's files, which would pass for this run's if it were killed.

    They are put back if the block finds a wrong option, since then no run takes their place.
    """
    aside = {}
    if folder:
        with writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
            for path in filter(Path.exists, (folder / JUNIT, folder / PAGE, folder / RECORD)):
                aside[path] = path.replace(folder / f".{path.name}.earlier")
            (folder / RECORD).touch()
    try:
        yield
    except InputError:
        for path, earlier in aside.items():
            earlier.replace(path)
        raise
    finally:
        for earlier in aside.values():
            earlier.unlink(missing_ok=True)


class OutputFolder:
    """The record never has a gap: what a full disk refused is written before anything later."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unwritten: deque[Event] = deque()
        self.error = ""
        """Why something could not be written."""

    def __call__(self, event: Event, run: Run) -> None:
        self._unwritten.append(event)
        try:
            while self._unwritten:
                # The end comes last, so a record that has it stands for a whole folder.
                if isinstance(self._unwritten[0], RunFinished):
                    self._write_reports(run)
                record.append(self._folder / RECORD, self._unwritten[0])
                self._unwritten.popleft()
            self.error = ""
        except OSError as error:
            self.error = f"cannot write to {self._folder}: {error.strerror}"
            if run.end and run.verdict is Outcome.PASSED:  # which it no longer is
                for name in (JUNIT, PAGE):
                    with suppress(OSError):
                        (self._folder / name).unlink()

    def _write_reports(self, run: Run) -> None:
        from pytest_hwval.reports import report_page  # not in every xdist process

        junit.write(run, self._folder / JUNIT)
        report_page.write_run(run, self._folder / PAGE)
