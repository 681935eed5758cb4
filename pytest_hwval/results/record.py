"""The run record, ``run.jsonl``: one event a line, appended as the run goes."""

import json
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter

from pytest_hwval.results.case import CaseResult
from pytest_hwval.results.outcome import Cause, Finding, InputError, Outcome
from pytest_hwval.results.run import (
    FORMAT,
    CaseFinished,
    CasesPlanned,
    CaseStarted,
    Event,
    Run,
    RunStarted,
    node_case,
)

_EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])
_MOST_DAMAGED_LINES = 10_000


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
    """The whole line or, on a full disk, none of it: a piece would spoil the next line too."""
    line = f"{encode(event)}\n".encode()
    with path.open("ab", buffering=0) as record:
        whole = record.tell()
        try:
            while line:
                line = line[record.write(line) :]
        except OSError:
            with suppress(OSError):
                record.truncate(whole)
            raise


def read(path: Path) -> Run:
    with path.open("rb") as lines:
        return parse(lines, str(path))


def parse(lines: Iterable[bytes], name: str) -> Run:
    """Whatever a killed run left undone reads as incomplete."""
    events = map(_event, filter(bytes.strip, lines))
    start = next(events, None)
    if not isinstance(start, RunStarted) or start.format > FORMAT:
        shape = "one JSON object a line, in UTF-8"
        raise InputError(f"{name}: not a run record of format {FORMAT} or older ({shape})")
    run, damaged = Run(start), 0
    for event in events:
        if isinstance(event, RunStarted):
            raise InputError(f"{name}: holds more than one run; give each its own file")
        if event:
            run.apply(event)
        elif (damaged := damaged + 1) > _MOST_DAMAGED_LINES:
            break
    # A whole line can be missing too, if the disk was full for a while.
    is_whole = run.end and (run.verdict is not Outcome.PASSED or run.end.verdict is run.verdict)
    if damaged or run.unfinished or not is_whole:
        finding = Finding(Cause.NO_RESULT, "the record is cut short or damaged")
        missing = run.cut_short(Cause.NO_RESULT, "the record ends")
        for result in missing or [CaseResult(node_case("record"), (finding,))]:
            run.apply(CaseFinished(result=result))
    return run


def without_series(line: bytes) -> bytes:
    """For readers that draw nothing. No text can hold these marks, since its quotes are escaped."""
    start = line.find(b'"series":[{')
    end = line.find(b'}],"', start)
    found = start > 0 and line.startswith(b'}],"facts":', end)
    return line[:start] + line[end + len(b"}],") :] if found else line


def _event(line: bytes) -> Event | None:
    if fast := _fast_decoders().get(line[: line.find(b",")]):
        try:
            return fast(line)
        except Exception:  # only later releases of msgspec raise ValueError
            pass
    try:
        return decode(line)
    except (ValueError, RecursionError):
        return None


@cache
def _fast_decoders() -> dict[bytes, Callable[[bytes], Event]]:
    """For the bulk of a fleet's records, by how a line begins. They refuse NaN and surrogates."""
    from msgspec.json import Decoder  # a run only writes its record

    return {
        b'{"event":"plan"': Decoder(CasesPlanned).decode,
        b'{"event":"start"': Decoder(CaseStarted).decode,
        b'{"event":"result"': Decoder(CaseFinished).decode,
    }
