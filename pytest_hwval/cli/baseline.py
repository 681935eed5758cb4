"""``hwval baseline``."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from pytest_hwval.cli.report import RUNS
from pytest_hwval.results.outcome import EXIT_CODES, Outcome

_OUT = typer.Option(metavar="FILE", help="Write the limits to this file, not standard output.")


def baseline(runs: Annotated[list[Path], RUNS], out: Annotated[Path | None, _OUT] = None) -> None:
    """Make a limits file, for --limits, from the healthy majority of these runs.

    Exits 3, and writes nothing, if there is no such majority or too few like parts.
    """
    from pytest_hwval.reports import files, text
    from pytest_hwval.reports.fleet import limits_file, writing

    made = limits_file.make(writing.judge(runs))
    for remark in made.remarks:
        print(text.printable(f"hwval: {remark}"), file=sys.stderr)
    if not made.text:
        raise typer.Exit(EXIT_CODES[Outcome.INCOMPLETE])
    if not out:
        print(made.text, end="")
        return
    with files.writing_to(out):
        # Half a file would still load, with fewer limits. A device or a pipe is not replaced.
        is_stream = out.exists() and not out.is_file()
        with nullcontext(out) if is_stream else files.replacing(out.resolve()) as path:
            path.write_text(made.text, encoding="utf-8")
