"""Sessions for TensorRT engines: one from a file, or those that a graph needs as sizes come."""

import functools
import json
import logging
import math
from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from tpcnet.backends.adapter import Session
from tpcnet.backends.contract import LastRun
from tpcnet.backends.nvidia.driver import Context
from tpcnet.backends.recent import RecentShapes, Shape
from tpcnet.backends.tensorrt import BYTES_PER_PIXEL
from tpcnet.backends.tensorrt.builder import build_engine
from tpcnet.backends.tensorrt.engine_file import Engine
from tpcnet.backends.tensorrt.loaded import LoadedEngine, compiled_shapes
from tpcnet.backends.tensorrt.profile import Profile, profile_serving
from tpcnet.backends.tensorrt.shape import BoundEngine, Workspace
from tpcnet.backends.tensorrt.target import Target, is_rtx, target_for
from tpcnet.core.cache import Cached
from tpcnet.core.files import sha256
from tpcnet.core.hardware import cuda_driver_version
from tpcnet.core.patience import ask_to_wait
from tpcnet.core.pixels import Image
from tpcnet.errors import GpuMemoryError, ModelError
from tpcnet.graph import Graph, GraphInfo
from tpcnet.graph.interface import size_in
from tpcnet.version import __version__

log = logging.getLogger(__name__)

# Estimates, in seconds. TensorRT times its kernels as it builds. TensorRT-RTX does not, and
# compiles them for each shape as it first runs.
_BUILDING, _BUILDING_RTX, _COMPILING_RTX, _BINDING = 180.0, 10.0, 5.0, 0.1
_MORE_FOR_TURING = 500  # bytes for each pixel


def estimated_bytes(profile: Profile, precision: str, target: Target) -> int:
    """For the activations of an engine that is not built yet."""
    rate = BYTES_PER_PIXEL[precision] + _MORE_FOR_TURING * target.is_turing
    return profile.max_batch * math.prod(profile.largest) * rate


class EngineSession(Session):
    def __init__(self, trt: ModuleType, gpu: Context, info: GraphInfo, precision: str) -> None:
        self._trt, self._info, self._precision, self.gpu = trt, info, precision, gpu
        with self.gpu:
            self._target = target_for(trt)
        self._bound = RecentShapes[BoundEngine]()
        self._workspace: Workspace | None = None

    def run(self, *inputs: Image) -> list[Image]:
        return self.submit(*inputs)()

    def submit(self, *inputs: Image) -> Callable[[], list[Image]]:
        with self.gpu:
            return self._bound_to(inputs[0].shape).submit(inputs)

    def enqueue(self, shape: Shape, source: int, target: int, stream: int) -> None:
        """From device memory to device memory, in the order of `stream`."""
        with self.gpu:
            self._bound_to(shape).enqueue([source], [target], stream)

    def seconds_to_prepare(self, shape: Shape) -> float:
        if shape in self._bound:
            return 0.0
        compiles = is_rtx(self._trt) and shape not in compiled_shapes(self._kernels_for(shape))
        return _BINDING + _COMPILING_RTX * compiles

    def engine_bytes(self, count: int, height: int, width: int) -> int:
        """About what the engine that is built on demand for such a batch takes, for any task."""
        profile = profile_serving(self._info, count, (height, width))
        return estimated_bytes(profile, self._precision, self._target)

    def release(self) -> None:
        self._bound.clear()
        self._workspace = None

    def last_run(self) -> LastRun:
        buffers = sum(bound.resources.device_bytes for bound in self._bound.values())
        workspace = self._workspace.size if self._workspace else 0
        with self.gpu:
            return LastRun(self._bound.newest.kernel_seconds(), buffers + workspace)

    def layers_in_int8(self) -> int:
        with self.gpu:
            inspector = self._bound.newest.loaded.engine.create_engine_inspector()
            text = inspector.get_engine_information(self._trt.LayerInformationFormat.JSON)
        layers = [layer for layer in json.loads(text)["Layers"] if isinstance(layer, dict)]
        return sum("int8" in json.dumps(layer.get("Inputs")).lower() for layer in layers)

    @abstractmethod
    def _engine_for(self, shape: Shape) -> LoadedEngine: ...

    @abstractmethod
    def _key_for(self, shape: Shape) -> list[object]:
        """What tells the engine for this shape from any other."""

    def _cached(self, kind: str, shape: Shape, *more: object) -> Cached:
        library = [self._trt.__name__, self._trt.__version__, self._target.name]
        return Cached(kind, *self._key_for(shape), *library, *more)

    def _kernels_for(self, shape: Shape) -> Cached:
        return self._cached("rtx-kernels", shape, cuda_driver_version())

    def _bound_to(self, shape: Shape) -> BoundEngine:
        ask_to_wait(self.seconds_to_prepare(shape))
        return self._bound.use(shape, self._bind)

    def _bind(self, shape: Shape) -> BoundEngine:
        others_hold_memory = bool(self._bound)
        try:
            return BoundEngine(self._engine_for(shape), self.gpu, shape, self._workspace_of)
        except GpuMemoryError:
            self.release()
            if not others_hold_memory:
                raise
        return self._bind(shape)

    def _workspace_of(self, size: int) -> Workspace:
        if self._workspace is None or self._workspace.size < size:
            self.release()  # the captured graphs hold the old one's address
            self._workspace = Workspace(self.gpu, size)
        return self._workspace


class FromFile(EngineSession):
    def __init__(self, trt: ModuleType, gpu: Context, engine: Engine, path: Path) -> None:
        super().__init__(trt, gpu, engine.info, engine.info.precision)
        self._digest = engine.description["plan_sha256"]
        with self.gpu:
            self._engine = LoadedEngine(trt, engine, path, self._kernels_for(()))

    def _engine_for(self, shape: Shape) -> LoadedEngine:
        return self._engine

    def _key_for(self, shape: Shape) -> list[object]:
        return [self._digest]


class BuiltOnDemand(EngineSession):
    """Builds each engine once for a machine, however many processes ask for it at once."""

    converts_pixels = True

    def __init__(
        self, trt: ModuleType, gpu: Context, graph: Graph, precision: str, source: Path
    ) -> None:
        super().__init__(trt, gpu, graph.info, precision)
        self._graph, self._source = graph, source
        self._engines = RecentShapes[LoadedEngine]()  # by the largest shape of each

    def seconds_to_prepare(self, shape: Shape) -> float:
        is_at_hand = shape in self._bound or self._largest(shape) in self._engines
        if is_at_hand or self._cached("engines", shape).path.exists():
            return super().seconds_to_prepare(shape)
        return _BUILDING_RTX + _COMPILING_RTX if is_rtx(self._trt) else _BUILDING

    @functools.cached_property
    def _digest(self) -> str:
        return sha256(self._graph.to_bytes())

    def _profile_for(self, shape: Shape) -> Profile:
        return profile_serving(self._info, shape[0], size_in(self._graph.interleaved, shape))

    def _largest(self, shape: Shape) -> Shape:
        return self._profile_for(shape).shapes(self._graph.interleaved)[-1]

    def _key_for(self, shape: Shape) -> list[object]:
        return [self._digest, self._precision, self._largest(shape), __version__]

    def _engine_for(self, shape: Shape) -> LoadedEngine:
        return self._engines.use(self._largest(shape), lambda _: self._load_or_build(shape))

    def _load_or_build(self, shape: Shape) -> LoadedEngine:
        cached, kernels = self._cached("engines", shape), self._kernels_for(shape)
        build = functools.partial(self._build, self._profile_for(shape))

        def load(content: bytes) -> LoadedEngine:
            return LoadedEngine(self._trt, Engine.from_bytes(content), cached.path, kernels)

        content = cached.read_or_make(build)
        try:
            return load(content)
        except ModelError:  # as where two kinds of GPU have one name
            cached.write(content := build())
        return load(content)

    def _build(self, profile: Profile) -> bytes:
        wait = "seconds" if is_rtx(self._trt) else "minutes"
        log.info("building a %s engine for %s (%s, once)", self._precision, profile, wait)
        return build_engine(
            self._trt, self._graph, [profile], self._target, self._source
        ).to_bytes()
