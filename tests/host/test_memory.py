from types import SimpleNamespace

import pytest

from pytest_hwval.host import memory
from pytest_hwval.results.device import Device
from tests.support.trees import CGROUP_V1, CGROUP_V2, machine_with

GIB = 1 << 30
MEMINFO = {
    "proc/meminfo": f"MemTotal: {64 << 20} kB\nSwapTotal: 0 kB\nCommitLimit: {32 << 20} kB\nCommitted_AS: {29 << 20} kB"
}


@pytest.fixture(autouse=True)
def forty_gib_available(monkeypatch):
    monkeypatch.setattr(
        memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=40 * GIB)
    )


def in_folder(folder, **files):
    return {f"sys/fs/cgroup/{folder}/memory.{name}": text for name, text in files.items()}


@pytest.mark.parametrize(
    ("files", "gib", "name"),
    [
        (MEMINFO | {"proc/sys/vm/overcommit_memory": 0}, 40, "available memory"),
        (MEMINFO | {"proc/sys/vm/overcommit_memory": 2}, 3, "overcommit mode 2"),
        (
            CGROUP_V2
            | in_folder("pod/box", max="max", current=GIB)
            | in_folder(
                "pod",
                max=8 * GIB,
                current=7 * GIB,
                stat=f"inactive_file {3 * GIB}\nfile_mapped {GIB}",
            ),
            3,
            "cgroup limit of 8 GiB",
        ),
        (CGROUP_V2 | in_folder("pod/box", max=8 * GIB, high=6 * GIB, current=GIB), 5, "of 6 GiB"),
        (
            CGROUP_V1
            | in_folder("memory/box", limit_in_bytes=2**63 - 4096, usage_in_bytes=GIB)
            | in_folder(
                "memory",
                limit_in_bytes=4 * GIB,
                usage_in_bytes=3 * GIB,
                stat=f"inactive_file 0\ntotal_inactive_file {GIB}",
            ),
            2,
            "cgroup limit of 4 GiB",
        ),
    ],
)
def test_the_tightest_limit_binds(tmp_path, files, gib, name):
    bound = memory.shared_bound(machine_with(tmp_path, files))
    assert bound.free == pytest.approx(gib * GIB, rel=0.01)
    assert name in bound.name
    assert 0.9 * bound.free < bound.usable < bound.free


@pytest.mark.parametrize(
    ("mode", "pool_gib", "integrated", "warned"),
    [(0, 30, True, True), (2, 40, True, True), (2, 30, True, False), (0, 30, False, False)],
)
def test_pools_that_add_up_to_more_than_ram_are_warned_of(
    tmp_path, mode, pool_gib, integrated, warned
):
    files = {
        "proc/sys/vm/overcommit_memory": mode,
        "sys/bus/pci/devices/0000:01:00.0/mem_info_gtt_total": pool_gib * GIB,
    }
    apu = Device(id="gpu0", pci="0000:01:00.0", integrated=integrated)
    risks = memory.risks(machine_with(tmp_path, MEMINFO | files), [apu])
    assert [f"{pool_gib} GiB" in risk and "ttm.pages_limit" in risk for risk in risks] == [
        True
    ] * warned
