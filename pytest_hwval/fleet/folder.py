"""The ``--out`` folder of a fleet run. It is all that a run needs to resume."""

import fcntl
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from pytest_hwval.fleet.visit import Visit
from pytest_hwval.reports.files import replacing, writing_to
from pytest_hwval.reports.folder import RECORD
from pytest_hwval.results import record
from pytest_hwval.results.case import CaseResult
from pytest_hwval.results.outcome import Cause, Finding, InputError, Outcome
from pytest_hwval.results.run import CaseFinished, Event, Run, RunFinished, RunStarted, node_case

NOT_YET = Finding(
    Cause.INTERRUPTED,
    "the fleet run has not tested it yet",
    next_step="Give the same command again, to resume.",
)
_STATE, _LOG = "fleet.json", "pod.log"
_VISIT = node_case("visit")


class State(BaseModel):
    version: Literal[1] = 1
    id: str = Field(default_factory=lambda: os.urandom(4).hex(), pattern="^[0-9a-f]{8}$")
    began: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    fingerprint: str
    nodes: list[str] = []
    finished: bool = False
    quarantined: list[str] = []
    rounds: list[list[tuple[str, str]]] = []
    """The pairs of the fabric mode."""
    retries: list[int] = []
    """How many rounds there had been at each ``--retry``."""


class FleetFolder:
    def __init__(self, path: Path, recipe: str) -> None:
        self.path, self.nodes, self._recipe = path, path / "nodes", recipe

    @contextmanager
    def locked(self) -> Iterator[None]:
        with writing_to(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / ".lock").open("w")
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"--out: another fleet run is using {self.path}") from None
            yield

    def state(self, fingerprint: str, *, retry: bool) -> State:
        """That of the run to resume, or a new one. Raises InputError."""
        path, elsewhere = self.path / _STATE, "give another --out"
        try:
            state = State.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            if any(self.nodes.glob("*")):
                raise InputError(f"{self.nodes} is not of a fleet run; {elsewhere}") from None
            return State(fingerprint=fingerprint)
        except (OSError, ValidationError):
            raise InputError(f"{path}: damaged, or from a newer hwval; {elsewhere}") from None
        if state.fingerprint != fingerprint:
            what = "a run with other nodes, tests or files"
            raise InputError(f"{self.path} holds {what}; repeat its command, or {elsewhere}")
        if state.finished and not retry:  # or yesterday's pass would be taken for today's
            advice = f"add --retry to test its incomplete nodes again, or {elsewhere}"
            raise InputError(f"{self.path} holds a finished run; {advice}")
        return state

    def save(self, state: State) -> None:
        _write(self.path / _STATE, state.model_dump_json().encode())

    def record_of(self, node: str) -> Path:
        return self.nodes / node / RECORD

    def explain(self, path: Path, node: str, findings: Sequence[Finding]) -> Run:
        """Write the record of a node that gave none."""
        start = RunStarted(
            version=version("pytest-hwval"),
            node=node,
            kernel="",
            recipe=self._recipe,
            seed=0,
            devices=(),
        )
        return write(path, Run(start, [CaseResult(_VISIT, tuple(findings))]))

    def keep(self, path: Path, visit: Visit, withheld: Finding | None) -> Run:
        """Write what the pod sent, and whatever speaks against taking it for a pass."""
        findings = [finding for finding in (visit.problem, withheld) if finding]
        _write(path.with_name(_LOG), visit.received.output)
        with replacing(path) as partial:
            partial.write_bytes(visit.received.record)
            if not (run := read(partial)):
                unreadable = Finding(Cause.NO_RESULT, "the pod's record is from a newer hwval")
                return self.explain(partial, visit.node.name, findings or [unreadable])
            if visit.exited_badly and run.verdict is Outcome.PASSED:
                findings.append(Finding(Cause.NO_RESULT, "its cases passed, but the pod failed"))
            if findings:
                record.append(partial, CaseFinished(result=CaseResult(_VISIT, tuple(findings))))
                run = record.read(partial)
        return run


def read(path: Path) -> Run | None:
    with suppress(InputError, FileNotFoundError):
        return record.read(path)
    return None


def write(path: Path, run: Run) -> Run:
    end = RunFinished(verdict=run.verdict, notes=run.end.notes if run.end else ())
    events: Iterable[Event] = (run.start, *(CaseFinished(result=r) for r in run.results), end)
    _write(path, "".join(f"{record.encode(event)}\n" for event in events).encode())
    return run


def was_interrupted(run: Run | None) -> bool:
    """A failure stands even so, for a second try could hide it."""
    if run is None:
        return True
    causes = {finding.cause for result in run.results for finding in result.findings}
    return Cause.INTERRUPTED in causes and run.verdict is not Outcome.FAILED


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        partial.write_bytes(content)
