import os

from pytest_hwval.execution import queries
from tests.support.runs import PATIENCE


def give_up(channel):
    print("last words")
    os._exit(7)


def test_a_childs_output_is_kept_on_a_python_without_memfd(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    (answer,) = queries.ask([(give_up, {})], PATIENCE)
    assert answer.message == "the driver query exited with status 7"
    assert answer.detail == "last words\n"
