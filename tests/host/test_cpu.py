import pytest

from pytest_hwval.host import cpu
from pytest_hwval.host.machine import Machine
from pytest_hwval.results.outcome import InputError
from tests.support.trees import CGROUP_V1, CGROUP_V2, machine_with


@pytest.mark.parametrize(
    "files",
    [
        CGROUP_V2
        | {
            "sys/fs/cgroup/pod/cpu.max": "450000 100000",
            "sys/fs/cgroup/pod/box/cpu.max": "max 100000",
        },
        CGROUP_V1
        | {
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "450000",
            "sys/fs/cgroup/cpu/box/cpu.cfs_quota_us": "-1",
        },
    ],
)
def test_a_quota_on_any_ancestor_limits_the_threads(tmp_path, files):
    machine = machine_with(tmp_path, files)
    assert [(len(d.cores), d.threads) for d in cpu.slices(machine, 1, range(16))] == [(16, 4)]
    assert [d.threads for d in cpu.slices(machine, 2, range(16))] == [2, 2]


def test_slices_cover_every_core_and_keep_hardware_threads_together(tmp_path):
    siblings = {
        f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list": f"{n % 4},{n % 4 + 4}"
        for n in range(8)
    }
    slices = cpu.slices(machine_with(tmp_path, siblings), 2, range(8))
    assert [d.cores for d in slices] == [(0, 1, 4, 5), (2, 3, 6, 7)]
    assert "cores 2-3,6-7" in slices[1].describe()


@pytest.mark.parametrize("count", [0, 3])
def test_a_slice_needs_a_core(tmp_path, count):
    with pytest.raises(InputError, match="1 to 2"):
        cpu.slices(Machine(tmp_path, {}), count, [4, 5])
