"""Compare like with like across a fleet, and mark the outliers."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from pytest_hwval.results.fleet.spread import spread
from pytest_hwval.results.fleet.visit import Likeness, Sample, Visit

LEAST_PEERS = 5
FALSE_ALARMS = 0.0001
"""The chance that noise flags a healthy part, over all of its figures together."""

BLUNT = 0.3
"""A comparison that tolerates more finds little."""
LEAST_DIFFERENCE = 0.03
_LEAST_FOR_LATENCY = 0.10
_LEAST_FOR_FEW_CPUS = 0.25
"""Other work slows a CPU in bursts, which a few figures cannot show."""
_FEW_CPUS = 20
_TINY = 1e-300


@dataclass(eq=False)
class Comparison:
    like: Likeness
    samples: list[Sample]
    """One for each part: its latest, or with other nodes its best."""
    suspects: dict[tuple[str, str, str], frozenset[str]]
    """For each place, the other nodes that took part every time that it was measured."""
    median: float
    tolerance: float | None = None
    """How much worse than the median, as a share of it, is an outlier. None: too few peers."""

    @property
    def outliers(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.outlier]

    @property
    def is_blunt(self) -> bool:
        return (self.tolerance or 0) > BLUNT

    def gain(self, sample: Sample) -> float:
        """How much better than usual it is, as a share."""
        usual = sample.expected or self.median
        return self.like.direction * (sample.value / usual - 1) if usual else 0

    @cached_property
    def typical(self) -> Sample:
        return min(self.samples, key=lambda sample: abs(sample.value - self.median))


def gather(visits: Iterable[Visit]) -> list[Comparison]:
    """The figures of quality, in groups of like ones. Each node's `visits` come oldest first."""
    groups: dict[Likeness, list[Sample]] = defaultdict(list)
    for visit in visits:
        for sample in visit.samples:
            groups[sample.like].append(sample)
    gathered = (_one_each(like, samples) for like, samples in groups.items() if like.direction)
    return sorted(filter(None, gathered), key=lambda comparison: comparison.like)


def judge(comparisons: list[Comparison]) -> None:
    figures = sum(len(comparison.samples) for comparison in comparisons)
    parts = {(s.visit.node, s.device) for comparison in comparisons for s in comparison.samples}
    for comparison in comparisons:
        # The more figures a part has, the more chances noise has to flag it.
        _judge(comparison, FALSE_ALARMS * len(parts) / figures)


def _one_each(like: Likeness, samples: list[Sample]) -> Comparison | None:
    chosen: dict[tuple[str, str, str], Sample] = {}
    suspects: dict[tuple[str, str, str], frozenset[str]] = {}
    for sample in samples:
        if math.isfinite(sample.value):
            held = chosen.get(place := sample.place)
            if like.setting.shared:
                partners = sample.trial.partners
                suspects[place] = partners & suspects.get(place, partners)
                if held and like.direction * (held.value - sample.value) > 0:
                    continue
            chosen[place] = sample
    kept = list(chosen.values())
    return Comparison(like, kept, suspects, median(s.value for s in kept)) if kept else None


def _judge(comparison: Comparison, chance: float) -> None:
    direction = comparison.like.direction
    usual = _usual(comparison.samples)
    scores = {
        sample: direction * math.log(max(sample.value / usual[_position(sample)], _TINY))
        for sample in comparison.samples
        if _position(sample) in usual
    }
    genuine = {sample: score for sample, score in scores.items() if not sample.visit.start.drill}
    if not genuine:
        return
    least = -direction * math.log1p(-direction * _least_difference(comparison))
    healthy = spread(list(genuine.values()), least)
    reach = min(max(healthy.reach(chance), least), math.log(100))
    shift = math.exp(direction * healthy.centre)
    for sample, score in scores.items():
        sample.expected = usual[_position(sample)] * shift
        sample.outlier = score < healthy.centre - reach
    comparison.median = median(usual.values()) * shift
    comparison.tolerance = abs(math.expm1(-direction * reach))


def _usual(samples: list[Sample]) -> dict[tuple[str, str], float]:
    """The median of each position that has enough peers. Drills are nobody's peers."""
    values = defaultdict(list)
    for sample in samples:
        if not sample.visit.start.drill:
            values[_position(sample)].append(sample.value)
    medians = {at: median(found) for at, found in values.items() if len(found) >= LEAST_PEERS}
    return {position: value for position, value in medians.items() if value > 0}


def _position(sample: Sample) -> tuple[str, str]:
    """The links of a node differ by design, so each is compared with the same link elsewhere."""
    return (sample.device, sample.peer) if sample.is_link else ("", "")


def _least_difference(comparison: Comparison) -> float:
    if comparison.like.setting.on_cpu and len(comparison.samples) < _FEW_CPUS:
        return _LEAST_FOR_FEW_CPUS
    return LEAST_DIFFERENCE if comparison.like.direction > 0 else _LEAST_FOR_LATENCY
