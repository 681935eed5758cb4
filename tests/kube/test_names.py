import re

from hypothesis import given
from hypothesis import strategies as st

from pytest_hwval.kube import names
from pytest_hwval.results.device import Device

VALID = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")
TEXTS = st.text(min_size=1) | st.text("aZ_./-", min_size=1, max_size=300)


@given(TEXTS, TEXTS, TEXTS)
def test_any_text_gives_valid_labels(recipe, node, device_id):
    devices = [Device(id="gpu63", kfd_id=42924), Device(id=device_id)]
    assert all(VALID.fullmatch(key) for key in names.running_labels(recipe, devices))
    for key, value in names.event_labels(recipe, node, recipe, devices).items():
        assert VALID.fullmatch(key.removeprefix("testrunner.amd.com/"))
        assert VALID.fullmatch(value)


def test_names_that_fit_are_amds_and_longer_ones_stay_apart():
    assert list(names.running_labels("NPS4/CPX/gst_single", [Device(id="gpu7")])) == [
        "amd.testrunner.gpu_health_check.nps4_cpx_gst_single",
        "testrunner.amd.com.gpu_health_check.nps4_cpx_gst_single.gpu7",
    ]
    assert names.running_labels("x" * 99 + "a", []) != names.running_labels("x" * 99 + "b", [])
