"""Healthy runs on a busy machine, all of which must pass; and the time that a stop takes."""

import os
import signal
import subprocess
import sys
import tempfile
import time

import common


def main() -> None:
    parser = common.arguments(__doc__)
    parser.add_argument("--runs", type=int, default=20)
    options = parser.parse_args()
    command = [*common.HWVAL, "run", "--device", options.device, "--backend", options.backend]
    command += ["--out", tempfile.mkdtemp()]

    for number in (signal.SIGINT, signal.SIGTERM):
        with subprocess.Popen([*command, "--duration", "600"], stdout=subprocess.DEVNULL) as run:
            time.sleep(12)
            began = time.monotonic()
            run.send_signal(number)
        print(f"{number.name}: exit {run.returncode} after {time.monotonic() - began:.1f} s")

    hogs = [
        subprocess.Popen([sys.executable, "-c", "while 1: pass"]) for _ in os.sched_getaffinity(0)
    ]
    try:
        runs = [
            subprocess.run(command, capture_output=True, text=True) for _ in range(options.runs)
        ]
    finally:
        for hog in hogs:
            hog.kill()
    failed = [run for run in runs if run.returncode]
    print(*(run.stdout for run in failed), f"{len(runs) - len(failed)} of {len(runs)} runs passed")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
