"""The CUDA driver: its errors as exceptions, and its objects freed with their owner."""

import contextlib
import ctypes
import math
import weakref
from typing import Any

import numpy as np
from cuda.bindings import driver

from tpcnet.core.pixels import Image
from tpcnet.errors import GpuError, GpuMemoryError

_OUT_OF_MEMORY = 2
_NON_BLOCKING = 1


def call(function: str, *arguments: Any) -> Any:
    status, *values = getattr(driver, function)(*arguments)
    if int(status) == _OUT_OF_MEMORY:
        raise GpuMemoryError
    if int(status):
        raise GpuError(f"CUDA's {function} failed with {status.name}; see nvidia-smi, and restart")
    return values[0] if len(values) == 1 else values


class Context:
    """The caller's context if it has one, as PyCUDA programs do, and else the first GPU's.

    Entering makes it current on any thread, and leaving puts back what was.
    """

    def __init__(self) -> None:
        call("cuInit", 0)
        self._handle = call("cuCtxGetCurrent")
        if not int(self._handle):
            self._handle = call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", 0))

    def __enter__(self) -> None:
        call("cuCtxPushCurrent", self._handle)

    def __exit__(self, *_: object) -> None:
        call("cuCtxPopCurrent")

    def free_memory(self) -> int:
        with self:
            return int(call("cuMemGetInfo")[0])


class Resources:
    """Makes driver objects, in the current context, and frees them when it is dropped."""

    def __init__(self, context: Context) -> None:
        self.device_bytes = 0
        self._owned: list[tuple[str, Any]] = []
        self.in_use: list[Any] = []  # kept until the GPU has finished with them
        weakref.finalize(self, _release, context, self._owned, self.in_use).atexit = False

    def device(self, size: int) -> int:
        self.device_bytes += size
        return int(self._own("cuMemFree", call("cuMemAlloc", max(size, 1))))

    def pinned(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Image:
        size = math.prod(shape) * dtype.itemsize
        address = int(self._own("cuMemFreeHost", call("cuMemHostAlloc", size, 0)))
        return np.asarray((ctypes.c_byte * size).from_address(address)).view(dtype).reshape(shape)

    def stream(self) -> int:
        return int(self._own("cuStreamDestroy", call("cuStreamCreate", _NON_BLOCKING)))

    def event(self) -> Any:
        return self._own("cuEventDestroy", call("cuEventCreate", 0))

    def capture(self, stream: int, enqueue: Any) -> Any:
        """What `enqueue` puts on `stream`, as a graph that can be launched on any stream."""
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        call("cuStreamBeginCapture", stream, mode)
        try:
            enqueue()
        finally:
            graph = self._own("cuGraphDestroy", call("cuStreamEndCapture", stream))
        return self._own("cuGraphExecDestroy", call("cuGraphInstantiate", graph, 0))

    def _own(self, destructor: str, handle: Any) -> Any:
        self._owned.append((destructor, handle))
        return handle


def _release(context: Context, owned: list[tuple[str, Any]], in_use: list[Any]) -> None:
    with contextlib.suppress(GpuError), context:  # the program may have destroyed its context
        call("cuCtxSynchronize")
        in_use.clear()
        for destructor, handle in reversed(owned):
            call(destructor, handle)
