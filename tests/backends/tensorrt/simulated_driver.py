"""A stand-in for the CUDA driver, with two GPUs. It tests our logic, and no GPU.

Work runs only when something waits for it, so a missing wait gives wrong pixels. Each call first
goes to NVIDIA's real binding, which checks its arguments before it looks for a driver. A call that
is not modelled fails, and so does one that a real driver would refuse or crash on.
"""

import contextlib
import itertools
import threading
from collections import Counter, deque
from types import SimpleNamespace

import numpy as np
from cuda.bindings import driver

CONTEXT_FREE = ("cuInit", "cuCtxGet", "cuCtxPush", "cuDevice")
BREAK_A_CAPTURE = ("cuMemAlloc", "cuMemFree", "cuStreamSynchronize", "cuCtxSynchronize")
DEFAULT_STREAM = 1
PRIMARY_CONTEXTS = (10, 11)  # of GPU 0 and GPU 1


class Refused(Exception):
    """The call returns this status."""

    def __init__(self, name):
        self.status = getattr(driver.CUresult, f"CUDA_ERROR_{name}")


class Driver:
    CUstreamCaptureMode = driver.CUstreamCaptureMode
    CUpointer_attribute = driver.CUpointer_attribute
    CUdevice_attribute = driver.CUdevice_attribute

    def __init__(self):
        self.version, self.capability, self.free_bytes = (13, 0), 86, 8_000_000_000
        self.lacks = set()  # functions that are newer than this driver
        self.calls, self.faults = Counter(), []
        self.blocks, self.queues, self.events, self.graphs = {}, {}, {}, {}
        self.devices = dict(zip(PRIMARY_CONTEXTS, range(2), strict=True))  # by block or handle
        self._working, self._local = threading.RLock(), threading.local()
        self._handles = itertools.count(100)

    @property
    def contexts(self):
        return self._local.__dict__.setdefault("stack", [])

    @property
    def capture(self):
        return getattr(self._local, "capture", None)

    @property
    def device(self):
        self.require(self.contexts, "no context is current")
        return self.devices[self.contexts[-1]]

    def require(self, condition, fault):
        """The fault is noted too, since an exception from a finaliser would fail no test."""
        if not condition:
            self.faults.append(fault)
            raise AssertionError(fault)

    def __getattr__(self, name):
        if not name.startswith("cu"):
            raise AttributeError(name)
        model = getattr(type(self), f"_{name}", None)
        self.require(model, f"{name} is not modelled")

        def checked(*arguments):
            with contextlib.suppress(RuntimeError):  # no driver; a wrong argument is a TypeError
                getattr(driver, name)(*arguments)
            if name in self.lacks:
                raise RuntimeError(f'Function "{name}" not found')
            self.calls[name] += 1
            self.require(self.contexts or name.startswith(CONTEXT_FREE), f"{name} needs a context")
            self.require(not (self.capture and name in BREAK_A_CAPTURE), f"{name} in a capture")
            try:
                result = model(self, *arguments)
            except Refused as refusal:
                return refusal.status, None
            return (0, *(result if isinstance(result, tuple) else (result,)))

        return checked

    def as_library(self):
        """The few functions that `core.hardware` calls through ctypes."""

        def tell_version(version):
            version._obj.value = 1000 * self.version[0] + 10 * self.version[1]

        def tell_device(device, _ordinal=None):
            device._obj.value = self.device if self.contexts else 0

        def tell_name(name, _length, _device):
            name.value = f"Simulated SM {self.capability}".encode()

        return SimpleNamespace(
            cuInit=lambda _: 0,
            cuDriverGetVersion=tell_version,
            cuCtxGetDevice=tell_device,
            cuDeviceGet=tell_device,
            cuDeviceGetName=tell_name,
        )

    # Contexts and devices

    def _cuInit(self, _flags):
        pass

    def _cuDeviceGet(self, ordinal):
        return ordinal

    def _cuDeviceGetAttribute(self, attribute, _device):
        part = attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_")
        return {"MAJOR": self.capability // 10, "MINOR": self.capability % 10}[part]

    def _cuDevicePrimaryCtxRetain(self, device):
        return PRIMARY_CONTEXTS[device]

    def _cuCtxGetCurrent(self):
        return self.contexts[-1] if self.contexts else 0

    def _cuCtxGetDevice(self):
        if not self.contexts:
            raise Refused("INVALID_CONTEXT")
        return self.device

    def _cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    def _cuCtxPopCurrent(self):
        return self.contexts.pop()

    def _cuCtxSynchronize(self):
        for stream in list(self.queues):
            self.finish(stream)

    # Memory

    def _cuMemHostAlloc(self, size, _flags):
        block = np.full(size, 0xAB, np.uint8)
        self.blocks[block.ctypes.data] = block
        return block.ctypes.data

    def _cuMemFreeHost(self, address):
        del self.blocks[address]

    def _cuMemAlloc(self, size):
        if size > self.free_bytes:
            raise Refused("OUT_OF_MEMORY")
        self.free_bytes -= size
        address = self._cuMemHostAlloc(size, 0)
        self.devices[address] = self.device
        return address

    def _cuMemFree(self, address):
        self.free_bytes += len(self.blocks.pop(address))
        del self.devices[address]

    def _cuMemGetInfo(self):
        return self.free_bytes, 8_000_000_000

    def _cuPointerGetAttribute(self, attribute, address):
        self.require(attribute.name.endswith("DEVICE_ORDINAL"), f"{attribute} is not modelled")
        if (device := self.devices.get(self._block_of(address, 1))) is None:
            raise Refused("INVALID_VALUE")
        return device

    def _block_of(self, address, size):
        blocks = list(self.blocks.items())
        return next((at for at, each in blocks if 0 <= address - at <= len(each) - size), None)

    def memory(self, address, size, device):
        """On that GPU, or with None, pinned on the host."""
        start = self._block_of(address, size)
        place = "pinned" if device is None else f"on GPU {device}"
        self.require(start and self.devices.get(start) == device, f"the memory is not {place}")
        return self.blocks[start][address - start :][:size]

    def _copy(self, target, source, size, stream, to_device, from_device):
        def work():  # looks for the memory only now, so that one freed too early is noticed
            self.memory(target, size, to_device)[...] = self.memory(source, size, from_device)

        self.put(stream, work)

    def _cuMemcpyHtoDAsync(self, *copy):
        self._copy(*copy, self.device, None)

    def _cuMemcpyDtoHAsync(self, *copy):
        self._copy(*copy, None, self.device)

    def _cuMemcpyDtoDAsync(self, *copy):
        self._copy(*copy, self.device, self.device)

    def _cuMemsetD8Async(self, address, value, size, stream):
        device = self.device
        self.put(stream, lambda: self.memory(address, size, device).fill(value))

    # Streams, events and graphs

    def put(self, stream, work):
        if stream != DEFAULT_STREAM:
            self._require_own(stream)
        if self.capture and self.capture.stream == stream:
            self.capture.work.append(work)
        else:
            self.queues.setdefault(stream, deque()).append(work)

    def finish(self, stream, done=lambda: False):
        with self._working:
            while self.queues.get(stream) and not done():
                self.queues[stream].popleft()()

    def _require_own(self, handle):
        self.require(self.devices.get(handle) == self.device, "a dead handle, or another GPU's")

    def _create(self, _flags=0):
        self.devices[handle := next(self._handles)] = self.device
        return handle

    def _destroy(self, handle):
        self._require_own(handle)
        del self.devices[handle]

    _cuStreamCreate = _cuEventCreate = _create
    _cuStreamDestroy = _cuEventDestroy = _cuGraphDestroy = _cuGraphExecDestroy = _destroy

    def _cuStreamSynchronize(self, stream):
        self.finish(stream)

    def _cuEventRecord(self, event, stream):
        self._require_own(event)
        reached = threading.Event()
        self.put(stream, reached.set)
        self.events[event] = lambda: self.finish(stream, reached.is_set)

    def _cuStreamWaitEvent(self, stream, event, _flags):
        self._require_own(event)
        self.put(stream, self.events.get(event, lambda: None))

    def _cuEventSynchronize(self, event):
        self._require_own(event)
        self.events[event]()

    def _cuEventElapsedTime(self, *_):
        return 1.0

    def _cuStreamBeginCapture(self, stream, _mode):
        self._local.capture = SimpleNamespace(stream=stream, work=[], is_broken=False)

    def _cuStreamEndCapture(self, _stream):
        capture, self._local.capture = self.capture, None
        if capture.is_broken:
            raise Refused("STREAM_CAPTURE_INVALIDATED")
        self.graphs[graph := self._create()] = capture.work
        return graph

    def _cuGraphInstantiate(self, graph, _flags):
        self.graphs[launchable := self._create()] = self.graphs.pop(graph)
        return launchable

    def _cuGraphLaunch(self, graph, stream):
        self._require_own(graph)
        for work in self.graphs[graph]:
            self.put(stream, work)
