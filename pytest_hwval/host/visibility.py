"""The ``*_VISIBLE_DEVICES`` variables."""

from collections.abc import Sequence

from pytest_hwval.results.device import Device


def select(value: str, devices: Sequence[Device]) -> list[Device]:
    """The devices that a list of indexes or UUID prefixes names, read as CUDA and ROCm do.

    `devices` is in the runtime's order. The first entry that names nothing ends the list.
    """
    chosen: list[Device] = []
    for entry in (entry.strip().lower() for entry in value.split(",")):
        if entry.isdecimal() and len(entry) < 10:
            named = list(devices[int(entry) : int(entry) + 1])
        else:
            named = [d for d in devices if entry and d.uuid.lower().startswith(entry)]
        if len({device.uuid for device in named}) != 1 or named[0] in chosen:
            break
        chosen += named
    return chosen
