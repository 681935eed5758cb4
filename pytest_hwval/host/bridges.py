"""The PCIe ports between a card and the processor, which report errors of its link."""

from pytest_hwval.host import pci
from pytest_hwval.host.machine import Machine


def above(machine: Machine, address: str) -> set[str]:
    parents = pci.folder(machine, address).resolve().parents
    return {parent.name for parent in parents if parent.name.count(":") == 2}


def only_above(machine: Machine, address: str) -> set[str]:
    """Those that lead to no other GPU."""
    others = [above(machine, card.pci) for card in pci.cards(machine) if card.pci != address]
    return above(machine, address).difference(*others)
