import pytest

from pytest_hwval.results import peers
from pytest_hwval.results.case import Case, CaseResult
from pytest_hwval.results.device import Device
from pytest_hwval.results.measurement import Measurement
from tests.support.results import run_of


def verdicts(speeds_by_case, seconds=1.0, **last_device):
    count = len(next(iter(speeds_by_case.values())))
    devices = [
        Device(id=f"gpu{n}", pci=str(n), **{"model": "X"} | (last_device if n == count - 1 else {}))
        for n in range(count)
    ]
    results = [
        CaseResult(
            Case(f"{name}-{device.id}", "gemm", "stress", name, (device.id,)),
            measurements=(Measurement("rate", speed, "GB/s", device.id, min_of_peers=0.85),),
            seconds=seconds,
        )
        for name, speeds in speeds_by_case.items()
        for device, speed in zip(devices, speeds, strict=True)
    ]
    return [r.finding and r.finding.cause for r in peers.compare(run_of(devices, results))]


SLOW_LAST = [100, 93, 104, 70]


def test_a_gpu_that_is_slow_twice_fails_alone():
    assert verdicts({"a": SLOW_LAST, "b": SLOW_LAST}) == [None, None, None, "below-peers"]


def test_one_short_miss_blames_nobody_and_one_long_miss_does():
    speeds = {"a": SLOW_LAST, "b": [5, 5, 5, 5]}
    assert (verdicts(speeds)[3], verdicts(speeds, 40)[3]) == ("unconfirmed", "below-peers")


def test_a_fast_gpu_does_not_fail_the_others():
    assert verdicts({"a": [100, 100, 300]}, 40) == [None] * 3


@pytest.mark.parametrize(
    "unlike", [{"model": "Y"}, {"power_cap_watts": 300}, {"partition": "MIG"}, {"kind": "cpu"}]
)
def test_only_like_gpus_are_compared(unlike):
    assert verdicts({"a": SLOW_LAST}, 40, **unlike) == [None] * 3


def test_two_are_too_few():
    assert verdicts({"a": [100, 10]}, 40) == []
