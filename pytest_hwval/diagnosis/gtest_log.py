"""Follow the saved output of GoogleTest programs."""

import re
from dataclasses import dataclass, field

from pytest_hwval.external import gtest

MOST_FAILURES_NAMED = 20
_MOST_LAST_WORDS = 4000
_LINE = re.compile(
    "|".join(
        [
            gtest.CASE_LINE.pattern + r"(?P<timed>[^\n]{0,2000}? \(\d+ ms\))?",
            gtest.START_LINE.pattern + "(?P<start>)",
            gtest.SUMMARY_LINE.pattern,
            gtest.OUTSIDE_FAILURE_LINE.pattern.replace("?P<name>", "?P<suite>"),
        ]
    )
)


@dataclass
class GtestLog:
    passed: int = 0
    skipped: int = 0
    failed: int = 0
    failures: list[str] = field(default_factory=list)
    last_started: str = ""
    aborted: bool = False
    """Some program in the log did not reach its summary."""
    aborted_in: str = ""
    """The case that was open then; none if it was between two."""
    last_words: str = ""
    """What followed its last line of GoogleTest's."""

    def __post_init__(self) -> None:
        self.is_recognised = False
        self._running = self._in_case = False
        self._since = ""
        self._counted = 0

    def feed(self, text: str) -> None:
        """Takes whole lines."""
        end = 0
        for line in _LINE.finditer(text):
            began, name = line.group("began", "name")
            if began or line["start"] is not None:
                if self._in_case or (self._running and not began):  # the next program began
                    self._abort((self._since if not end else "") + text[end : line.start()])
                self._running, self._in_case = True, bool(began)
                self.last_started = name or self.last_started
            elif name:
                self._end_case(line)
            elif line["count"]:
                # With --gtest_brief, passes have no line.
                self.passed += max(0, int(line["count"]) - self._counted)
                self._running, self._in_case, self._counted = False, False, 0
            else:
                self._fail(line["suite"])
            end = line.end()
        self.is_recognised |= bool(end)
        self._since = (text[end:] if end else self._since + text)[-_MOST_LAST_WORDS:]

    def finish(self) -> None:
        if self._running:
            self._abort(self._since)
        elif not self.aborted:
            self.last_words = self._since

    def _end_case(self, line: re.Match[str]) -> None:
        name = line["name"]
        if not (line["timed"] or (self._in_case and name == self.last_started)):
            # The summary names them again, and it may be all that was saved.
            if line["failed"] and not self.failed:
                self._fail(name)
            return
        self._running, self._in_case = True, False
        self._counted += 1
        if line["failed"]:
            self._fail(name)
        elif line["passed"]:
            self.passed += 1
        else:
            self.skipped += 1

    def _fail(self, name: str) -> None:
        self.failed += 1
        if len(self.failures) < MOST_FAILURES_NAMED:
            self.failures.append(name)

    def _abort(self, last_words: str) -> None:
        self.aborted, self.aborted_in = True, self.last_started if self._in_case else ""
        self.last_words, self._counted = last_words[-_MOST_LAST_WORDS:], 0
