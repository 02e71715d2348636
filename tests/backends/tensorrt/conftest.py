import gc
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from tpcnet import Enhancer
from tpcnet.core import hardware
from tpcnet.core.pixels import to_unit


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """A simulated machine with TensorRT-RTX. `gpu.install("tensorrt")` adds the other library."""
    pytest.importorskip("tensorrt_rtx")
    if not hardware.gpu_problem():
        pytest.skip("the simulated GPU needs a machine without a real one")
    from tests.backends.tensorrt import simulated_driver, simulated_tensorrt
    from tpcnet.backends.nvidia import driver

    def install(name):
        trt = simulated_tensorrt.library(name, simulated)
        monkeypatch.setitem(sys.modules, name, trt)
        simulated.trt = trt.state

    simulated = simulated_driver.Driver()
    simulated.install = install
    install("tensorrt_rtx")
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setenv("TPCNET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(driver, "driver", simulated)
    monkeypatch.setattr(hardware, "_driver", simulated.as_library)
    hardware.gpu_problem.cache_clear()
    yield simulated
    gc.collect()
    hardware.gpu_problem.cache_clear()
    assert not simulated.faults


class OnGpu:
    """An array in a simulated GPU's memory."""

    def __init__(self, array, device):
        self.array, self._device = array, device

    def __dlpack_device__(self):
        return 2, self._device


@pytest.fixture
def to_gpu(gpu, monkeypatch):
    from tests.backends.tensorrt.simulated_driver import PRIMARY_CONTEXTS
    from tpcnet.backends.nvidia import arrays

    def copy(array, device=0):
        gpu.contexts.append(PRIMARY_CONTEXTS[device])
        block = gpu.blocks[gpu.cuMemAlloc(array.nbytes)[1]]
        gpu.contexts.pop()
        block[...] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return OnGpu(block.view(array.dtype).reshape(array.shape), device)

    view = arrays.StridedMemoryView.from_any_interface  # of a GPU's memory, it needs a driver
    views = SimpleNamespace(from_any_interface=lambda each, _stream: view(each.array, -1))
    monkeypatch.setattr(arrays, "StridedMemoryView", views)
    return copy


@pytest.fixture(scope="session")
def on_cpu():
    return Enhancer(backend="onnxruntime")


@pytest.fixture(scope="session")
def close():
    """Whether two images are within one level of each other."""

    def compare(found, expected):
        return np.abs(to_unit(np.asarray(found)) - to_unit(np.asarray(expected))).max() < 1.01 / 255

    return compare
