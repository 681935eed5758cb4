"""Plant each fault in the first device, and compare the verdict with the right one."""

import subprocess
import sys
import tempfile
from pathlib import Path

import common

from pytest_hwval.results import record
from pytest_hwval.results.case import CaseResult

CAUSES = {
    **dict.fromkeys(("bitflip", "stuck-bit:0", "stuck-bit:1", "nan", "no-write"), "wrong-result"),
    **dict.fromkeys(("slow", "throttle"), "out-of-limit"),
    "crash": "crash",
    "hang": "hang",
}


def _ran(result: CaseResult) -> bool:
    """After two hangs, a device's other cases are abandoned."""
    return not (result.finding and result.finding.cause in ("not-applicable", "abandoned"))


def main() -> None:
    parser = common.arguments(__doc__)
    parser.add_argument("-k", default="gemm and fp32", help="the cases to drill")
    parser.add_argument("--faults", nargs="+", default=list(CAUSES), choices=CAUSES)
    options = parser.parse_args()
    out = Path(tempfile.mkdtemp())
    command = [*common.HWVAL, "run", "--out", str(out), "--device", options.device, "-k", options.k]
    command += ["--backend", options.backend, "--duration", "1", "--hang-timeout", "3"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    healthy = record.read(out / "run.jsonl")
    target, limits = healthy.start.devices[0].id, ["limits:", "- {measure: unused, min: 0}"]
    for result in healthy.results:
        limits += [
            f"- {{measure: {m.name}, case: {result.case.name}, device: {target},"
            f" min: {m.value / 2}}}"
            for m in result.measurements
            if m.is_speed and m.device == target
        ]
    (out / "limits.yaml").write_text("\n".join(limits))

    misses = 0
    for fault in options.faults:
        drill = ["--inject", f"{fault}@{target}", "--limits", str(out / "limits.yaml")]
        code = subprocess.run([*command, *drill], stdout=subprocess.DEVNULL).returncode
        results = [r for r in record.read(out / "run.jsonl").results if _ran(r)]
        seen = [(target in r.case.devices, r.finding and r.finding.cause) for r in results]
        right = sum(cause == (CAUSES[fault] if planted else None) for planted, cause in seen)
        misses += len(seen) - right
        print(f"{fault:<12} exit {code}, {right} of {len(seen)} cases right", flush=True)
    sys.exit(bool(misses))


if __name__ == "__main__":
    main()
