"""The GEMM workload: exact products first, then a load of random ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from pytest_hwval.workloads.backends.base import FIRST_CALL_SECONDS, Array, Backend
from pytest_hwval.workloads.gemm import sizing
from pytest_hwval.workloads.gemm.checks import Checks, Mismatch
from pytest_hwval.workloads.gemm.load import Known, Load, Suspect
from pytest_hwval.workloads.gemm.operands import Operands
from pytest_hwval.workloads.gemm.spec import GemmCase, Shape
from pytest_hwval.workloads.rate import RateMeter

_RETAKES = 8
_PATIENCE = 10
"""How many times slower than its probe a product may be without counting as a hang."""


@dataclass(frozen=True)
class Corruption:
    stage: str
    seed: int
    iteration: int
    mismatch: Mismatch

    def __str__(self) -> str:
        wrong = self.mismatch
        bits = ", ".join(map(str, wrong.flipped_bits)) or "none on a second look"
        count = "1 element" if wrong.elements == 1 else f"{wrong.elements} elements"
        return (
            f"wrong product at iteration {self.iteration} of the {self.stage}, seed {self.seed}: "
            f"position [{wrong.row}, {wrong.column}] is {wrong.got!r}, not {wrong.expected!r}; "
            f"flipped bits: {bits}; {count} found wrong"
        )


@dataclass
class Stress:
    shape: Shape
    corruption: Corruption | None = None
    """The first one. The load stops there, and leaves the rates unmeasured."""
    products: int = 0
    tflops: float = math.nan
    intervals: tuple[tuple[float, float], ...] = ()
    """Seconds into the load, and TFLOP/s."""
    multiply_share: float = math.nan
    notes: list[str] = field(default_factory=list)


def stress(backend: Backend, case: GemmCase) -> Stress:
    backend.progress()
    test = _Test(backend, case)
    try:
        test.check_exact_products()
        test.load()
    except _CorruptionError as error:
        test.result.corruption = error.args[0]
    test.result.products += test.loop.products
    return test.result


class _CorruptionError(Exception):
    pass


class _Test:
    def __init__(self, backend: Backend, case: GemmCase) -> None:
        self._case = case
        self._multiply = backend.multiplier(case.type)
        backend.allow(0 if backend.on_cpu else FIRST_CALL_SECONDS)
        shape, seconds = sizing.choose(backend, case, self._multiply)
        backend.allow(_PATIENCE * seconds)
        self._operands = Operands(backend, case, shape)
        self._checks = Checks(self._operands)
        self.loop = Load(self._operands, self._multiply, seconds)
        self.result = Stress(shape)
        if case.type.name == "tf32" and backend.on_cpu:
            self.result.notes.append("A CPU without a TF32 unit multiplies tf32 operands in fp32.")

    def check_exact_products(self) -> None:
        """Errors that repeat would pass a comparison of products with each other."""
        self._knowns("exact check", self._operands.exact, self._checks.exact, variants=1)
        selection = self._operands.selection()
        for iteration, inverted in enumerate((False, True)):
            a = self._operands.patterned(inverted=inverted)
            mismatch = self._checks.selected(a, selection, self._product(a, selection.matrix))
            self._require_none(mismatch, "permutation check", iteration)

    def load(self) -> None:
        meter = self._load_with_random_operands() or self._load_with_exact_operands()
        self.result.tflops = meter.sustained / 1e12
        self.result.intervals = tuple((round(end, 3), rate / 1e12) for end, rate in meter.rates)
        self.result.multiply_share = meter.busy_share

    def _load_with_random_operands(self) -> RateMeter | None:
        """None if the library does not repeat its results."""
        knowns = self._knowns("projection check", self._operands.random, self._checks.projected)
        meter = RateMeter(self._case.duration)
        if suspect := self.loop.run(knowns, meter):
            self._require_rounding(suspect)
            return None
        return meter

    def _load_with_exact_operands(self) -> RateMeter:
        self.result.notes.append(
            "The library does not repeat its rounding, so the load ran on exact operands, "
            "which draw less power."
        )
        knowns = self._knowns("exact check", self._operands.exact, self._checks.exact)
        meter = RateMeter(self._case.duration)
        if suspect := self.loop.run(knowns, meter):
            raise self._corruption(self._difference(suspect), "exact load", suspect.iteration)
        return meter

    def _require_rounding(self, suspect: Suspect) -> None:
        """Sums taken in a changing order differ slightly, and anew each time. A fault does not."""
        known, first = suspect.known, self._difference(suspect)
        retakes = [
            self._checks.bitwise(self._product(known.a, known.b), known.product.__getitem__)
            for _ in range(_RETAKES)
        ]
        differing = set(filter(None, retakes))
        rounding = self._checks.rounding * self._checks.usual_element
        if len(differing) > 1 and all(m.largest_error <= rounding for m in (first, *differing)):
            return
        if set(retakes) == {first}:  # all agree but the first product, so that one is wrong
            wrong = self._checks.bitwise(known.product, suspect.product.__getitem__)
            self._require_none(wrong, "projection check", 0)
        raise self._corruption(first, "load", suspect.iteration)

    def _difference(self, suspect: Suspect) -> Mismatch:
        mismatch = self._checks.bitwise(suspect.product, suspect.known.product.__getitem__)
        # The device itself saw a difference. If that is gone now, it misread its memory.
        return mismatch or Mismatch(0, 0, math.nan, math.nan, flipped=0, elements=1)

    def _knowns(
        self,
        stage: str,
        make: Callable[[str, int], Array],
        check: Callable[[Array, Array, Array], Mismatch | None],
        variants: int = 2,
    ) -> list[Known]:
        b, knowns = make("b", 0), []
        for variant in range(variants):
            a = make("a", variant)
            knowns.append(Known(a, b, self._product(a, b)))
            self._require_none(check(a, b, knowns[-1].product), stage, variant)
        return knowns

    def _product(self, a: Array, b: Array) -> Array:
        out = self._operands.poisoned()
        self._multiply(a, b, out)
        self.result.products += 1
        return out

    def _require_none(self, mismatch: Mismatch | None, stage: str, iteration: int) -> None:
        if mismatch:
            raise self._corruption(mismatch, stage, iteration)

    def _corruption(self, mismatch: Mismatch, stage: str, iteration: int) -> _CorruptionError:
        return _CorruptionError(Corruption(stage, self._case.seed, iteration, mismatch))
