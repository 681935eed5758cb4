"""Lets ``pytest`` in a checkout say what is wrong when the plugin is not installed."""

import pytest


def pytest_configure(config):
    if not config.pluginmanager.has_plugin("hwval"):
        raise pytest.UsageError("pytest-hwval is not installed; run `pip install -e .` first")
