"""NumPy, on the CPU."""

import numpy as np

from pytest_hwval.workloads.backends.base import (
    Array,
    Backend,
    Heartbeat,
    Multiply,
    UnsupportedError,
)
from pytest_hwval.workloads.gemm.spec import GemmType


class NumpyBackend(Backend):
    xp = np
    device = "cpu"
    runtime = f"numpy {np.__version__}"

    def __init__(self, heartbeat: Heartbeat) -> None:
        super().__init__(heartbeat)
        # Corrupt results overflow in the checks, which say more than a warning would.
        np.seterr(all="ignore")

    def cast(self, array: Array, dtype: str) -> Array:
        return array.astype(dtype, copy=False)

    def uniform(self, shape: tuple[int, ...], dtype: str, seed: int) -> Array:
        return np.random.default_rng(seed).random(shape, self.dtype(dtype))

    def integers(self, shape: tuple[int, ...], low: int, high: int, seed: int) -> Array:
        return np.random.default_rng(seed).integers(low, high, shape)

    def to_host(self, array: Array, *, wait: bool = True) -> Array:
        return array

    def multiplier(self, gemm_type: GemmType) -> Multiply:
        if not gemm_type.in_numpy:
            raise UnsupportedError("NumPy multiplies only fp64 and fp32; torch has the other types")

        def multiply(a: Array, b: Array, out: Array) -> None:
            np.matmul(a, b, out=out)

        return multiply
