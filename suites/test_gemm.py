"""Matrix products under sustained load: are they right, and do they stay fast?"""

import pytest

from pytest_hwval.plugin.entry import active
from pytest_hwval.plugin.evidence import Evidence
from pytest_hwval.plugin.handles import Gpu, Measure
from pytest_hwval.recipes.gemm import GemmEntry
from pytest_hwval.results.measurement import Series
from pytest_hwval.results.outcome import Cause
from pytest_hwval.workloads.backends.base import UnsupportedError
from pytest_hwval.workloads.gemm.spec import GemmCase
from pytest_hwval.workloads.gemm.stress import stress


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    section = active(metafunc.config).plan.recipe.gemm
    entries = section.cases if section else []
    metafunc.parametrize("entry", entries, ids=[entry.name for entry in entries])


@pytest.fixture
def gemm_case(entry: GemmEntry, gpu: Gpu, evidence: Evidence) -> GemmCase:
    plan = evidence.plan
    assert plan.recipe.gemm
    return plan.recipe.gemm.case(
        entry,
        seed=plan.settings.seed,
        duration=plan.settings.duration,
        on_cpu=gpu.device.kind == "cpu",
        backend=plan.backend(gpu.device),
    )


def test_stress(
    gpu: Gpu, measure: Measure, evidence: Evidence, entry: GemmEntry, gemm_case: GemmCase
) -> None:
    try:
        result = gpu.run(stress, gemm_case)
    except UnsupportedError as error:
        if entry.optional:
            pytest.skip(str(error))
        raise
    evidence.facts |= {"shape": str(result.shape), "products": str(result.products)}
    evidence.notes += result.notes
    if result.corruption:
        evidence.find(Cause.WRONG_RESULT, str(result.corruption))
        return
    measure("gemm.throughput", result.tflops, "TFLOP/s")
    measure("gemm.multiply_share", 100 * result.multiply_share, "%")
    evidence.series.append(Series("gemm.throughput", "TFLOP/s", result.intervals, gpu.device.id))
