"""``junit.xml``, and the properties that pytest's own ``--junitxml`` gets too."""

import html
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Self

from pytest_hwval.reports.files import replacing
from pytest_hwval.reports.text import drill_notice, explanation, printable
from pytest_hwval.results.case import Case, CaseResult
from pytest_hwval.results.measurement import Measurement
from pytest_hwval.results.outcome import Outcome
from pytest_hwval.results.run import Run

_ELEMENTS = {Outcome.FAILED: "failure", Outcome.INCOMPLETE: "error", Outcome.SKIPPED: "skipped"}


def properties(result: CaseResult, drill: Sequence[str]) -> Iterator[tuple[str, str]]:
    yield from _verdict_properties(result, drill)
    for measurement in result.measurements:
        name = _label(measurement, result.case)
        yield printable(f"hwval.measure.{name}"), repr(measurement.value)
        yield printable(f"hwval.unit.{name}"), printable(measurement.unit)


def _verdict_properties(result: CaseResult, drill: Sequence[str]) -> Iterator[tuple[str, str]]:
    finding, parts = result.finding if result.findings else None, result.case.devices
    # A case on several devices is filed under the one at fault, so that no neighbour is blamed.
    if finding:
        named = [f.device for f in result.findings if f.cause.outcome is result.outcome]
        parts = tuple(p for p in dict.fromkeys([*parts, *named]) if p and p in named) or parts
    yield "hwval.device", printable(",".join(parts))
    yield "hwval.outcome", str(result.outcome)
    if finding:
        yield "hwval.cause", finding.cause.value
    if drill:
        yield "hwval.drill", ",".join(drill)


def _label(measurement: Measurement, case: Case) -> str:
    if not measurement.device or (measurement.device,) == case.devices:
        return measurement.name
    peer = f">{measurement.peer}" if measurement.peer else ""
    return f"{measurement.name}@{measurement.device}{peer}"


def write(run: Run, path: Path) -> None:
    with Writer("hwval (drill)" if run.start.drill else "hwval", path) as writer:
        writer.add(run)


class Writer:
    """Takes run after run, and keeps none of them: a fleet has millions of elements.

    That is also why the XML is written as text. A tree takes several times as long.
    """

    def __init__(self, name: str, path: Path) -> None:
        self._name, self._path = name, path
        self._outcomes: Counter[Outcome] = Counter()
        self._seconds = 0.0

    def __enter__(self) -> Self:
        # The totals come first in the file, and are known last.
        self._suites = TemporaryFile("w+", encoding="utf-8", dir=self._path.parent)
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._suites:
            if error:
                return
            self._suites.seek(0)
            totals = _totals(self._outcomes, self._seconds)
            with replacing(self._path) as partial, partial.open("w", encoding="utf-8") as file:
                file.write('<?xml version="1.0" encoding="utf-8"?>\n')
                file.write(f"<testsuites name={_quoted(self._name)} {totals}>\n")
                shutil.copyfileobj(self._suites, file)
                file.write("</testsuites>\n")

    def add(self, run: Run, prefix: str = "") -> None:
        """`prefix` goes before the names of its suites."""
        suites: dict[str, list[CaseResult]] = defaultdict(list)
        for result in run.results:
            suites[prefix + result.case.suite].append(result)
        start, facts = run.start, "".join(map(_property, _run_properties(run)))
        origin = f'hostname={_quoted(start.node)} timestamp="{start.time:%Y-%m-%dT%H:%M:%S}"'
        for name, results in suites.items():
            outcomes = Counter(result.outcome for result in results)
            seconds = sum(result.seconds for result in results)
            self._outcomes += outcomes
            self._seconds += seconds
            totals = _totals(outcomes, seconds)
            self._suites.write(f"<testsuite name={_quoted(name)} {origin} {totals}>")
            self._suites.write(f"<properties>{facts}</properties>\n")
            self._suites.write("".join(_case(result, name, run) for result in results))
            self._suites.write("</testsuite>\n")


def _totals(outcomes: Counter[Outcome], seconds: float) -> str:
    return (
        f'tests="{outcomes.total()}" failures="{outcomes[Outcome.FAILED]}" '
        f'errors="{outcomes[Outcome.INCOMPLETE]}" skipped="{outcomes[Outcome.SKIPPED]}" '
        f'time="{seconds:.3f}"'
    )


def _run_properties(run: Run) -> Iterator[tuple[str, str]]:
    start = run.start
    facts = [("verdict", run.verdict.value), ("recipe", start.recipe), ("seed", str(start.seed))]
    facts += [("drill", ",".join(start.drill))] * bool(start.drill)
    facts += [(f"part.{device.id}", device.describe()) for device in start.devices]
    facts += [("note", note) for note in run.notes]
    return ((f"hwval.{key}", value) for key, value in facts)


def _case(result: CaseResult, suite: str, run: Run) -> str:
    case = result.case
    devices = case.devices if len(case.devices) == 1 else ()
    parameters = "-".join(filter(None, (case.name, *devices)))
    name = case.check + (f"[{parameters}]" if parameters else "")
    listed = list(map(_property, _verdict_properties(result, run.start.drill)))
    own = devices[0] if devices else None
    for m in result.measurements:
        before, after = _around_value(m.name if m.device == own else _label(m, case), m.unit)
        listed.append(f"{before}{m.value!r}{after}")
    body = f"<properties>{''.join(listed)}</properties>"
    if result.findings and (finding := result.finding):
        tag, message = _ELEMENTS[result.outcome], f"{drill_notice(run)} {finding}".lstrip()
        text = _text("\n".join([*explanation(result, run), finding.detail]).strip())
        body += f'<{tag} message={_quoted(message)} type="{finding.cause}">{text}</{tag}>'
    if lines := [*(f"{key}: {value}" for key, value in result.facts.items()), *result.notes]:
        text = _text("\n".join(lines))
        body += f"<system-out>{text}</system-out>"
    names = f"name={_quoted(name)} classname={_quoted(suite)}"
    return f'<testcase {names} time="{result.seconds:.3f}">{body}</testcase>\n'


@lru_cache(maxsize=4096)
def _around_value(label: str, unit: str) -> tuple[str, str]:
    name = _quoted(f"hwval.measure.{label}")
    return f'<property name={name} value="', '"/>' + _property((f"hwval.unit.{label}", unit))


@lru_cache(maxsize=4096)
def _property(pair: tuple[str, str]) -> str:
    return f"<property name={_quoted(pair[0])} value={_quoted(pair[1])}/>"


@lru_cache(maxsize=4096)
def _quoted(text: str) -> str:
    return '"' + _text(text).replace("\n", "&#10;").replace("\t", "&#9;") + '"'


def _text(text: str) -> str:
    return html.escape(printable(text))
