"""The built-in sets of problems. Each includes the one before it."""

import itertools
from collections.abc import Iterator

from pytest_hwval.workloads.fft.tokens import write

_KINDS = ("complex_forward", "complex_inverse", "real_forward", "real_inverse")
_Lengths = tuple[tuple[int, ...], ...]
# Powers of 2, 3 and 5, primes, and mixed sizes, in one to three dimensions.
_MEDIUM: _Lengths = (
    *((n,) for n in (2, 2**13, 2**18, 3**9, 5**6, 97, 65537, 72000)),
    *((256, 512), (243, 81), (125, 625), (263, 29), (56, 336)),
    *((32, 64, 32), (27, 9, 81), (25, 5, 125), (7, 17, 29), (16, 27, 19)),
)
_LARGE: _Lengths = ((2**22,), (3**13,), (5**9,), (2048, 2048), (128, 256, 128))
_HUGE: _Lengths = ((2**26,), (3**16,), (5**11,), (8192, 8192), (512, 256, 512))


def _quick() -> Iterator[str]:
    # Few, because a GPU library may compile kernels for each.
    yield write("complex_forward", (2**15,), "single", "op", 2)
    yield write("complex_inverse", (3**7,), "double", "ip", 4)
    yield write("real_forward", (125, 25), "single", "ip", 2)
    yield write("real_inverse", (16, 27, 20), "double", "op")
    yield write("complex_forward", (97,), "single", "op", 64, stride=3, gap=5, offset=2)
    yield write("complex_forward", (4096,), "half", "op", 4)


def _grid(sizes: _Lengths, batch: int) -> Iterator[str]:
    """Every size in every kind and precision, in and out of place by turns."""
    for (at, lengths), (row, kind) in itertools.product(enumerate(sizes), enumerate(_KINDS)):
        for column, precision in enumerate(("single", "double")):
            yield write(kind, lengths, precision, ("op", "ip")[(at + row + column) % 2], batch)


def _standard() -> Iterator[str]:
    yield from _quick()
    yield from _grid(_MEDIUM, batch=2)
    for kind in _KINDS:
        yield write(kind, (8192,), "single", "op", 3, stride=2, gap=7, offset=16)
        yield write(kind, (24, 30, 14), "double", "op", 2, stride=3, offset=5)
        for lengths in ((65536,), (256, 512), (32, 32, 32)):
            yield write(kind, lengths, "half", "op", 2)
    yield write("complex_forward", (2**23,), "single", "ip", 4)


def _full() -> Iterator[str]:
    yield from _standard()
    yield from _grid(_LARGE, batch=1)
    for lengths, kind in zip(_HUGE, itertools.cycle(_KINDS)):
        yield write(kind, lengths, "single", "op")
    yield write("complex_forward", (2**27,), "double", "ip", 4)


SWEEPS = {"quick": _quick, "standard": _standard, "full": _full}
