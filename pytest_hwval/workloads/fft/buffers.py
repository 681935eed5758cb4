"""A problem's input and output on the device, laid out as its token says."""

import itertools
import math
from collections.abc import Iterator

from pytest_hwval.workloads.backends.base import Array, Backend
from pytest_hwval.workloads.fft.problem import PRECISIONS, Layout, Problem
from pytest_hwval.workloads.fft.spec import CPU_BLOCK, GPU_BLOCK

Block = tuple[slice, ...]


class Buffers:
    """`source` and `target` are real arrays, with a last axis for the parts of an element."""

    def __init__(self, backend: Backend, problem: Problem) -> None:
        self.backend, self.problem = backend, problem
        self.dtype = PRECISIONS[problem.precision]
        sizes = [problem.source.numbers, problem.target.numbers]
        self._memory = [
            backend.empty((size,), self.dtype)
            for size in ([max(sizes)] if problem.in_place else sizes)
        ]
        self.source = self._view(self._memory[0], problem.source)
        self.target = self._view(self._memory[-1], problem.target)

    def poison(self) -> None:
        """So that an output left unwritten, or an input read from a gap, shows."""
        for memory in self._memory:
            for block in self.blocks(memory[:, None]):
                memory[block] = math.nan

    def transform(self) -> None:
        self.backend.fft(self.source, self.target, inverse=self.problem.inverse)
        self.backend.progress()

    def transform_back(self) -> float:
        """The opposite transform, from `target` to `source`. Gives the gain of the two."""
        points, damping = self.problem.points, 1.0
        if self.problem.precision == "half":  # or the sums would overflow
            damping = 2.0 ** -(points.bit_length() // 2)
            self.target *= damping
        if not self.problem.in_place:
            self.source[...] = math.nan
        self.backend.fft(self.target, self.source, inverse=not self.problem.inverse)
        self.backend.progress()
        return points * damping

    def blocks(self, array: Array) -> Iterator[Block]:
        """Small pieces that cover `array`, always in the same way. They keep all its axes."""
        *shape, parts = array.shape
        most = (CPU_BLOCK if self.backend.on_cpu else GPU_BLOCK) // parts
        axis = next(at for at in range(len(shape)) if math.prod(shape[at + 1 :]) <= most)
        step = most // math.prod(shape[axis + 1 :])
        whole = tuple(slice(0, length) for length in shape[axis + 1 :])
        for outer in itertools.product(*map(range, shape[:axis])):
            for first in range(0, shape[axis], step):
                self.backend.progress()
                run = slice(first, min(first + step, shape[axis]))
                yield (*(slice(at, at + 1) for at in outer), run, *whole)

    def _view(self, memory: Array, layout: Layout) -> Array:
        strides = (*(stride * layout.parts for stride in layout.strides), 1)
        start = memory[layout.offset * layout.parts :]
        return self.backend.strided(start, (*layout.shape, layout.parts), strides)
