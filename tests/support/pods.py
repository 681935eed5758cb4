"""Start ``hwval entrypoint`` as a kubelet would, and read what it leaves."""

import gzip
import json
from contextlib import contextmanager

from tests.support.runs import HWVAL, wait_until

PRE_START = "PRE_START_JOB_CHECK"
TINY_RECIPE = "gemm: {duration: 0.1, cases: [{type: fp32, shape: 64}]}"


def config_text(*cases, trigger=PRE_START, **parameters):
    triggers = {"TestParameters": {trigger: {"TestCases": list(cases), **parameters}}}
    return json.dumps(
        {"TestConfig": {"GPU_HEALTH_CHECK": {"TestLocationTrigger": {"global": triggers}}}}
    )


class Pod:
    """Its /dev/shm and its log folder last from one start of its container to the next."""

    def __init__(self, shell, node=None, name="pod", machine=None):
        self._shell, self._machine = shell, machine
        self.folder = shell.folder / name
        self.logs, self.config = self.folder / "logs", self.folder / "config.json"
        shell.write(f"{name}/tiny.yaml", TINY_RECIPE)
        root = machine.root.name if machine else f"{name}/root"
        self._termination_log = shell.write(f"{root}/dev/termination-log", "")
        self.hwval = HWVAL
        self.variables = {
            "TEST_TRIGGER": PRE_START,
            "LOG_MOUNT_DIR": str(self.logs),
            "HWVAL_LOCK_DIR": str(self.folder / "shm"),
            "HWVAL_DEVICE": "" if machine else "cpu",
            "HWVAL_RECIPE": str(self.folder / "tiny.yaml"),
            "_HWVAL_ROOT": str(shell.folder / root),
            **(node.environment(name) if node else {}),
        }

    def configure(self, *cases, **parameters):
        self.config.write_text(config_text(*cases, **parameters))

    def start(self, *arguments, **variables):
        simulated = self._machine.environment() if self._machine else {}
        command = [*self.hwval, "entrypoint", "-test-runner-cfg-path", self.config, *arguments]
        return self._shell.start(*command, **self.variables | simulated | variables)

    @contextmanager
    def under_load(self, *arguments, **variables):
        """A run that lasts until it is stopped, once its first case has begun."""
        process = self.start(*arguments, HWVAL_DURATION="1h", **variables)
        try:
            wait_until(lambda: any('"start"' in p.read_text() for p in self.logs.glob("*.jsonl")))
            yield process
        finally:
            process.kill()
            process.wait()

    def run(self, *arguments, **variables):
        process = self.start(*arguments, **variables)
        try:
            return self._shell.finish(process)
        finally:
            process.kill()

    @property
    def termination_message(self):
        return self._termination_log.read_text()

    def logged(self, ending):
        """The text of that file, for each run from the oldest."""
        paths = sorted(self.logs.glob(f"*_{ending}.gz"))
        return [gzip.decompress(path.read_bytes()).decode() for path in paths]
