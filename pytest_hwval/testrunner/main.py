"""One start of the container: read what is asked, run it, tell the cluster, give the verdict."""

import logging
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from logging.handlers import RotatingFileHandler
from pathlib import Path

from pytest_hwval.kube import client, names
from pytest_hwval.kube.place import MANUAL, PRE_START, Place
from pytest_hwval.plugin import settings
from pytest_hwval.plugin.kube import NodeReporter
from pytest_hwval.plugin.kube_policy import Policy
from pytest_hwval.plugin.options import KUBE, QUARANTINE, RECIPE
from pytest_hwval.recipes.document import one_of
from pytest_hwval.reports.text import drill_notice, printable
from pytest_hwval.results.outcome import InputError, Outcome
from pytest_hwval.testrunner import config, container, logs, recipes
from pytest_hwval.testrunner.cases import CaseRunner

GPU_KEY_VARIABLE = "HWVAL_GPU_KEY"
_WATCH = "AUTO_UNHEALTHY_GPU_WATCH"
_LOG_FILE, _LOG_FILE_BYTES = "test-runner.log", 1 << 20

_log = logging.getLogger("hwval.entrypoint")


@dataclass(frozen=True)
class Request:
    config_path: Path
    command: Sequence[str] = ()
    rvs_folder: str = ""


def main(request: Request, signals: container.Signals) -> int:
    """Gives the exit status, unless it becomes the command."""
    environment = dict(os.environ)
    container.settle_in()
    start = _Start(request, signals)
    accepted = start.check()
    if accepted and request.command:
        try:
            sys.stdout.flush()
            container.become(request.command, environment)
        except OSError as error:
            start.say(f"{request.command[0]} cannot be started: {error.strerror}")
            accepted = False
    container.write_termination_message("\n\n".join(start.last_words))
    return 0 if accepted else 1


class _Start:
    def __init__(self, request: Request, signals: container.Signals) -> None:
        self._request, self._signals = request, signals
        self._place = Place.of(os.environ, PRE_START if request.command else _WATCH)
        self._logs = _open_logs()
        self.last_words: list[str] = []
        wanted = KUBE.is_on(os.environ.get(KUBE.variable))
        in_cluster = client.is_configured(os.environ) if wanted is None else wanted
        quarantine = in_cluster and bool(QUARANTINE.is_on(os.environ.get(QUARANTINE.variable)))
        policy = Policy(self._place, quarantine, whole_recipe=True)
        cluster = client.Cluster(os.environ) if in_cluster else None
        self._reporter = NodeReporter(policy, cluster, _warn)
        if not in_cluster:
            _log.info("No cluster is in use, so there will be no labels, events or taints.")

    def check(self) -> bool:
        killed = self._logs.recover(self._place.node)
        self._logs.prune()
        try:
            accepted = self._run_cases()
        except InputError as error:
            self._refuse(error)
            accepted = False
        except Exception as error:
            _log.exception("hwval has a defect.")
            self.say(f"hwval stopped with {error!r}, which says nothing of the hardware.")
            self._reporter.conclude([_NO_RESULT], ())
            accepted = False
        for run in killed:
            message = (
                f"{drill_notice(run)} The run of {run.start.recipe} that began at "
                f"{run.start.time:%Y-%m-%d %H:%M:%S} UTC was killed before it gave a verdict."
            ).strip()
            _warn(message)
            self._reporter.report_killed(message, bool(run.start.drill))
        self._reporter.finish()
        if self._signals.arrived:
            self.say("A signal stopped the check.")
            return False
        if not self.last_words:
            self.say(f"{'DRILL: ' * self._reporter.drill}All test cases passed.")
        return accepted

    def say(self, text: str) -> None:
        _log.info(printable(text))
        self.last_words.append(printable(text))

    def _run_cases(self) -> bool:
        self._check_request()
        general = settings.parse({"recipe": recipes.DEFAULT, "kube": "true"})
        settings.parse({"recipe": recipes.DEFAULT, "quarantine": "false"})  # checks HWVAL_KUBE
        self._reporter.drill = bool(general.inject)
        asked = config.load(self._request.config_path, self._place.node, self._place.trigger)
        for warning in asked.warnings:
            _warn(warning)
        cases = [(entry, self._recipe(entry)) for entry in asked.entries]
        runner = CaseRunner(
            self._reporter,
            self._logs,
            self._signals,
            self._place.trigger,
            by_index=_variable(GPU_KEY_VARIABLE, ("kfd", "index")) == "index",
            deadline=general.timeout and general.began + general.timeout,
            several_runs=sum(entry.iterations for entry in asked.entries) > 1,
        )
        accepted = True
        for entry, recipe in cases:
            _log.info(printable(f"{self._place.trigger} on {self._place.node}: {recipe.name}"))
            try:
                accepted &= runner.run(entry, recipe)
            except InputError as error:  # one that shows only when the devices are known
                self._refuse(error)
                accepted = False
            if self._signals.arrived:
                break
        for problem in sorted(runner.problems.values(), key=lambda p: p.outcome != Outcome.FAILED):
            _log.info(problem.text, extra={"on_screen": False})
            self.last_words.append(problem.text)
        if asked.exports_logs:
            message = f"This image cannot export logs; they are only in {self._logs.path}."
            _warn(message)
            self._reporter.post("LogsExportFailed", message)
        return accepted

    def _check_request(self) -> None:
        _variable("TEST_CATEGORY", [names.CATEGORY])
        if (trigger := self._place.trigger) not in (MANUAL, PRE_START):
            what = f"{_WATCH}, AMD's default, is not supported" if trigger == _WATCH else ""
            what = what or f"{trigger!r} is not a trigger"
            raise InputError(f"TEST_TRIGGER: {what}; set it to {PRE_START} or {MANUAL}")
        if self._request.rvs_folder:
            raise InputError("-rvs-test-case-dir: RVS files cannot be read; remove the flag")
        for program in self._request.command[:1]:
            if not shutil.which(program):
                kind = "an option of this image" if program[:1] == "-" else "a program on PATH"
                raise InputError(f"{program!r} is not {kind}")

    def _recipe(self, entry: config.Entry) -> recipes.Chosen:
        name, folder, origin = (
            entry.recipe,
            self._request.config_path.parent,
            f"{entry.place}.Recipe",
        )
        if not name:
            name, folder, origin = os.environ.get(RECIPE.variable, ""), Path(), RECIPE.variable
        try:
            return recipes.choose(name.strip() or recipes.DEFAULT, folder)
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None

    def _refuse(self, error: InputError) -> None:
        message = printable(f"{'DRILL: ' * self._reporter.drill}{error}"[:4000])
        self.say(f"TestConfigError: {message}")
        self._reporter.post("TestConfigError", message)


_NO_RESULT = {"number": 1, "suitesResult": {"node": {"result": "queued"}}, "status": "completed"}


def _variable(name: str, known: Sequence[str]) -> str:
    """Its value, which is the first of `known` unless it is set."""
    try:
        return one_of("value", os.environ.get(name, "").strip() or known[0], known)
    except ValueError as error:
        raise InputError(f"{name}: {error}") from None


def _warn(text: str) -> None:
    _log.warning(printable(text))


def _open_logs() -> logs.LogFolder:
    screen = logging.StreamHandler(sys.stderr)
    screen.setFormatter(logging.Formatter("hwval: %(message)s"))
    screen.addFilter(lambda record: getattr(record, "on_screen", True))
    _log.addHandler(screen)
    _log.setLevel(logging.INFO)
    _log.propagate = logging.raiseExceptions = False  # a full disk is reported once, elsewhere
    path = Path(os.environ.get("LOG_MOUNT_DIR", "").strip() or logs.DEFAULT_FOLDER).absolute()
    folder = logs.LogFolder(path, _warn)
    with folder.writing():
        path.mkdir(parents=True, exist_ok=True)
        file = RotatingFileHandler(
            path / _LOG_FILE, maxBytes=_LOG_FILE_BYTES, backupCount=1, encoding="utf-8"
        )
        file.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        _log.addHandler(file)
    return folder
