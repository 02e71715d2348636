"""The CUDA driver: its errors as exceptions, and its objects freed with their owner."""

import contextlib
import ctypes
import math
import weakref
from typing import Any

import numpy as np
from cuda.bindings import driver

from tpcnet.core.pixels import Image
from tpcnet.errors import GpuError, GpuMemoryError, UnavailableError

_OUT_OF_MEMORY = 2
_NON_BLOCKING = 1


def call(function: str, *arguments: Any) -> Any:
    try:
        status, *values = getattr(driver, function)(*arguments)
    except RuntimeError as error:  # the bindings do not find that function in the driver
        raise UnavailableError(
            f"the NVIDIA driver is too old for the installed cuda-bindings ({error}); update it, "
            "or install the build for its CUDA version (see docs/deployment.md)"
        ) from error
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
        with self:
            self.device = int(call("cuCtxGetDevice"))

    def __enter__(self) -> None:
        call("cuCtxPushCurrent", self._handle)

    def __exit__(self, *_: object) -> None:
        call("cuCtxPopCurrent")

    def free_memory(self) -> int:
        with self:
            return int(call("cuMemGetInfo")[0])


def current_capability() -> int:
    """Such as 75, of the GPU that a `Context` would take. It makes none, to spare memory."""
    call("cuInit", 0)
    device = call("cuCtxGetDevice") if int(call("cuCtxGetCurrent")) else call("cuDeviceGet", 0)
    major, minor = (
        call("cuDeviceGetAttribute", getattr(driver.CUdevice_attribute, name), device)
        for name in (
            "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR",
            "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR",
        )
    )
    return int(10 * major + minor)


def device_holding(address: int) -> int:
    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(call("cuPointerGetAttribute", attribute, address))


class Resources:
    """Makes driver objects, in the current context, and frees them when it is dropped."""

    def __init__(self, context: Context) -> None:
        self.device_bytes = 0
        self._owned: list[tuple[str, Any]] = []
        self.in_use: list[Any] = []  # dropped, last first, once the GPU has finished with them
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
        while in_use:
            in_use.pop()
        for destructor, handle in reversed(owned):
            call(destructor, handle)
