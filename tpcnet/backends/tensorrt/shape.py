"""An engine bound to one input shape: its buffers, its CUDA graph, and frames in flight."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tpcnet.backends.nvidia.driver import Context, Resources, call
from tpcnet.backends.tensorrt.library import failure
from tpcnet.backends.tensorrt.loaded import LoadedEngine
from tpcnet.backends.tensorrt.target import is_rtx
from tpcnet.core.pixels import Image
from tpcnet.errors import GpuError, TPCNetError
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


class Workspace:
    """The memory of an engine's activations. Shapes share it, and so take turns by `idle`."""

    def __init__(self, gpu: Context, size: int) -> None:
        self._resources, self.size = Resources(gpu), size
        self.address, self.idle = self._resources.device(size), self._resources.event()


class BoundEngine:
    """Not for two threads at once. Work on different streams is put in order by an event."""

    def __init__(
        self,
        loaded: LoadedEngine,
        gpu: Context,
        shape: tuple[int, ...],
        workspace_of: Callable[[int], Workspace],
    ) -> None:
        trt, engine = loaded.trt, loaded.engine
        self.loaded, self._gpu = loaded, gpu
        self.resources = own = Resources(gpu)
        self._upload, self._compute, self._download = (own.stream() for _ in range(3))
        # A captured graph holds its execution context's state, so each shape has its own.
        execution = loaded.execution_context(own.in_use)
        index = loaded.profile_index(shape)
        is_selected = not index or execution.set_optimization_profile_async(index, self._compute)
        if not (is_selected and execution.set_input_shape(INPUT, shape)):
            raise self._failure(f"take an input of {shape}")
        if not (needed := execution.update_device_memory_size_for_shapes()):  # 0 means an error
            raise self._failure(f"size the memory for an input of {shape}")
        self._workspace = workspace_of(needed)
        execution.set_device_memory(self._workspace.address, self._workspace.size)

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

        self._started, self._ended, self._idle = own.event(), own.event(), self._workspace.idle
        self._free_slots: list[_Slot] = []
        self._graph = self._capture()
        loaded.keep_kernels(shape)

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

        # Not `self`, which would keep the workspace from the next size until this is read.
        gpu, resources, free_slots = self._gpu, self.resources, self._free_slots

        def result(_keeps_slot: Resources = resources) -> list[Image]:
            with gpu:
                call("cuEventSynchronize", slot.downloaded)
            outputs = [pinned.copy() for pinned in slot.pinned[count:]]
            free_slots.append(slot)
            return outputs

        return result

    def kernel_seconds(self) -> float:
        call("cuEventSynchronize", self._ended)
        return float(call("cuEventElapsedTime", self._started, self._ended)) / 1000

    @property
    def _execution(self) -> Any:
        """Held by `in_use` alone, so that it ends before what it was made from."""
        return self.resources.in_use[-1]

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
        call("cuStreamWaitEvent", stream, self._idle, 0)
        for tensor in self._inputs:
            call("cuMemsetD8Async", tensor.address, 0, tensor.size, stream)
        self._execute(stream)  # the first run sets things up, which a capture does not allow
        call("cuStreamSynchronize", stream)
        if is_rtx(self.loaded.trt) and not self._execution.is_stream_capturable(stream):
            log.warning("running without a CUDA graph, and so more slowly; build the engine again")
            return None
        try:
            return self.resources.capture(stream, lambda: self._execute(stream))
        except GpuError as error:
            log.warning("running without a CUDA graph, and so more slowly: %s", error)
            return None

    def _execute(self, stream: int) -> None:
        if not self._execution.execute_async_v3(stream):
            raise self._failure("run the engine")

    def _failure(self, action: str) -> TPCNetError:
        return failure(self.loaded.trt, GpuError, f"TensorRT could not {action}; build it again")


def _hand_over(event: Any, source: int, target: int) -> None:
    call("cuEventRecord", event, source)
    call("cuStreamWaitEvent", target, event, 0)
