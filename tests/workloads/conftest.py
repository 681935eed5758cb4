import functools

import pytest

from pytest_hwval.results.device import Device


@functools.cache
def _open(name):
    if name == "numpy":
        from pytest_hwval.workloads.backends.numpy_backend import NumpyBackend

        return NumpyBackend(lambda allowance: None)
    import torch

    from pytest_hwval.workloads.backends.torch_backend import TorchBackend

    torch.set_num_threads(1)  # spinning threads crawl when tests share the cores
    return TorchBackend(Device(id="cpu0", torch_device="cpu"), lambda allowance: None)


@pytest.fixture(params=["numpy", "torch"])
def backend(request):
    return _open(request.param)
