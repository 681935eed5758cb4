"""The verdict of ``hwval selftest``, and the time that it takes."""

import subprocess
import sys
import time
from contextlib import nullcontext

import common


def main() -> None:
    parser = common.arguments(__doc__)
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--busy", action="store_true", help="beside a spinning process a core")
    options = parser.parse_args()
    command = [*common.HWVAL, "selftest", "--device", options.device, "--backend", options.backend]
    codes = []
    with common.busy_cores() if options.busy else nullcontext():
        for _ in range(options.runs):
            began = time.monotonic()
            done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
            shown = done.stdout.strip() if done.returncode else done.stdout.splitlines()[-1]
            print(f"{shown}; exit {done.returncode} after {time.monotonic() - began:.0f} s")
            codes.append(done.returncode)
    sys.exit(any(codes))


if __name__ == "__main__":
    main()
