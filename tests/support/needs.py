"""What a test needs from outside the project."""

import os
import shutil
from pathlib import Path

import pytest


def missing(reason):
    """A skip on a user's machine, and a failure in CI, which installs everything."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    return shutil.which(name) or missing(f"{name} is not installed")


def samples():
    """Public files of other projects, which are not part of this one."""
    folder = os.environ.get("HWVAL_TEST_SAMPLES")
    return Path(folder) if folder else pytest.skip("HWVAL_TEST_SAMPLES is not set")
