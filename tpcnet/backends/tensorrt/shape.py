"""An engine bound to one input shape: its buffers, its CUDA graph, and frames in flight."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from tpcnet.backends.tensorrt.builder import logger_of
from tpcnet.backends.tensorrt.cuda import Context, Resources, call
from tpcnet.core.pixels import Image
from tpcnet.errors import GpuError, GpuMemoryError
from tpcnet.graph import INPUT

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Tensor:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    size: int
    address: int


@dataclass(frozen=True)
class _Slot:
    """One frame's way to the GPU and back. With two, one is copied while the other computes."""

    pinned: list[Image]
    device: list[int]
    uploaded: Any
    computed: Any
    downloaded: Any


class BoundEngine:
    """Not for two threads at once. Work on different streams is put in order by an event."""

    def __init__(self, trt: ModuleType, engine: Any, gpu: Context, shape: tuple[int, ...]) -> None:
        self._gpu, self._errors = gpu, logger_of(trt).errors
        self.resources = own = Resources(gpu)
        # A captured graph holds its execution context's state, so each shape has its own.
        self._execution = execution = _execution_context(trt, engine)
        own.in_use += [execution, engine]
        if not execution.set_input_shape(INPUT, shape):
            raise self._failure(f"take an input of {shape}")
        workspace = execution.update_device_memory_size_for_shapes()
        execution.set_device_memory(own.device(workspace), workspace)

        self._inputs: list[_Tensor] = []
        self._outputs: list[_Tensor] = []
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            dims = tuple(execution.get_tensor_shape(name))
            dtype = np.dtype(trt.nptype(engine.get_tensor_dtype(name)))
            size = math.prod(dims) * dtype.itemsize
            tensor = _Tensor(dims, dtype, size, own.device(size))
            execution.set_tensor_address(name, tensor.address)
            is_input = engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
            (self._inputs if is_input else self._outputs).append(tensor)

        self._upload, self._compute, self._download = (own.stream() for _ in range(3))
        self._started, self._ended, self._idle = (own.event() for _ in range(3))
        self._free_slots: list[_Slot] = []
        self._graph = self._capture()

    def enqueue(self, sources: list[int], targets: list[int], stream: int) -> None:
        """From and to device memory. The graph's addresses are fixed, hence the two copies."""
        call("cuStreamWaitEvent", stream, self._idle, 0)
        for tensor, source in zip(self._inputs, sources, strict=True):
            call("cuMemcpyDtoDAsync", tensor.address, source, tensor.size, stream)
        call("cuEventRecord", self._started, stream)
        if self._graph is None:
            self._execute(stream)
        else:
            call("cuGraphLaunch", self._graph, stream)
        call("cuEventRecord", self._ended, stream)
        for tensor, target in zip(self._outputs, targets, strict=True):
            call("cuMemcpyDtoDAsync", target, tensor.address, tensor.size, stream)
        call("cuEventRecord", self._idle, stream)

    def submit(self, inputs: tuple[Image, ...]) -> Callable[[], list[Image]]:
        """Starts on host arrays. The result waits for new arrays, and is called once."""
        slot, count = self._free_slots.pop() if self._free_slots else self._slot(), len(inputs)
        ways = list(zip(slot.pinned, slot.device, strict=True))
        for array, (pinned, device) in zip(inputs, ways[:count], strict=True):
            pinned[...] = array
            call("cuMemcpyHtoDAsync", device, pinned.ctypes.data, pinned.nbytes, self._upload)
        _hand_over(slot.uploaded, self._upload, self._compute)
        self.enqueue(slot.device[:count], slot.device[count:], self._compute)
        _hand_over(slot.computed, self._compute, self._download)
        for pinned, device in ways[count:]:
            call("cuMemcpyDtoHAsync", pinned.ctypes.data, device, pinned.nbytes, self._download)
        call("cuEventRecord", slot.downloaded, self._download)

        def result() -> list[Image]:
            with self._gpu:
                call("cuEventSynchronize", slot.downloaded)
            outputs = [pinned.copy() for pinned in slot.pinned[count:]]
            self._free_slots.append(slot)
            return outputs

        return result

    def kernel_seconds(self) -> float:
        call("cuEventSynchronize", self._ended)
        return float(call("cuEventElapsedTime", self._started, self._ended)) / 1000

    def _slot(self) -> _Slot:
        own, tensors = self.resources, self._inputs + self._outputs
        return _Slot(
            [own.pinned(tensor.shape, tensor.dtype) for tensor in tensors],
            [own.device(tensor.size) for tensor in tensors],
            *(own.event() for _ in range(3)),
        )

    def _capture(self) -> Any:
        """At small sizes, launching the kernels one by one costs more than running them."""
        stream = self._compute
        for tensor in self._inputs:
            call("cuMemsetD8Async", tensor.address, 0, tensor.size, stream)
        self._execute(stream)  # the first run sets things up, which a capture does not allow
        call("cuStreamSynchronize", stream)
        try:
            return self.resources.capture(stream, lambda: self._execute(stream))
        except GpuError as error:
            log.warning("running without a CUDA graph, and so more slowly: %s", error)
            return None

    def _execute(self, stream: int) -> None:
        if not self._execution.execute_async_v3(stream):
            raise self._failure("run the engine")

    def _failure(self, action: str) -> GpuError:
        causes = " ".join(self._errors)
        self._errors.clear()
        return GpuError(f"TensorRT could not {action}; build it again. It says: {causes}")


def _hand_over(event: Any, source: int, target: int) -> None:
    call("cuEventRecord", event, source)
    call("cuStreamWaitEvent", target, event, 0)


def _execution_context(trt: ModuleType, engine: Any) -> Any:
    """With memory for this shape, not for the largest of the profile."""
    settings = trt.ExecutionContextAllocationStrategy.USER_MANAGED
    if trt.__name__ == "tensorrt_rtx":
        strategy, settings = settings, engine.create_runtime_config()
        settings.set_execution_context_allocation_strategy(strategy)
        # By default it starts on slow general kernels, and a capture would keep those.
        eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
        settings.dynamic_shapes_kernel_specialization_strategy = eager
    if (execution := engine.create_execution_context(settings)) is None:
        raise GpuMemoryError
    return execution
