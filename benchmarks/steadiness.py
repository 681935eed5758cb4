"""Healthy runs on a busy machine, all of which must pass; and the time that a stop takes."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import common


def stop(command: list[str], number: signal.Signals) -> None:
    with subprocess.Popen([*command, "--duration", "600"], stdout=subprocess.DEVNULL) as run:
        time.sleep(12)
        began = time.monotonic()
        run.send_signal(number)
    print(f"{number.name}: exit {run.returncode} after {time.monotonic() - began:.1f} s")


def passes(command: list[str], overlapping: bool, _: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        # Runs that share their locks would take turns.
        variables = {"HWVAL_OUT": folder} | ({"HWVAL_LOCK_DIR": folder} if overlapping else {})
        run = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    if run.returncode:
        print(run.stdout, run.stderr, flush=True)
    return not run.returncode


def main() -> None:
    parser = common.arguments(__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--at-once", type=int, default=1, help="on a CPU: runs that overlap")
    options = parser.parse_args()
    command = [*common.HWVAL, "run", "--device", options.device, "--backend", options.backend]
    with common.busy_cores():
        for number in (signal.SIGINT, signal.SIGTERM):
            stop(command, number)
        with ThreadPoolExecutor(options.at_once) as threads:
            one = partial(passes, command, options.at_once > 1)
            passed = sum(threads.map(one, range(options.runs)))
        print(f"{passed} of {options.runs} runs passed, at a load of {os.getloadavg()[1]:.1f}")
    sys.exit(passed < options.runs)


if __name__ == "__main__":
    main()
