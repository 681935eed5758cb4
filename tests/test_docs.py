"""Stays until tests/scale/test_files.py reads the manual through tests.support."""

from tests.support.manual import blocks as examples  # noqa: F401
