"""The manual's fleet commands, on the cluster in memory."""

import pytest

from tests.fleet.support import in_process, passes
from tests.fleet.test_fabric import in_pairs
from tests.support import manual


@pytest.fixture
def fleet_run(shell, cluster, simulating, monkeypatch):
    (shell.folder / "deploy").symlink_to(manual.ROOT / "deploy")
    cluster.add_nodes("a", "b", labels={"rack": "7"})
    cluster.behaviour = passes

    def run(arguments):
        assert arguments[:2] == ["fleet", "run"]
        return in_process(monkeypatch, shell.folder, *arguments[2:]).code

    return run


def test_all_nodes_a_rack_and_sparks_suspects_are_tested(shell, cluster, fleet_run):
    assert fleet_run(manual.arguments("fleet.md", "--out acceptance")) == 0
    assert fleet_run(manual.arguments("fleet.md", "--out rack7")) == 0
    shell.write("profile/nodes.txt", "b  # slow\n")
    assert fleet_run(manual.arguments("spark.md", "fleet run")) == 0
    assert cluster.visits == {"a": 2, "b": 3}
    assert (shell.folder / "acceptance/report.html").exists()


def test_the_fabric_is_tested_in_pairs(cluster, fleet_run):
    met = in_pairs(cluster, {})
    assert (fleet_run(manual.arguments("fleet.md", "--fabric")), met) == (0, [{"a", "b"}])
