from hypothesis import given
from hypothesis import strategies as st

from pytest_hwval.external import gtest

LISTING = """\
Random seed: 12
  indented banner
Plain.
  Works
  DISABLED_Broken
Typed/0.  # TypeParam = float
  Works
DISABLED_Old.
  Works
Sizes/Fft.
  Runs/len_8  # GetParam() = 8
Done, in 1.5 s.
"""
words = st.from_regex(r"[a-z][a-z0-9_/]{0,8}", fullmatch=True)


def test_a_listing_gives_the_enabled_cases():
    names = gtest.read_listing(LISTING.splitlines())
    assert names == ["Plain.Works", "Typed/0.Works", "Sizes/Fft.Runs/len_8"]


@given(st.dictionaries(words, st.lists(words, unique=True, max_size=3), max_size=3))
def test_any_listing_reads_back(suites):
    lines = [
        line
        for suite, cases in suites.items()
        for line in (f"{suite}.", *(f"  {c}" for c in cases))
    ]
    assert gtest.read_listing(lines) == [f"{s}.{c}" for s, cases in suites.items() for c in cases]


def test_a_name_cannot_split_or_negate_the_filter():
    assert gtest.filter_flag(["A.b-c", "A.d:e"]) == "--gtest_filter=A.b?c:A.d?e\n"


def test_assertions_exceptions_and_skips_are_told_apart():
    reports = gtest.read_reports(
        "a.cc:3: Failure\nExpected: 1\n  Actual: 2\n\nchatter\n"
        'unknown file: Failure\nC++ exception with description "x" thrown in the test body.\n'
        "a.cc:5: Skipped\nno half precision"
    )
    assert reports.assertions == ["a.cc:3: Expected: 1 Actual: 2"]
    assert len(reports.exceptions) == 1
    assert reports.skips == ["no half precision"]
