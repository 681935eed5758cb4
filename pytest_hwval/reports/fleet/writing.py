"""``hwval report``: read many runs, judge them together, and write every file."""

import gc
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pytest_hwval.reports import junit, report_page
from pytest_hwval.reports.fleet import prometheus, sources, tables
from pytest_hwval.reports.fleet.archive import Archive
from pytest_hwval.reports.fleet.sources import Source
from pytest_hwval.reports.folder import JUNIT, PAGE
from pytest_hwval.results.case import Case, CaseResult
from pytest_hwval.results.fleet import changes, judging
from pytest_hwval.results.fleet.judging import Fleet
from pytest_hwval.results.fleet.standing import Node
from pytest_hwval.results.fleet.visit import digest
from pytest_hwval.results.outcome import Cause, Finding, InputError
from pytest_hwval.results.run import Run, RunStarted

SUMMARY, MEASUREMENTS, METRICS = "summary.csv", "measurements.csv", "hwval.prom"
_FILES = (PAGE, SUMMARY, MEASUREMENTS, JUNIT, METRICS)
_MOST_LISTED = 20


@contextmanager
def _no_collection() -> Iterator[None]:
    """Millions of objects stay alive here, and a third of the time would go on walking them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@_no_collection()
def judge(paths: Sequence[Path], each: Callable[[Source, Run], None] | None = None) -> Fleet:
    """`each` is shown every run while it is in memory."""
    visits, unreadable, contents, duplicates = [], [], set(), 0
    for source in sources.find(paths):
        try:
            if source.problem:
                raise InputError(f"{source.name}: {source.problem}")
            if (mark := hashlib.sha256(source.content).digest()) in contents:
                duplicates += 1
                continue
            run = source.run(series=False)
        except InputError as error:
            unreadable.append(str(error))
            continue
        contents.add(mark)
        visits.append(digest(run, source.name))
        if each:
            each(source, run)
    if not visits:
        raise InputError("\n".join(["no run could be read", *unreadable[:_MOST_LISTED]]))
    judged = judging.judge(visits)
    judged.unreadable, judged.duplicates = list(dict.fromkeys(unreadable)), duplicates
    return judged


@_no_collection()
def write(
    paths: Sequence[Path], out: Path, against: Sequence[Path] = (), archive: bool = False
) -> Fleet:
    """An earlier report stays only if no run can be read. Raises InputError."""
    earlier = judge(against) if against else None
    try:
        out.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            bundle = stack.enter_context(Archive(out / sources.ARCHIVE)) if archive else None
            judged = _judge_and_merge(paths, out, bundle, earlier.unreadable if earlier else [])
            if earlier:
                judged.changes = changes.since(earlier, judged)
            tables.write_summary(judged, out / SUMMARY)
            tables.write_measurements(judged, out / MEASUREMENTS)
            prometheus.write(judged, out / METRICS)
            report_page.write_fleet(judged, _read_again(paths, judged), out / PAGE)
            if bundle:
                bundle.finish(judged, [out / name for name in _FILES])
    except OSError as error:
        # An archive that is an input may have the only copy of its records.
        inputs = {os.path.realpath(path) for path in (*paths, *against)}
        replaces_archive = archive and os.path.realpath(out / sources.ARCHIVE) not in inputs
        stuck = _remove(out, [*_FILES, *[sources.ARCHIVE] * replaces_archive])
        left = f"Do not trust its {', '.join(stuck)}" if stuck else "It holds no report"
        raise InputError(f"--out: cannot write to {out}: {error.strerror}. {left}.") from None
    return judged


def _remove(out: Path, names: Iterable[str]) -> list[str]:
    """Gives those that are still there."""
    stuck = []
    for name in names:
        try:
            (out / name).unlink()
        except OSError:
            stuck += [name] * os.path.lexists(out / name)
    return stuck


def _judge_and_merge(
    paths: Sequence[Path], out: Path, bundle: Archive | None, unreadable_earlier: list[str]
) -> Fleet:
    # They would pass for this report if it were killed, and they take its room. The metrics stay
    # until they are replaced, for a gap in them would set off alerts.
    outdated = [name for name in _FILES if name != METRICS]
    with junit.Writer("hwval", out / JUNIT) as merged:

        def take(source: Source, run: Run) -> None:
            _remove(out, outdated)
            outdated.clear()
            merged.add(run, f"{run.start.node}.")
            if bundle:
                bundle.add_record(source, run.start)

        judged = judge(paths, take)
        judged.unreadable += unreadable_earlier
        for node in judged.nodes.values():
            merged.add(_class_as_run(node), f"{node.name}.")
        if judged.unreadable:
            merged.add(_unreadable_as_run(judged))
    return judged


def _class_as_run(node: Node) -> Run:
    findings = tuple(
        Finding(action.cause, action.message, action.part or None, action.next_step)
        for action in node.actions
    )
    case = Case("class", "fleet", "class", repeat=node.actions[0].repeat if findings else "")
    return Run(node.visits[-1].start, [CaseResult(case, findings, facts={"class": node.standing})])


def _unreadable_as_run(judged: Fleet) -> Run:
    start = RunStarted(version="", node="", kernel="", recipe="", seed=0, devices=())
    step = "Fetch the record again, or run again."
    results = [
        CaseResult(
            Case("", "fleet", "input", str(n)), (Finding(Cause.NO_RESULT, text, None, step),)
        )
        for n, text in enumerate(judged.unreadable, 1)
    ]
    return Run(start, results)


def _read_again(paths: Sequence[Path], judged: Fleet) -> dict[str, Run]:
    """The runs that the page shows in full. Those of all nodes would not fit in memory."""
    wanted = {visit.source for visit in report_page.shown_in_full(judged)}
    runs = {}
    for source in sources.find(paths, only=wanted):
        if source.content:
            with suppress(InputError):  # it has been replaced since
                runs[source.name] = source.run(series=True)
    return runs
