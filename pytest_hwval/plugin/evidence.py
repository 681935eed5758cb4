"""All that is learnt while one case runs."""

import time
from dataclasses import replace

import pytest

from pytest_hwval.plugin.plan import Plan
from pytest_hwval.results import links
from pytest_hwval.results.case import Case, CaseResult
from pytest_hwval.results.measurement import Measurement, Series
from pytest_hwval.results.outcome import LONGEST_MESSAGE, Cause, Finding, FindingError, finding_of
from pytest_hwval.workloads.backends.base import UnsupportedError


class Evidence:
    def __init__(self, case: Case, plan: Plan) -> None:
        self.case, self.plan = case, plan
        self.measurements: list[Measurement] = []
        self.series: list[Series] = []
        self.facts: dict[str, str] = {}
        self.notes: list[str] = []
        self.asked_for = False
        """Asked for by name, so that not running it is incomplete and no mere skip."""
        self.can_repeat = True
        """Whether it may be measured again, which a case with other nodes cannot do alone."""
        self.link_parts: dict[links.Link, str] = {}
        """What a slow link is held against, if not the device that it was measured from."""
        self.explained: list[Measurement] = []
        """Those for whose miss the test has added a finding of its own."""
        self._findings: list[Finding] = []
        self._began = time.monotonic()
        self._worker_errors: tuple[BaseException | None, list[Finding]] = (None, [])

    @property
    def device(self) -> str | None:
        """The device that findings concern, unless they name one."""
        return self.case.devices[0] if len(self.case.devices) == 1 else None

    @property
    def findings(self) -> list[Finding]:
        return self._findings + [
            replace(miss, device=self.link_parts.get(links.ends(m), miss.device))
            for m in self.measurements
            if (miss := m.finding()) and m not in self.explained
        ]

    def runs_on(self, *device_ids: str) -> None:
        self.case, self._began = replace(self.case, devices=device_ids), time.monotonic()

    def leave_out(self, seconds: float) -> None:
        """Waiting is no part of a case's time, or one short measurement would pass for long."""
        self._began += seconds

    def find(self, cause: Cause, message: str, device: str | None = None) -> None:
        self.add(Finding(cause, message, device or self.device))

    def has(self, cause: Cause) -> bool:
        return any(finding.cause is cause for finding in self._findings)

    def add(self, finding: Finding) -> None:
        if finding not in self._findings:
            self._findings.append(finding)

    def measure(self, measured: Measurement) -> None:
        self.measurements.append(self.limited(measured))

    def limited(self, measured: Measurement) -> Measurement:
        """`measured` with the limits in force."""
        device = self.plan.device(measured.device)
        try:
            return self.plan.limits.apply(measured, self.case.name, device)
        except ValueError as error:
            self.find(Cause.NOT_MEASURED, str(error), measured.device)
            return measured

    def has_own_limit(self, name: str) -> bool:
        device = self.plan.device(self.device)
        return any(rule.applies(name, self.case.name, device) for rule in self.plan.limits.own)

    @property
    def only_missed_speed(self) -> bool:
        misses = [m for m in self.measurements if m.finding()]
        return bool(misses) and all(m.is_speed for m in misses) and not self._findings

    def measure_again(self) -> None:
        missed = ", ".join([f"{m.name} at {m}" for m in self.measurements if m.finding()][:4])
        part = f"{self.device} " if self.device else ""
        self.notes = [f"{part}{self.case.title} was measured twice; first came {missed}."]
        self.measurements, self.series = [], []

    def worker_error(self, errors: dict[str, BaseException]) -> BaseException:
        """The error to raise in the test. A crash or a hang counts even if the test catches it."""
        for error in errors.values():
            if isinstance(error, FindingError):
                self.add(error.finding)
        first = min(errors.values(), key=lambda error: isinstance(error, pytest.skip.Exception))
        findings = [_finding(error, device) for device, error in errors.items()]
        self._worker_errors = (first, findings)
        return first

    def add_error(self, error: BaseException) -> None:
        raised, findings = self._worker_errors
        for finding in findings if error is raised else [_finding(error, self.device)]:
            self.add(finding)

    def result(self) -> CaseResult:
        return CaseResult(
            self.case,
            tuple(self.findings),
            tuple(self.measurements),
            tuple(self.series),
            self.facts,
            tuple(dict.fromkeys(self.notes)),
            round(time.monotonic() - self._began, 4),
        )


def _finding(error: BaseException, device: str | None) -> Finding:
    text = str(error)[:LONGEST_MESSAGE]
    if isinstance(error, AssertionError | pytest.fail.Exception):
        return Finding(Cause.ASSERTION, text or "an assertion failed", device)
    if isinstance(error, pytest.skip.Exception):
        return Finding(Cause.NOT_APPLICABLE, text, device)
    if isinstance(error, UnsupportedError):
        return Finding(Cause.UNSUPPORTED, text, device)
    return finding_of(error, device)
