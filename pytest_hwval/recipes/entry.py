"""What any case of ``gemm``, ``memory`` and ``links`` can be given, and cases that cannot run."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_serializer, model_validator

from pytest_hwval.host import pci
from pytest_hwval.host.machine import Machine, read_int
from pytest_hwval.host.selection import is_named
from pytest_hwval.recipes.document import Section, one_of, words
from pytest_hwval.results.device import PLACEHOLDER, Device
from pytest_hwval.results.measurement import Limit

LONGEST_NAME = 200
_SENSORS = ("health.power", "health.temperature", "health.clock")


def _name(value: object) -> str:
    if not (isinstance(value, str) and value.isprintable() and value.partition("/")[0]):
        raise ValueError("a name is one line of text, and does not begin with /")
    if len(value) > LONGEST_NAME:
        raise ValueError(f"a name has {LONGEST_NAME} characters at most")
    return value


def _devices(value: object) -> tuple[str, ...]:
    names = [word.lower() for word in words(value)]
    if not names or not all(re.fullmatch(r"[\w:./-]{1,60}", name) for name in names):
        raise ValueError("expected devices, as in [gpu0, gpu1]")
    return () if "all" in names else tuple(names)


class CaseLimit(Section):
    measure: Annotated[str, BeforeValidator(lambda value: str(value).lower())]
    min: float | None = None
    max: float | None = None
    source: str = "the recipe"

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("a limit needs min or max")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max, so nothing could pass")
        return self


class Named(Section):
    name: Annotated[str, BeforeValidator(_name)]

    @property
    def alias(self) -> str:
        """What events call a case that was given a name. ``a/1`` and ``a/2`` are parts of ``a``."""
        return self.name.partition("/")[0] if "name" in self.model_fields_set else ""


class CaseEntry(Named):
    name: Annotated[str, BeforeValidator(_name)] = ""
    devices: Annotated[tuple[str, ...], BeforeValidator(_devices)] = ()
    limits: tuple[CaseLimit, ...] = ()
    note: str = ""

    @property
    def measures(self) -> tuple[str, ...]:
        raise NotImplementedError

    @property
    def usual_name(self) -> str:
        raise NotImplementedError

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        for limit in self.limits:
            one_of("measurement", limit.measure, (*self.measures, *_SENSORS))
        vars(self)["name"] = self.name or self.usual_name
        return self

    @model_serializer(mode="wrap")
    def _as_written(self, dump: Any) -> Any:
        keys = dump(self)
        if not self.alias:
            keys.pop("name", None)
        return dict(sorted(keys.items(), key=lambda item: item[0] in ("devices", "limits", "note")))

    def runs_on(self, device: Device) -> bool:
        # The stand-in for devices that were not found reports their absence in every case.
        everywhere = not self.devices or device.id == PLACEHOLDER
        return everywhere or any(selects(word, device) for word in self.devices)

    def limits_of(self, measure: str) -> list[Limit]:
        return [
            Limit(own.source, own.min, own.max) for own in self.limits if own.measure == measure
        ]


def selects(word: str, device: Device) -> bool:
    if word.startswith("product:") and device.pci:
        product = read_int(pci.folder(Machine.current(), device.pci) / "device")
        return word.removeprefix("product:").removeprefix("0x") == f"{product or 0:04x}"
    return word == f"kfd:{device.kfd_id}" or is_called(device, word)


def is_called(device: Device, word: str) -> bool:
    """By one of its names, or by its index."""
    return device.id in (f"gpu{word}", f"cpu{word}") or is_named(device, word)


def leave_out(device: Device, entries: Sequence[CaseEntry], suites: Sequence[str]) -> bool:
    """Whether a recipe with these `entries` and `suites` puts no load on `device`."""
    on_every_device = {"fft", "collectives"} & set(suites)
    return bool(entries) and not (on_every_device or any(e.runs_on(device) for e in entries))


class UnsupportedEntry(Named):
    reason: Annotated[str, Field(min_length=1)]


class UnsupportedSection(Section):
    """What was asked for and cannot be run. Each is incomplete, so that the run cannot pass."""

    cases: Annotated[list[UnsupportedEntry], Field(min_length=1)]
