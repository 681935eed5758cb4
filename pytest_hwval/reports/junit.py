"""``junit.xml``, and the properties that pytest's own ``--junitxml`` gets too."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from junitparser import Error, Failure, JUnitXml, Properties, Property, Skipped, TestCase, TestSuite

from pytest_hwval.reports.text import drill_notice, explanation, printable
from pytest_hwval.results.case import CaseResult
from pytest_hwval.results.outcome import Outcome
from pytest_hwval.results.run import Run

_ELEMENTS = {Outcome.FAILED: Failure, Outcome.INCOMPLETE: Error, Outcome.SKIPPED: Skipped}


def properties(result: CaseResult, drill: Sequence[str]) -> Iterator[tuple[str, str]]:
    finding, devices = result.finding, result.case.devices
    # A case on several devices is filed under the one at fault, so that no neighbour is blamed.
    blamed = {f.device for f in result.findings if f.cause.outcome is result.outcome}
    yield "hwval.device", ",".join([d for d in devices if d in blamed] or devices)
    yield "hwval.outcome", result.outcome.value
    if finding:
        yield "hwval.cause", finding.cause.value
    if drill:
        yield "hwval.drill", ",".join(drill)
    for measurement in result.measurements:
        shared = measurement.device and (measurement.device,) != devices
        name = measurement.name + (f"@{measurement.device}" if shared else "")
        yield printable(f"hwval.measure.{name}"), repr(measurement.value)
        yield printable(f"hwval.unit.{name}"), printable(measurement.unit)


def write(run: Run, path: Path) -> None:
    cases: dict[str, list[TestCase]] = defaultdict(list)
    for result in run.results:
        cases[result.case.suite].append(_case(result, run))
    report = JUnitXml("hwval (drill)" if run.start.drill else "hwval")
    for name, members in cases.items():
        report.add_testsuite(_suite(name, members, run))
    report.update_statistics()
    partial = path.with_name(f".{path.name}.partial")
    report.write(str(partial))
    partial.replace(path)


def _suite(name: str, cases: list[TestCase], run: Run) -> TestSuite:
    suite, start = TestSuite(printable(name)), run.start
    suite.hostname, suite.timestamp = start.node, start.time.strftime("%Y-%m-%dT%H:%M:%S")
    facts = [("verdict", run.verdict.value), ("recipe", start.recipe), ("seed", str(start.seed))]
    facts += [("drill", ",".join(start.drill))] * bool(start.drill)
    facts += [(f"part.{device.id}", device.describe()) for device in start.devices]
    facts += [("note", note) for note in run.notes]
    for key, value in facts:
        suite.add_property(printable(f"hwval.{key}"), printable(value))
    suite.add_testcases(cases)
    return suite


def _case(result: CaseResult, run: Run) -> TestCase:
    case = result.case
    devices = case.devices if len(case.devices) == 1 else ()
    parameters = "-".join(filter(None, (case.name, *devices)))
    name = case.check + (f"[{parameters}]" if parameters else "")
    element = TestCase(printable(name), printable(case.suite), round(result.seconds, 3))
    listed = Properties()
    for key, value in properties(result, run.start.drill):
        listed.add_property(Property(key, value))
    element.append(listed)
    if finding := result.finding:
        message = " ".join(filter(None, (drill_notice(run), str(finding))))
        entry = _ELEMENTS[result.outcome](printable(message), finding.cause.value)
        entry.text = printable("\n".join([*explanation(result, run), finding.detail]).strip())
        element.result = [entry]
    if lines := [*(f"{key}: {value}" for key, value in result.facts.items()), *result.notes]:
        element.system_out = printable("\n".join(lines))
    return element
