"""Add up the runs of one node: which of their findings still stand?"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pytest_hwval.results.case import CaseResult
from pytest_hwval.results.device import PLACEHOLDER, Device
from pytest_hwval.results.fleet.standing import Action, Node, Standing
from pytest_hwval.results.fleet.visit import Visit, is_shared, slot
from pytest_hwval.results.outcome import Cause, Finding, Outcome
from pytest_hwval.results.run import is_closing

_LASTING = (Cause.WRONG_RESULT, Cause.EARLIER_CORRUPTION, Cause.HARDWARE_ERROR)
"""These come and go, so a later pass proves nothing."""
_MOST_LISTED = 4
_MOST_NAMED = 3


@dataclass(frozen=True)
class _Problem:
    visit: Visit
    result: CaseResult
    finding: Finding

    @property
    def parts(self) -> tuple[str, ...]:
        """Those whose pass of the same case would answer it."""
        named, ran_on = self.finding.device, self.result.case.devices
        return (named,) if named and named in ran_on else ran_on or ("",)

    @property
    def part(self) -> str:
        return self.finding.device or ""

    @property
    def device(self) -> Device | None:
        return self.visit.devices.get(self.part)

    @property
    def failed(self) -> bool:
        return self.finding.cause.outcome is Outcome.FAILED


class _Evidence:
    """What a set of runs has shown."""

    def __init__(self) -> None:
        self.passed: set[tuple[str, str]] = set()
        self.tried: set[tuple[str, str]] = set()
        self.working: set[str] = set()
        self.recipes: set[str] = set()

    def add(self, visit: Visit) -> None:
        passed = {key for key, outcome in visit.outcomes.items() if outcome is Outcome.PASSED}
        self.passed |= passed
        self.tried.update(visit.outcomes)
        self.working |= {part for _, part in passed if part}
        self.recipes.add(visit.recipe)


def settle(name: str, visits: list[Visit]) -> Node:
    """The node as its own runs show it, before any comparison with others."""
    genuine = [visit for visit in visits if not visit.start.drill]
    counted = sorted(genuine or visits, key=lambda v: (v.start.time.timestamp(), v.finished))
    node = Node(name, counted)
    if drills := len(visits) - len(counted):
        node.notes.append(f"Drills left out: {drills}.")
    node.add(_actions(list(_standing_problems(node))))
    if not node.actions and not any(visit.verified for visit in counted):
        cause = Cause.NOTHING_VERIFIED
        nothing = Action(
            standing=Standing.NOT_JUDGED,
            part="",
            cause=cause,
            message="no case passed",
            next_step=cause.next_step,
        )
        node.add([nothing])
    node.past = list(dict.fromkeys(node.past))
    return node


def _standing_problems(node: Node) -> Iterator[_Problem]:
    """The latest first. A failure that no longer stands leaves a note on the node."""
    ever, later, present = _Evidence(), _Evidence(), node.devices
    for visit in node.visits:
        ever.add(visit)
    for visit in reversed(node.visits):
        for result in visit.problems:
            for finding in result.findings:
                if finding.cause.outcome is Outcome.SKIPPED:
                    continue
                problem = _Problem(visit, result, finding)
                replaced = _is_replaced(problem.device, present)
                answer = "and was replaced" if replaced else _answer(problem, later, ever)
                lasts = finding.cause in _LASTING and not replaced
                if answer and problem.failed:
                    when = f"{visit.start.time:%Y-%m-%d %H:%M}"
                    proviso = ", which does not clear it" if lasts else ""
                    part = problem.part or "The node"
                    node.past.append(f"{part} failed ({finding.cause}, {when}), {answer}{proviso}.")
                if lasts or not answer:
                    yield problem
        later.add(visit)


def _is_replaced(was: Device | None, present: dict[str, Device]) -> bool:
    return bool(was and was.uuid and present[slot(was)].uuid not in ("", was.uuid))


def _answer(problem: _Problem, later: _Evidence, ever: _Evidence) -> str:
    """What other runs have shown against it, if anything."""
    visit, case = problem.visit, problem.result.case
    keys = {(case.title, visit.slot(part)) for part in problem.parts}
    if keys <= later.passed:
        return "but passed later"
    if is_shared(problem.result) and problem.part not in case.devices and keys <= ever.passed:
        return "but passed with another partner"
    # Most closing cases are recorded only when they do not pass, so no later pass can match them.
    closing = is_closing(case)
    if not problem.failed:
        whole_run = closing or problem.parts == (PLACEHOLDER,)
        again = keys <= later.tried or (whole_run and visit.recipe in later.recipes)
        return "and ran again" if again else ""
    looked_again = case.check == "inventory" or visit.recipe in later.recipes
    working = all(part in later.working for _, part in keys)
    back = closing and case.check != "peers" and looked_again and working
    return "but worked later" if back else ""


def _actions(problems: list[_Problem]) -> Iterator[Action]:
    """One for each failed part, and one for each reason that others were not judged."""
    failed: dict[str, list[_Problem]] = defaultdict(list)
    unjudged: dict[Cause, list[_Problem]] = defaultdict(list)
    for problem in problems:
        if problem.failed:
            failed[problem.visit.slot(problem.part)].append(problem)
    for problem in problems:
        if not problem.failed and not (problem.part and problem.visit.slot(problem.part) in failed):
            unjudged[problem.finding.cause].append(problem)
    for group in failed.values():
        yield _action(Standing.FAILED, sorted(group, key=lambda p: p.finding.cause not in _LASTING))
    for group in unjudged.values():
        yield _action(Standing.NOT_JUDGED, group)


def _action(standing: Standing, group: list[_Problem]) -> Action:
    first, finding = group[0], group[0].finding
    parts = sorted({problem.part for problem in group} - {""})
    others = {(p.result.case.title, p.finding.cause): p for p in reversed(group)}
    titles = {title for title, _ in others}
    also = [
        f"{title}: {other.finding.message} [{cause}]"
        for (title, cause), other in reversed(others.items())
        if other is not first and other.finding.message != finding.message
    ]
    return Action(
        standing=standing,
        part=", ".join(parts) if len(parts) <= _MOST_NAMED else f"{len(parts)} parts",
        device=first.device if len(parts) == 1 else None,
        cause=finding.cause,
        message=finding.message,
        next_step=finding.next_step,
        case=first.result.case.title + (f" and {len(titles) - 1} more" if len(titles) > 1 else ""),
        repeat=first.result.case.repeat,
        also=(*also[:_MOST_LISTED], *first.result.notes),
        detail=finding.detail,
    )
