"""A stand-in for the CUDA driver and TensorRT's runtime. It tests our logic, and no GPU.

Work runs only when something waits for it, so a missing wait gives wrong pixels. Each driver call
first goes to NVIDIA's real binding, which checks its arguments before it looks for a driver.
"""

import ctypes
import itertools
import threading
from collections import Counter, deque
from types import SimpleNamespace

import numpy as np
import onnx
from cuda.bindings import driver

from tpcnet.graph.session import open_session

CONTEXT_FREE = ("cuInit", "cuCtx", "cuDevice")


def memory_at(address, size):
    return np.frombuffer((ctypes.c_byte * size).from_address(address), np.uint8)


class Driver:
    CUstreamCaptureMode = driver.CUstreamCaptureMode

    def __init__(self):
        self.calls, self.free_bytes = Counter(), 8_000_000_000
        self.blocks, self.queues, self.events, self.graphs = {}, {}, {}, {}
        self._working = threading.RLock()
        self._handles, self._local, self._capture = itertools.count(100), threading.local(), None

    @property
    def contexts(self):
        return self._local.__dict__.setdefault("stack", [])

    def __getattr__(self, name):
        def checked(*arguments):
            try:
                getattr(driver, name)(*arguments)
            except RuntimeError:  # no driver; a wrong name or argument raises something else
                self.calls[name] += 1
            assert self.contexts or name.startswith(CONTEXT_FREE), f"{name} needs a context"
            try:
                result = getattr(type(self), f"_{name}", lambda *_: None)(self, *arguments)
            except MemoryError:
                return (driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None)
            return (0, *(result if isinstance(result, tuple) else (result,)))

        return checked

    def put(self, stream, work):
        if self._capture is not None:
            self._capture.append(work)
        else:
            self.queues.setdefault(stream, deque()).append(work)

    def finish(self, stream, done=lambda: False):
        with self._working:
            while self.queues.get(stream) and not done():
                self.queues[stream].popleft()()

    def _allocate(self, size, *_):
        block = np.full(size, 0xAB, np.uint8)
        self.blocks[block.ctypes.data] = block
        return block.ctypes.data

    def _cuMemAlloc(self, size):
        if size > self.free_bytes:
            raise MemoryError
        self.free_bytes -= size
        return self._allocate(size)

    def _cuMemFree(self, address):
        self.free_bytes += len(self.blocks.pop(address))

    def _cuMemFreeHost(self, address):
        del self.blocks[address]

    def _cuMemGetInfo(self):
        return self.free_bytes, 8_000_000_000

    def _copy(self, target, source, size, stream):
        self.put(stream, lambda: ctypes.memmove(target, source, size))

    def _cuMemsetD8Async(self, address, value, size, stream):
        self.put(stream, lambda: ctypes.memset(address, value, size))

    def _new(self, *_):
        return next(self._handles)

    _cuMemHostAlloc = _allocate
    _cuMemcpyHtoDAsync = _cuMemcpyDtoHAsync = _cuMemcpyDtoDAsync = _copy
    _cuStreamCreate = _cuEventCreate = _cuDeviceGet = _cuDevicePrimaryCtxRetain = _new

    def _cuCtxGetCurrent(self):
        return self.contexts[-1] if self.contexts else 0

    def _cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    def _cuCtxPopCurrent(self):
        return self.contexts.pop()

    def _cuCtxSynchronize(self):
        for stream in list(self.queues):
            self.finish(stream)

    def _cuStreamSynchronize(self, stream):
        self.finish(stream)

    def _cuEventRecord(self, event, stream):
        reached = threading.Event()
        self.put(stream, reached.set)
        self.events[event] = lambda: self.finish(stream, reached.is_set)

    def _cuStreamWaitEvent(self, stream, event, _flags):
        self.put(stream, self.events.get(event, lambda: None))

    def _cuEventSynchronize(self, event):
        self.events[event]()

    def _cuEventElapsedTime(self, *_):
        return 1.0

    def _cuStreamBeginCapture(self, *_):
        self._capture = []

    def _cuStreamEndCapture(self, _stream):
        self.graphs[graph := self._new()], self._capture = self._capture, None
        return graph

    def _cuGraphInstantiate(self, graph, _flags):
        return graph

    def _cuGraphLaunch(self, graph, stream):
        for work in self.graphs[graph]:
            self.put(stream, work)


class Runtime:
    """Its plans are ONNX graphs, which ONNX Runtime computes."""

    def __init__(self, trt, gpu):
        self._trt, self._gpu = trt, gpu

    def deserialize_cuda_engine(self, plan):
        is_graph = plan.startswith(b"\x08")
        return ICudaEngine(self._trt, self._gpu, onnx.load_from_string(plan)) if is_graph else None


class ICudaEngine:
    def __init__(self, trt, gpu, proto):
        self._trt, self._gpu, self._session = trt, gpu, open_session(proto, 1, exact=True)
        self._values = {each.name: each for each in (*proto.graph.input, *proto.graph.output)}
        self._inputs = [each.name for each in proto.graph.input]

    @property
    def num_io_tensors(self):
        return len(self._values)

    def get_tensor_name(self, index):
        return list(self._values)[index]

    def get_tensor_dtype(self, name):
        return {1: self._trt.float32, 2: self._trt.uint8}[
            self._values[name].type.tensor_type.elem_type
        ]

    def get_tensor_mode(self, name):
        return getattr(self._trt.TensorIOMode, "INPUT" if name in self._inputs else "OUTPUT")

    def create_runtime_config(self):
        real = self._trt.IRuntimeConfig
        assert hasattr(real, "dynamic_shapes_kernel_specialization_strategy")
        setter = real.set_execution_context_allocation_strategy.__name__
        return SimpleNamespace(**{setter: lambda _: None})

    def create_execution_context(self, _settings):
        return IExecutionContext(self)


class IExecutionContext:
    def __init__(self, engine):
        self._engine, self._addresses = engine, {}

    def set_input_shape(self, _name, shape):
        self._shape = shape
        return True

    def get_tensor_shape(self, name):
        dims = self._engine._values[name].type.tensor_type.shape.dim
        return self._shape if len(dims) == 4 else [dims[0].dim_value]

    def update_device_memory_size_for_shapes(self):
        return 200 * int(np.prod(self._shape))

    def set_device_memory(self, address, size):
        assert len(self._engine._gpu.blocks[address]) >= size

    def set_tensor_address(self, name, address):
        self._addresses[name] = address

    def execute_async_v3(self, stream):
        engine = self._engine

        def array(name):
            dtype = engine._trt.nptype(engine.get_tensor_dtype(name))
            block = engine._gpu.blocks[self._addresses[name]]
            return block.view(dtype).reshape(self.get_tensor_shape(name))

        def work():
            results = engine._session.run(None, {name: array(name) for name in engine._inputs})
            for name, result in zip(
                list(engine._values)[len(engine._inputs) :], results, strict=True
            ):
                array(name)[...] = result

        assert stream > 2, "TensorRT must not run on a default stream"
        engine._gpu.put(stream, work)
        return True
