"""A file for node_exporter's textfile collector.

It is written as text: prometheus_client checks every label anew, and takes three times as long.
"""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from prometheus_client.utils import floatToGoString

from pytest_hwval.reports.files import replacing
from pytest_hwval.reports.fleet.summary import actions
from pytest_hwval.reports.text import printable
from pytest_hwval.results.fleet.judging import Fleet
from pytest_hwval.results.fleet.standing import Standing


def write(fleet: Fleet, path: Path) -> None:
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(_gauges(fleet))


def _gauges(fleet: Fleet) -> Iterator[str]:
    nodes = fleet.nodes.values()
    yield _gauge(
        "node_class{node,class}",
        "1 for the class that the node is in, and 0 for the others.",
        ((n.name, _word(each), n.standing is each) for n in nodes for each in Standing),
    )
    yield _gauge(
        "node_drill{node}",
        "1 if the class comes from faults that were injected on request.",
        ((node.name, node.drill) for node in nodes),
    )
    yield _gauge(
        "node_last_run_timestamp_seconds{node}",
        "When the node's latest run began.",
        ((node.name, node.visits[-1].start.time.timestamp()) for node in nodes),
    )
    yield _gauge(
        "part_problem{node,part,class,cause}",
        "A part to act on.",
        ((node.name, a.part, _word(a.standing), a.cause, 1) for node, a in actions(fleet)),
    )
    yield _gauge(
        "measurement{node,device,peer,name,unit,case,recipe}",
        "A speed or a latency.",
        (
            (s.visit.node, s.device, s.peer * s.is_link, *labels, s.value)
            for each in fleet.comparisons
            for setting in [each.like.setting]
            for labels in [(each.like.measure, each.like.unit, setting.title, setting.recipe)]
            for s in each.samples
        ),
    )
    yield _gauge(
        "node_slowest_ratio{node}",
        "The node's worst speed, over the median of its peers.",
        ((node.name, 1 + node.slowest) for node in nodes if node.slowest is not None),
    )
    yield _gauge("unreadable_inputs", "Inputs that were not read.", [(len(fleet.unreadable),)])


def _word(standing: Standing) -> str:
    return standing.lower().replace(" ", "-")


def _gauge(signature: str, meaning: str, rows: Iterable[tuple[Any, ...]]) -> str:
    """Each row is the labels' values and then the gauge's."""
    name, *labels = re.findall(r"\w+", f"hwval_{signature}")
    slots = ",".join(f'{label}="{{{labels.index(label)}}}"' for label in sorted(labels))
    series = name + ("{{" + slots + "}}" if labels else "")
    # One repeated series would have the collector refuse the whole file.
    values = {series.format(*map(_escaped, row[:-1])): row[-1] for row in rows}
    numbers = map(floatToGoString, values.values())
    lines = map("{} {}\n".format, values, numbers)
    return "".join([f"# HELP {name} {meaning}\n# TYPE {name} gauge\n", *lines])


@lru_cache(maxsize=4096)
def _escaped(text: str) -> str:
    return printable(text).replace("\\", "\\\\").replace("\n", "\\n").replace('"', '\\"')
