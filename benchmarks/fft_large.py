"""Time and peak memory of the 2**27 case that ran Debian's rocFFT tests out of memory."""

import subprocess
import time
from contextlib import suppress

import common
import psutil

from pytest_hwval.results.measurement import size

TOKEN = (
    "complex_forward_len_134217728_double_ip_batch_4_istride_1_CI_ostride_1_CI"
    "_idist_134217728_odist_134217728_ioffset_0_0_ooffset_0_0"
)


def run(*prefix: str) -> None:
    began, peak = time.monotonic(), 0
    command = [*prefix, *common.HWVAL, "run", "--device", "cpu", "--fft-case", TOKEN]
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [psutil.Process(process.pid)]
                family += family[0].children(recursive=True)
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.05)
    print(f"exit {process.returncode} after {time.monotonic() - began:.1f} s, peak {size(peak)}\n")


def main() -> None:
    run("prlimit", f"--as={4 << 30}")
    run()


if __name__ == "__main__":
    main()
