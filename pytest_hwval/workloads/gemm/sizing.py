"""Size a product to a device from a short timed probe."""

from pytest_hwval.workloads.backends.base import Backend, Multiply
from pytest_hwval.workloads.gemm.operands import Operands
from pytest_hwval.workloads.gemm.spec import GemmCase, Shape

_CPU_EDGES = (64, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048)
_GPU_EDGES = (1024, 2048, 4096, 8192)
_CPU_PRODUCTS_PER_CASE = 60
# Far above what a data-centre GPU needs, so that like GPUs always choose the same shape.
_LONGEST_PRODUCT_SECONDS = 0.4


def choose(backend: Backend, case: GemmCase, multiply: Multiply) -> tuple[Shape, float]:
    """The shape to run, and about how many seconds one product of it takes."""
    if backend.on_cpu:
        ladder = [Shape(edge, edge, edge) for edge in _CPU_EDGES]
        longest = min(_LONGEST_PRODUCT_SECONDS, case.duration / _CPU_PRODUCTS_PER_CASE)
    else:
        ladder = [Shape(edge, edge, edge * case.type.depth) for edge in _GPU_EDGES]
        longest = _LONGEST_PRODUCT_SECONDS
    if case.shape:
        ladder = [step for step in ladder if step.operations < case.shape.operations]
        ladder.append(case.shape)
    elif backend.memory_bytes:
        room = backend.memory_bytes // 4
        ladder[1:] = [step for step in ladder[1:] if matrix_bytes(case, step) <= room]

    shape, seconds = ladder[0], _time(backend, case, ladder[0], multiply)
    for larger in ladder[1:]:
        if seconds * larger.operations / shape.operations > longest:
            break
        shape, seconds = larger, _time(backend, case, larger, multiply)
    chosen = case.shape or shape
    return chosen, seconds * chosen.operations / shape.operations


def matrix_bytes(case: GemmCase, shape: Shape) -> int:
    """Two A, one B, two first products and two outputs, at a width that no type exceeds."""
    width = 8 if case.type.name == "fp64" else 4
    return width * (2 * shape.m * shape.k + shape.k * shape.n + 4 * shape.m * shape.n)


def _time(backend: Backend, case: GemmCase, shape: Shape, multiply: Multiply) -> float:
    operands = Operands(backend, case, shape)
    a, b, out = operands.random("a"), operands.random("b"), operands.poisoned()
    marks = [backend.mark()]
    for _ in range(3):
        multiply(a, b, out)
        marks.append(backend.mark())
        backend.progress()
    return max(1e-6, min(map(backend.seconds, marks, marks[1:])))
