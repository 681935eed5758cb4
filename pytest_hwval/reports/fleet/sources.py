"""Find the run records in folders, files and archives. Nothing is ever unpacked to disk."""

import gzip
import io
import lzma
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

from pytest_hwval.results import record
from pytest_hwval.results.run import Run

ARCHIVE = "hwval-report.tar.gz"
MOST_BYTES = 256 << 20
"""Of one record, unpacked."""

_RECORDS = (".jsonl", ".jsonl.gz")
_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".zip")
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)
_CHUNK = 1 << 16


@dataclass(frozen=True)
class Source:
    name: str
    content: bytes = b""
    problem: str = ""
    """Why it cannot be read."""

    def run(self, *, series: bool) -> Run:
        lines = io.BytesIO(self.content)
        return record.parse(lines if series else map(record.without_series, lines), self.name)


_Opener = Callable[[], IO[bytes] | None]
_Take = Callable[[str, _Opener], Source]


def find(paths: Iterable[Path], only: Container[str] | None = None) -> Iterator[Source]:
    """With `only`, the content of the sources of other names is not read."""

    def take(name: str, opener: _Opener) -> Source:
        return _read(name, opener) if only is None or name in only else Source(name)

    for path in paths:
        found = _in_path(path, take)
        yield next(found, Source(str(path), problem="holds no run record"))
        yield from found


def _is_wanted(name: str) -> bool:
    # An earlier report's archive would bring back runs that have since been removed.
    return name.lower().endswith(_RECORDS + _ARCHIVES) and name != ARCHIVE and name[0] != "."


def _in_path(path: Path, take: _Take, above: frozenset[Path] = frozenset()) -> Iterator[Source]:
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            above |= {path.resolve()}
            for entry in sorted(path.iterdir()):
                if entry.resolve() not in above if entry.is_dir() else _is_wanted(entry.name):
                    yield from _in_path(entry, take, above)
        elif not stat.S_ISREG(mode):
            yield Source(str(path), problem="not a regular file")
        elif path.name.lower().endswith(".zip"):
            with zipfile.ZipFile(path) as zipped:
                for item in zipped.infolist():
                    yield from _member(path, item.filename, partial(zipped.open, item), take)
        elif path.name.lower().endswith(_ARCHIVES):
            with tarfile.open(path) as tar:
                for member in filter(tarfile.TarInfo.isfile, tar):
                    yield from _member(path, member.name, partial(tar.extractfile, member), take)
                _check_end(tar)
        else:
            yield take(str(path), lambda: path.open("rb"))
    except _DAMAGE as error:
        yield Source(str(path), problem=_reason(error))


def _check_end(tar: tarfile.TarFile) -> None:
    """tarfile takes a damaged header for the end, and stops short of gzip's checksum."""
    rest = iter(partial(tar.fileobj.read, _CHUNK), b"")
    if {chunk.count(0) == len(chunk) for chunk in rest} != {True}:
        raise tarfile.ReadError("it does not end as an archive does")


def _member(archive: Path, name: str, opener: _Opener, take: _Take) -> Iterator[Source]:
    if not _is_wanted(name.rpartition("/")[2]):
        return
    if name.lower().endswith(_RECORDS):
        yield take(f"{archive}:{name}", opener)
    else:
        yield Source(f"{archive}:{name}", problem="an archive within an archive; unpack the outer")


def _read(name: str, opener: _Opener) -> Source:
    chunks, size = [], 0
    try:
        with opener() or io.BytesIO() as file:
            stream = gzip.open(file) if name.lower().endswith(".gz") else file  # noqa: SIM115
            while chunk := stream.read(_CHUNK):
                chunks.append(chunk)
                if (size := size + len(chunk)) > MOST_BYTES:
                    return Source(name, problem=f"larger than the limit of {MOST_BYTES >> 20} MiB")
    except (*_DAMAGE, RuntimeError) as error:  # zipfile's, for a password or an unknown method
        # What there is of a file that was cut short reads like the record of a killed run.
        if not (chunks and isinstance(error, EOFError)):
            return Source(name, problem=_reason(error))
    return Source(name, b"".join(chunks))


def _reason(error: Exception) -> str:
    first_line = str(error).partition("\n")[0].rstrip(":")
    return getattr(error, "strerror", None) or f"damaged: {first_line}"
