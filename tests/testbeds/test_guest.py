"""What only a real kernel can show. Booting is slow, so all scenarios share one boot.

To add one, write its check and give it the script with `@scenario`.
"""

from tests.testbeds import guest
from tests.testbeds.guest import Scenario

MEMORY_MIB = 768
PYTEST = (
    "env PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -p pytest_hwval.plugin.entry"
    " -p no:cacheprovider --assert=plain --hwval-device=cpu --hwval-out=out"
)
SCENARIOS, CHECKS = {}, {}


def scenario(script, **files):
    """Each keyword is the name of a Python file, without its ending."""

    def register(check):
        named = {f"{name}.py": text for name, text in files.items()}
        SCENARIOS[check.__name__], CHECKS[check.__name__] = Scenario(script, named), check
        return check

    return register


def in_cgroup(name, limit):
    return f"""
echo +memory > /sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/{name}
echo {limit} > /sys/fs/cgroup/{name}/memory.max
echo $$ > /sys/fs/cgroup/{name}/cgroup.procs
"""


def outcomes(done):
    return {case.name: (case.outcome, case.cause) for case in done.cases}


GREEDY = """
def eat(backend):
    meals = []
    while True:
        meals.append(b"x" * (16 << 20))
        backend.progress()

def test_greedy(gpu, kernel_log):
    try:
        gpu.run(eat)
    finally:
        if kernel_log.readable:
            open("kernel.txt", "w").write("\\n".join(kernel_log.lines()))

def test_later(gpu):
    assert gpu.run(lambda backend: 6 * 7) == 42
"""
OUT_OF_MEMORY_THEN_A_PASS = {
    "greedy[cpu0]": ("incomplete", "out-of-memory"),
    "later[cpu0]": ("passed", None),
}


@scenario(f"{PYTEST} --hwval-hang-timeout=600", test_greedy=GREEDY)
def all_memory_eaten(done):
    assert outcomes(done) == OUT_OF_MEMORY_THEN_A_PASS
    assert "the OOM killer ended python when memory ran out" in done.cases[0].message
    assert "Out of memory: Killed process" in (done.folder / "kernel.txt").read_text()
    assert "could not be read" not in done.output


# Without CAP_SYSLOG even root may not read the log. Another user might not reach Python's files.
@scenario(
    in_cgroup("small", "300M")
    + f"setpriv --bounding-set -syslog,-sys_admin {PYTEST} --hwval-hang-timeout=600",
    test_greedy=GREEDY,
)
def cgroup_memory_eaten_without_a_kernel_log(done):
    assert outcomes(done) == OUT_OF_MEMORY_THEN_A_PASS
    assert "/sys/fs/cgroup/small/memory.events counted an OOM kill" in done.cases[0].message
    assert "kernel log could not be read (/dev/kmsg: Operation not permitted)" in done.output


# A GEMM that must shrink, an FFT that fits, and one of over 256 MiB that does not.
WITHIN_THE_BUDGET = """
grep oom_kill /proc/vmstat > kills.txt
python -m pytest_hwval.cli run standard --device cpu --duration 1 --hang-timeout 600 --out out \\
  -k 'fp64 or len_2187_double or len_8388608'
code=$?
grep oom_kill /proc/vmstat >> kills.txt
"""


def check_no_oom_kill(done, limit):
    before, after = (done.folder / "kills.txt").read_text().splitlines()
    assert (done.code, after) == (0, before)
    assert [case.cause for case in done.cases] == [None, None, "too-large"]
    assert limit in done.cases[2].message


@scenario(in_cgroup("budgeted", "300M") + WITHIN_THE_BUDGET + "exit $code")
def a_run_in_a_small_cgroup(done):
    check_no_oom_kill(done, "the cgroup limit of 300 MiB")


@scenario(
    "echo 2 > /proc/sys/vm/overcommit_memory"
    + WITHIN_THE_BUDGET
    + "echo 0 > /proc/sys/vm/overcommit_memory; exit $code"
)
def a_run_in_overcommit_mode_2(done):
    check_no_oom_kill(done, "overcommit mode 2")


FROZEN = """
import os
from pathlib import Path

def freeze(backend):
    backend.progress()
    Path("worker.pid").write_text(str(os.getpid()))
    Path("/run/freezer/ice/cgroup.procs").write_text(str(os.getpid()))

def test_frozen(gpu):
    gpu.run(freeze)

def test_later(gpu):
    gpu.run(lambda backend: None)
"""


@scenario(
    f"""
mkdir /run/freezer; mount -t cgroup -o freezer freezer /run/freezer; mkdir /run/freezer/ice
echo FROZEN > /run/freezer/ice/freezer.state
{PYTEST} --hwval-hang-timeout=20; code=$?
grep State /proc/$(cat worker.pid)/status > state.txt
echo THAWED > /run/freezer/ice/freezer.state
exit $code
""",
    test_frozen=FROZEN,
)
def worker_frozen_in_state_d(done):
    assert done.code == 1
    assert "D (disk sleep)" in (done.folder / "state.txt").read_text()
    assert outcomes(done) == {
        "frozen[cpu0]": ("failed", "hang"),
        "later[cpu0]": ("incomplete", "abandoned"),
    }
    assert "cannot be killed and was abandoned" in done.cases[0].message
    assert done.run.end


def test_scenarios_in_one_boot(tmp_path):
    for name, done in guest.boot(tmp_path, SCENARIOS, MEMORY_MIB).items():
        CHECKS[name](done)
