import json

import pytest
import yaml

from tests.testbeds.kube import ACCOUNT, DEPLOY


def test_the_account_has_amds_rights_and_no_others(control_plane):
    rules = json.loads(control_plane.kubectl("get", "clusterrole", ACCOUNT, "-o=json"))["rules"]
    assert {(*rule["resources"], *sorted(rule["verbs"])) for rule in rules} == {
        ("events", "create", "get", "list", "update", "watch"),
        ("nodes", "patch"),
    }
    assert not control_plane.allows(ACCOUNT, "get", "nodes")


@pytest.mark.parametrize("kind", ["init-container", "job", "cronjob"])
@pytest.mark.parametrize("vendor", ["amd", "nvidia"])
def test_each_manifest_passes_a_dry_run_under_the_restricted_policy(control_plane, vendor, kind):
    policy = "pod-security.kubernetes.io/warn=restricted"
    control_plane.kubectl("label", "--overwrite", "namespace", "default", policy)
    flags = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "-o=yaml"]
    accepted = yaml.safe_load(control_plane.kubectl("apply", *flags, "-k", DEPLOY / vendor / kind))
    (spec,) = [item["spec"] for item in accepted["items"] if "spec" in item]
    pod = spec.get("jobTemplate", {"spec": spec})["spec"]["template"]["spec"]
    assert pod["serviceAccountName"] == ACCOUNT
    for container in pod.get("initContainers", []) + pod["containers"]:
        assert container["resources"]["limits"] == {f"{vendor}.com/gpu": "1"}
