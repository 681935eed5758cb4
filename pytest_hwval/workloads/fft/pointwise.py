"""Compare every point with a transform of higher precision, taken on the host."""

import math

import numpy as np

from pytest_hwval.workloads.backends.base import Array, fft_call
from pytest_hwval.workloads.fft.buffers import Buffers
from pytest_hwval.workloads.fft.errors import Errors, Norms


class Pointwise:
    method = "every point against a host reference"

    def __init__(self, buffers: Buffers, seed: int) -> None:
        self._buffers, self._backend, self._problem = buffers, buffers.backend, buffers.problem
        self._wide = np.longdouble if self._problem.precision == "double" else np.float64
        self._axes = tuple(range(1, 1 + len(self._problem.lengths)))
        self._input = self._noise(seed).astype(buffers.dtype)

    def measure(self) -> tuple[Errors, Errors, Array]:
        """The errors of the transform and of the round trip, and the output's `fingerprint`."""
        output = self.fingerprint()
        forward = self._compare(output.view(self._buffers.dtype), self._reference())
        gain = self._buffers.transform_back()
        back = self._backend.to_host(self._buffers.source)
        return forward, self._compare(back, self._input.astype(self._wide) * gain), output

    def fingerprint(self) -> Array:
        """Transform afresh, and give integers that change with any bit of the output."""
        self._buffers.poison()
        self._buffers.source[...] = self._backend.from_host(self._input)
        self._buffers.transform()
        return self._backend.to_host(self._backend.bits(self._buffers.target)).copy()

    def describe(self, place: tuple[int, ...], flipped: list[int]) -> str:
        part = ("real", "imaginary")[place[-1]]
        bits = ", ".join(map(str, flipped))
        return f"in the {part} part at {list(place[:-1])}; flipped bits: {bits}"

    def _noise(self, seed: int) -> Array:
        problem, generator = self._problem, np.random.default_rng(seed)
        if not (problem.real and problem.inverse):
            return generator.random(self._buffers.source.shape) - 0.5
        # Only the spectrum of a real signal has the symmetry that this transform assumes.
        signal = (generator.random((problem.batch, *problem.lengths)) - 0.5).astype(self._wide)
        return _parts(np.fft.rfftn(signal, axes=self._axes)) / math.sqrt(problem.points)

    def _reference(self) -> Array:
        buffers, wide = self._buffers, self._input.astype(self._wide)
        if wide.shape[-1] == 2:
            wide = wide.view(np.result_type(self._wide, 1j))
        name, lengths, unscaled = fft_call(
            buffers.source, buffers.target, inverse=self._problem.inverse
        )
        return _parts(getattr(np.fft, name)(wide[..., 0], lengths, self._axes, unscaled))

    def _compare(self, got: Array, expected: Array) -> Errors:
        norms = Norms()
        for block in self._buffers.blocks(got):
            norms.add(got[block], expected[block])
        return norms.errors


def _parts(array: Array) -> Array:
    return array[..., None].view(array.real.dtype)
