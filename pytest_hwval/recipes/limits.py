"""Limit files, and which of their rules apply to a measurement."""

import difflib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from pytest_hwval.recipes import document
from pytest_hwval.recipes.document import Section, Share
from pytest_hwval.recipes.entry import CaseEntry, is_called
from pytest_hwval.recipes.recipe import BUILTIN_FOLDER
from pytest_hwval.results.device import Device
from pytest_hwval.results.measurement import Limit, Measurement, Reference, figure

_RESERVED = {
    "gemm.throughput": "TFLOP/s",
    "gemm.multiply_share": "%",
    **{
        f"fft.{name}": "relative"
        for norm in ("l2", "linf")
        for name in (f"{norm}_error", f"round_trip_{norm}_error", f"{norm}_epsilon")
    },
}
"""Checked when a file is read. Never add to it: users' files may hold limits for their own
tests' measurements under any other name."""
UNITS = {
    **_RESERVED,
    **dict.fromkeys(("scale.wait", "scale.wait_p50", "scale.wait_p90", "scale.wait_p99"), "ms"),
    **dict.fromkeys(("scale.wait_max", "scale.runner_lag", "scale.request_time"), "ms"),
    **dict.fromkeys(("scale.create_delay", "scale.finish_delay", "scale.wall_time"), "ms"),
    **dict.fromkeys(("scale.user_time", "scale.system_time"), "ms"),
    "scale.cpu": "mCPU",
    "scale.peak_memory": "KiB",
    "scale.usage": "%",
    "scale.never_admitted": "workloads",
    "scale.evictions": "evictions",
    "memory.copy": "GB/s",
    "memory.triad": "GB/s",
    "memory.pattern": "GB/s",
    "memory.covered": "GiB",
    "memory.covered_share": "%",
    "link.host_to_device": "GB/s",
    "link.device_to_host": "GB/s",
    "link.peer": "GB/s",
    "collective.busbw": "GB/s",
    "rdma.rate": "Gb/s",
    "rdma.bandwidth": "Gb/s",
    "rdma.latency": "us",
    "health.power": "W",
    "health.temperature": "C",
    "health.clock": "MHz",
    "health.throttled": "%",
    "health.pcie_width": "lanes",
    "health.pcie_generation": "",
}
"""The measurements of the built-in suites."""

GROSS_SHORTFALL = 0.4
"""A built-in figure fails only a device below this share of it."""
_WITH_UNIT = re.compile(r"((?>[-+\d._]+(?:[eE][-+]?\d+)?)) *([A-Za-z%][A-Za-z/]{0,20})")


class Rule(Section):
    measure: str
    case: str | None = None
    model: str | None = None
    device: str | None = None
    min: float | None = None
    max: float | None = None
    min_of_peers: Share | None = None
    reference: Annotated[float, Field(gt=0)] | None = None
    unit: str | None = None
    source: str = ""

    @model_validator(mode="before")
    @classmethod
    def _from_figures_with_units(cls, data: Any) -> Any:
        """``min: 600 TFLOP/s``. Nothing is converted, so any other unit is no number."""
        if not isinstance(data, dict):
            return data
        unit = str(data.get("unit") or UNITS.get(str(data.get("measure")).lower(), ""))
        for key in ("min", "max", "reference"):
            if typed := _WITH_UNIT.fullmatch(str(data.get(key))):
                if not _is_same_unit(typed[2], unit):
                    advice = f"give it in {unit}" if unit else "write the number alone"
                    raise document.error_at((key,), f"{key}: {typed[0]!r}: {advice}")
                data = data | {key: typed[1], "unit": unit}
        return data

    @field_validator("measure")
    @classmethod
    def _is_not_misspelt(cls, name: str) -> str:
        # Users' tests may measure anything, so only names that look like ours can be refused.
        word = name.lower()
        ours = word.partition(".")[0] in {known.partition(".")[0] for known in _RESERVED}
        if word not in UNITS and (ours or _is_near(word, _RESERVED)):
            raise ValueError(document.unknown("measurement", name, UNITS))
        return word

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if (self.min, self.max, self.min_of_peers, self.reference) == (None,) * 4:
            raise ValueError("a limit needs min, max, min_of_peers or reference")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max, so nothing could pass")
        if self.measure in _RESERVED and not self.has_unit(UNITS[self.measure]):
            raise ValueError(f"{self.measure} is measured in {UNITS[self.measure]}")
        return self

    def has_unit(self, unit: str) -> bool:
        return _is_same_unit(self.unit or unit, unit)

    def applies(self, name: str, case: str, device: Device | None) -> bool:
        return (
            self.measure == name.lower()
            and (not self.case or _matches(case, self.case) or _matches(case, f"{self.case}-*"))
            and (not self.model or bool(device and _matches(device.model, self.model)))
            and (not self.device or bool(device and is_called(device, self.device)))
        )

    @property
    def selectors(self) -> list[str]:
        given = {"case": self.case, "model": self.model, "device": self.device}
        return [f"{key} {value}" for key, value in given.items() if value]


def _is_same_unit(given: str, unit: str) -> bool:
    # Letter case is all that tells bits from bytes, and nothing else.
    return given.lower() == unit.lower() and given.count("B") == unit.count("B")


def _is_near(word: str, names: Collection[str]) -> bool:
    return bool(difflib.get_close_matches(word, names, cutoff=0.9))


def _matches(text: str, pattern: str) -> bool:
    return fnmatchcase(text.lower(), pattern.lower())


class LimitsFile(document.Versioned):
    limits: Annotated[list[Rule], Field(min_length=1)]


@dataclass(frozen=True)
class Limits:
    """The user's rules, which come before the built-in ones."""

    own: Sequence[Rule] = ()
    file_name: str = ""
    builtin: Sequence[Rule] = ()
    entries: Mapping[str, CaseEntry] = field(default_factory=dict)
    """The recipe's cases by name. Their own limits hold beside all others."""

    @classmethod
    def load(cls, path: Path | None) -> Self:
        builtin = document.load(BUILTIN_FOLDER / "figures.yaml", LimitsFile).limits
        if path is None:
            return cls(builtin=builtin)
        return cls(document.load(path, LimitsFile).limits, path.name, builtin)

    def apply(self, measured: Measurement, case: str, device: Device | None) -> Measurement:
        """`measured` with the limits in force. Raises ValueError if a unit differs."""
        own = [rule for rule in self.own if rule.applies(measured.name, case, device)]
        # The rule with the most selectors decides, and among equals the last.
        own = sorted(own, key=lambda rule: len(rule.selectors))[::-1]
        if odd := next((rule for rule in own if not rule.has_unit(measured.unit)), None):
            raise ValueError(f"{measured.name} is in {measured.unit}, its limit in {odd.unit}")
        whole_gpu = bool(device and device.kind == "gpu" and not device.partition)
        entry = self.entries.get(case)
        has_figure = whole_gpu and not (entry and entry.alias)  # a name says nothing of the shape
        builtin = [
            rule
            for rule in self.builtin
            # A figure holds for a whole GPU, and for the very case that it names.
            if (not rule.reference or (has_figure and rule.case == case))
            and rule.applies(measured.name, case, device)
        ]
        floor = next((rule for rule in own if rule.min is not None), None)
        ceiling = next((rule for rule in own + builtin if rule.max is not None), None)
        known = next((rule for rule in own + builtin if rule.reference), None)
        peers = next((rule for rule in own + builtin if rule.min_of_peers is not None), None)

        limits = [Limit(self._source(floor), min=floor.min)] if floor else []
        limits += [Limit(self._source(ceiling), max=ceiling.max)] if ceiling else []
        limits += entry.limits_of(measured.name) if entry else []
        reference = None
        if known and known.reference:
            reference = Reference(known.reference, self._source(known))
            if known in builtin and not floor and device and not device.power_capped:
                source = f"{GROSS_SHORTFALL:.0%} of {figure(known.reference)}, {known.source}"
                limits.append(Limit(source, min=GROSS_SHORTFALL * known.reference))
        return replace(
            measured,
            limits=(*measured.limits, *limits),
            reference=reference,
            min_of_peers=peers.min_of_peers if peers else None,
        )

    def unused(self, measured: Sequence[tuple[str, str, Device | None]]) -> list[str]:
        """Notes on the user's rules that judged nothing, which may be typing mistakes."""
        idle = [
            ", ".join([rule.measure, *rule.selectors])
            for rule in self.own
            if not any(rule.applies(*measurement) for measurement in measured)
        ]
        listed = "; ".join(idle[:5]) + (f"; and {len(idle) - 5} more" if len(idle) > 5 else "")
        return [f"In {self.file_name}, nothing was measured for: {listed}."] if idle else []

    def misspelt(self, measured: Collection[str]) -> list[str]:
        """Rules that judged nothing, and are a slip away from a built-in name that was measured."""
        names = {name.lower() for name in measured}
        return [
            f"{self.file_name}: {document.unknown('measurement', name, UNITS)}"
            for name in sorted({rule.measure for rule in self.own} - names - set(UNITS))
            if _is_near(name, names & set(UNITS))
        ]

    def _source(self, rule: Rule) -> str:
        return rule.source or self.file_name
