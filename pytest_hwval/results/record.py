"""The run record, ``run.jsonl``: one event a line, appended as the run goes."""

import json
import math
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter

from pytest_hwval.results.case import CaseResult
from pytest_hwval.results.outcome import Cause, Finding, InputError
from pytest_hwval.results.run import FORMAT, CaseFinished, Event, Run, RunStarted, node_case

_EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])


def encode(event: Event) -> str:
    return json.dumps(_plain(_EVENT.dump_python(event)), separators=(",", ":"), default=str)


def decode(line: str | bytes) -> Event:
    return _EVENT.validate_python(json.loads(line))


def _plain(value: object) -> object:
    """JSON has no NaN or infinity, so they are written as strings, which read back as floats."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def append(path: Path, event: Event) -> None:
    with path.open("a", encoding="utf-8") as record:
        record.write(encode(event) + "\n")


def read(path: Path) -> Run:
    """Read a record. Whatever a killed run left undone reads as incomplete."""
    with path.open("rb") as lines:
        try:
            start = decode(lines.readline())
        except ValueError:
            start = None
        if not isinstance(start, RunStarted) or start.format > FORMAT:
            raise InputError(f"{path}: not a run record of format {FORMAT} or older")
        run, whole = Run(start), True
        for line in lines:
            try:
                run.apply(decode(line))
            except ValueError:
                whole = False
    if not (whole and run.end):
        finding = Finding(Cause.NO_RESULT, "the record is cut short or damaged")
        missing = run.cut_short(Cause.NO_RESULT, "the record ends")
        for result in missing or [CaseResult(node_case("record"), (finding,))]:
            run.apply(CaseFinished(result=result))
    return run
