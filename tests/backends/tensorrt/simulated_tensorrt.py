"""A stand-in for TensorRT and TensorRT-RTX, on the simulated driver. ONNX Runtime computes.

A plan is a line of JSON and an ONNX graph. Each class has only what is modelled: its slots refuse
any other setting. The faults come from NVIDIA's documentation and from the real builder's messages.
"""

import functools
import json
import math
import weakref
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx
import tensorrt_rtx as real

from tpcnet.graph.editing import element_types
from tpcnet.graph.session import open_session

_IN_BOTH = (
    "ExecutionContextAllocationStrategy ILogger IProgressMonitor NetworkDefinitionCreationFlag "
    "ProfilingVerbosity TensorIOMode float32 nptype uint8"
)
_ONLY_IN_RTX = "BuilderFlag ComputeCapability DynamicShapesKernelSpecializationStrategy"
_OLD_DRIVER = (
    "Error Code 6: API Usage Error (CUDA initialization failure with error: 35. Please check "
    "your CUDA installation)"
)
_OUT_OF_MEMORY = "Error Code 2: OutOfMemory (Requested size was 1073741824 bytes.)"


def library(name, gpu):
    """As `import name` would give it. `state` tells what it has done, and what it needs."""
    trt, is_rtx = ModuleType(name), name == "tensorrt_rtx"
    trt.__version__, trt.BuilderFlag = "1.7.1" if is_rtx else "10.16.0", SimpleNamespace()
    for member in (_IN_BOTH + f" {_ONLY_IN_RTX}" * is_rtx).split():
        setattr(trt, member, getattr(real, member))
    if not is_rtx:
        trt.BuilderFlag.TF32 = real.BuilderFlag.TF32
    state = trt.state = SimpleNamespace(gpu=gpu, is_rtx=is_rtx, version=trt.__version__, cuda=13)
    state.builds, state.compiled, state.timings_given = [], [], []
    state.bytes_to_load, state.bytes_per_pixel = 0, 600
    trt.Builder, trt.Runtime = (functools.partial(kind, state) for kind in (Builder, Runtime))
    trt.OnnxParser = OnnxParser
    return trt


def _start(state, logger):
    state.logger = logger
    if state.gpu.version[0] < state.cuda:
        _fail(state, _OLD_DRIVER)
        raise TypeError("pybind11::init(): factory function returned nullptr")


def _fail(state, message):
    state.logger.log(real.ILogger.ERROR, message)


def _pixels(shape):
    return math.prod(shape) // 3


class Builder:
    __slots__ = ("_state",)

    def __init__(self, state, logger):
        _start(state, logger)
        self._state = state

    def create_network(self, flags):
        assert flags == 1 << int(real.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        return SimpleNamespace()

    def create_builder_config(self):
        return (RtxConfig if self._state.is_rtx else TimedConfig)(self._state)

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        state, proto = self._state, onnx.load_from_string(network.content)
        fixed = [side.dim_value for side in proto.graph.input[0].type.tensor_type.shape.dim]
        profiles, types = config._profiles or [3 * [fixed]], element_types(proto)
        products = [node for node in proto.graph.node if node.op_type == "MatMul"]
        in_fp32 = any(types[node.output[0]] == onnx.TensorProto.FLOAT for node in products)
        if state.is_rtx and 75 in config._capabilities and in_fp32:
            return _fail(state, "FP32 GEMM is not supported")
        if state.gpu.free_bytes < state.bytes_to_load:
            return _fail(state, _OUT_OF_MEMORY)
        for *_, largest in profiles:
            size = state.bytes_per_pixel * _pixels(largest)
            state.logger.log(real.ILogger.INFO, f"Total Activation Memory: {size} bytes")
        state.builds.append(profiles)
        header = {
            "version": state.version,
            "profiles": profiles,
            "capabilities": config._capabilities or [80, 86, 89, 120, 121],
            "allocates": state.is_rtx and not config._has_user_allocation,
        }
        return f"{json.dumps(header)}\n".encode() + network.content


class OnnxParser:
    __slots__ = ("_network",)

    def __init__(self, network, _logger):
        self._network = network

    def parse(self, content):
        self._network.content = content
        return True


class IOptimizationProfile:
    __slots__ = ("_shapes",)

    def set_shape(self, _name, smallest, usual, largest):
        self._shapes = [smallest, usual, largest]


class IBuilderConfig:
    __slots__ = (
        *("_capabilities", "_has_user_allocation", "_profiles", "_state"),
        *("max_aux_streams", "profiling_verbosity", "progress_monitor"),
    )

    def __init__(self, state):
        self._state, self._profiles, self._has_user_allocation = state, [], False
        self._capabilities = [] if state.is_rtx else [state.gpu.capability]

    def clear_flag(self, flag):
        assert flag == real.BuilderFlag.TF32

    def add_optimization_profile(self, profile):
        self._profiles.append(profile._shapes)


class RtxConfig(IBuilderConfig):
    __slots__ = ("num_compute_capabilities",)

    def set_flag(self, flag):
        assert flag == real.BuilderFlag.REQUIRE_USER_ALLOCATION
        self._has_user_allocation = True

    def set_compute_capability(self, capability, index):
        is_own = capability.name == "CURRENT"
        self._capabilities.append(
            self._state.gpu.capability if is_own else int(capability.name[2:])
        )
        return index < self.num_compute_capabilities


class TimedConfig(IBuilderConfig):
    __slots__ = ()

    def create_timing_cache(self, content):
        self._state.timings_given.append(content)
        return SimpleNamespace(serialize=lambda: b"timed") if content in (b"", b"timed") else None

    def set_timing_cache(self, cache, _ignore_mismatch):
        return cache is not None


class Runtime:
    __slots__ = ("__weakref__", "_state")

    def __init__(self, state, logger):
        _start(state, logger)
        self._state = state

    def deserialize_cuda_engine(self, plan):
        state, (line, _, content) = self._state, plan.partition(b"\n")
        header = json.loads(line) if content else {}
        if header.get("version") != state.version:
            return _fail(state, "Error Code 1: Serialization (The engine plan is not compatible)")
        if state.gpu.capability not in header["capabilities"]:
            return _fail(state, "Error Code 6: API Usage Error (an incompatible device)")
        if state.gpu.free_bytes < state.bytes_to_load:
            return _fail(state, _OUT_OF_MEMORY)
        return ICudaEngine(self, header, onnx.load_from_string(content))


class ICudaEngine:
    __slots__ = (
        *("__weakref__", "_device", "_header", "_inputs"),
        *("_runtime", "_session", "_state", "_values"),
    )

    def __init__(self, runtime, header, proto):
        self._runtime, self._state, self._header = weakref.ref(runtime), runtime._state, header
        self._device, self._session = self._state.gpu.device, open_session(proto, 1, exact=True)
        self._values = {each.name: each for each in (*proto.graph.input, *proto.graph.output)}
        self._inputs = [each.name for each in proto.graph.input]

    @property
    def num_io_tensors(self):
        return len(self._values)

    def get_tensor_name(self, index):
        return list(self._values)[index]

    def get_tensor_dtype(self, name):
        return {1: real.float32, 2: real.uint8}[self._values[name].type.tensor_type.elem_type]

    def get_tensor_mode(self, name):
        return getattr(real.TensorIOMode, "INPUT" if name in self._inputs else "OUTPUT")

    def create_runtime_config(self):
        return IRuntimeConfig()

    def create_execution_context(self, settings):
        is_config = isinstance(settings, IRuntimeConfig)
        strategy = settings._allocation if is_config else settings
        assert strategy == real.ExecutionContextAllocationStrategy.USER_MANAGED
        return IExecutionContext(self, settings if is_config else None)


class IRuntimeConfig:
    """Like the real one, it does not keep its cache alive, nor does a context keep it alive."""

    __slots__ = (
        *("__weakref__", "_allocation", "_cache"),
        "dynamic_shapes_kernel_specialization_strategy",
    )

    def __init__(self):
        lazy = real.DynamicShapesKernelSpecializationStrategy.LAZY
        self._cache, self.dynamic_shapes_kernel_specialization_strategy = None, lazy

    def set_execution_context_allocation_strategy(self, strategy):
        self._allocation = strategy

    def create_runtime_cache(self):
        return IRuntimeCache()

    def set_runtime_cache(self, cache):
        self._cache = weakref.ref(cache)
        return True


class IRuntimeCache:
    __slots__ = ("__weakref__", "_shapes")

    def __init__(self):
        self._shapes = []

    def serialize(self):
        return f"kernels\n{json.dumps(self._shapes)}".encode()

    def deserialize(self, content):
        if not (content.startswith(b"kernels\n") and content.endswith(b"]]")):
            return False
        self._shapes = json.loads(content.split(b"\n")[1])
        return True


class IExecutionContext:
    __slots__ = (
        *("__weakref__", "_addresses", "_config", "_engine", "_memory"),
        *("_needs", "_profile", "_shape", "_state"),
    )

    def __init__(self, engine, config):
        self._state, self._addresses, self._profile = engine._state, {}, 0
        self._engine, self._config = weakref.ref(engine), config and weakref.ref(config)
        self._needs = {"runtime": engine._runtime, "engine": self._engine}
        if config:
            self._needs |= {"runtime config": self._config, "runtime cache": config._cache}

    def __del__(self):
        self._require_what_it_was_made_from()

    def _require_what_it_was_made_from(self):
        for name, part in self._needs.items():
            self._state.gpu.require(not part or part(), f"a context outlives its {name}")

    def set_optimization_profile_async(self, index, _stream):
        self._profile = index
        return index < len(self._engine()._header["profiles"])

    def set_input_shape(self, _name, shape):
        smallest, _, largest = self._engine()._header["profiles"][self._profile]
        self._shape = shape
        if all(a <= b <= c for a, b, c in zip(smallest, shape, largest, strict=True)):
            return True
        return bool(_fail(self._state, f"{shape} does not satisfy profile {self._profile}"))

    def get_tensor_shape(self, name):
        dims = self._engine()._values[name].type.tensor_type.shape.dim
        return self._shape if len(dims) == 4 else [dims[0].dim_value]

    def update_device_memory_size_for_shapes(self):
        return self._state.bytes_per_pixel * _pixels(self._shape)

    def set_device_memory(self, address, size):
        assert size >= self.update_device_memory_size_for_shapes()
        self._memory = address, size

    def set_tensor_address(self, name, address):
        self._addresses[name] = address

    def is_stream_capturable(self, _stream):
        assert self._state.is_rtx, "only TensorRT-RTX has this"
        return not self._engine()._header["allocates"]

    def execute_async_v3(self, stream):
        engine, gpu = self._engine(), self._state.gpu
        self._require_what_it_was_made_from()
        gpu.require(gpu.device == engine._device, "the engine is on another GPU")
        if gpu.capture and engine._header["allocates"]:
            gpu.capture.is_broken = True
        if self._state.is_rtx:
            self._specialise()
        gpu.put(stream, functools.partial(_compute, gpu, weakref.ref(self)))
        return True

    def _specialise(self):
        config, gpu = self._config and self._config(), self._state.gpu
        is_eager = config and config.dynamic_shapes_kernel_specialization_strategy.name == "EAGER"
        gpu.require(is_eager or not gpu.capture, "the capture holds the fallback kernels")
        known = config._cache()._shapes if config and config._cache else []
        if not gpu.capture and list(self._shape) not in known:
            known.append(list(self._shape))
            self._state.compiled.append(self._shape)


def _compute(gpu, weak_context):
    gpu.require(context := weak_context(), "work outlives its execution context")
    engine = context._engine()
    gpu.memory(*context._memory, engine._device)

    def array(name):
        dtype = np.dtype(real.nptype(engine.get_tensor_dtype(name)))
        shape = context.get_tensor_shape(name)
        size = math.prod(shape) * dtype.itemsize
        return gpu.memory(context._addresses[name], size, engine._device).view(dtype).reshape(shape)

    results = engine._session.run(None, {name: array(name) for name in engine._inputs})
    for name, result in zip(list(engine._values)[len(engine._inputs) :], results, strict=True):
        array(name)[...] = result
