"""Runners for TensorRT engines: one from a file, or those that a graph needs as sizes come."""

import json
import logging
from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import filelock

from tpcnet.backends import GraphRunner
from tpcnet.backends.recent import RecentShapes
from tpcnet.backends.tensorrt.builder import build_engine, import_library, logger_of
from tpcnet.backends.tensorrt.cuda import Context
from tpcnet.backends.tensorrt.engine_file import Engine, load_engine
from tpcnet.backends.tensorrt.lowering import for_gpu
from tpcnet.backends.tensorrt.profile import Profile, profile_serving
from tpcnet.backends.tensorrt.shape import BoundEngine
from tpcnet.core.files import cache_dir, sha256
from tpcnet.core.hardware import gpu_name
from tpcnet.core.pixels import Image
from tpcnet.errors import GpuMemoryError, ModelError
from tpcnet.graph import Graph

log = logging.getLogger(__name__)


class EngineRunner(GraphRunner):
    runs_ahead = True

    def __init__(self, trt: ModuleType) -> None:
        self._trt, self.gpu = trt, Context()
        self._bound = RecentShapes[BoundEngine]()

    def run(self, *inputs: Image) -> list[Image]:
        return self.submit(*inputs)()

    def submit(self, *inputs: Image) -> Callable[[], list[Image]]:
        with self.gpu:
            return self._bound.use(inputs[0].shape, self._bind).submit(inputs)

    def enqueue(self, shape: tuple[int, ...], source: int, target: int, stream: int) -> None:
        """From device memory to device memory, in the order of `stream`."""
        with self.gpu:
            self._bound.use(shape, self._bind).enqueue([source], [target], stream)

    def kernel_seconds(self) -> float:
        """Of the last call, without its copies."""
        with self.gpu:
            return self._bound.newest.kernel_seconds()

    def device_bytes(self) -> int:
        return sum(bound.resources.device_bytes for bound in self._bound.values())

    def layers_in_int8(self) -> int:
        engine = self._engine_for(next(reversed(self._bound)))
        with self.gpu:
            inspector = engine.create_engine_inspector()
            text = inspector.get_engine_information(self._trt.LayerInformationFormat.JSON)
        layers = [layer for layer in json.loads(text)["Layers"] if isinstance(layer, dict)]
        return sum("int8" in json.dumps(layer.get("Inputs")).lower() for layer in layers)

    @abstractmethod
    def _engine_for(self, shape: tuple[int, ...]) -> Any: ...

    def _bind(self, shape: tuple[int, ...]) -> BoundEngine:
        try:
            return BoundEngine(self._trt, self._engine_for(shape), self.gpu, shape)
        except GpuMemoryError:
            if not self._bound:
                raise
        self._bound.clear()  # other shapes hold the memory
        return self._bind(shape)

    def _deserialise(self, engine: Engine, path: Path) -> Any:
        trt, logger = self._trt, logger_of(self._trt)
        logger.errors.clear()
        if trt.__name__ not in _RUNTIMES:
            _RUNTIMES[trt.__name__] = trt.Runtime(logger)
        if (loaded := _RUNTIMES[trt.__name__].deserialize_cuda_engine(engine.plan)) is not None:
            return loaded
        causes = " ".join(logger.errors)
        if "outofmemory" in causes.lower().replace(" ", ""):
            raise GpuMemoryError
        raise ModelError(
            f"{path} was built by {engine.origin}, and does not load in {trt.__name__} "
            f"{trt.__version__} on {gpu_name()}; build it again here with: "
            f"{engine.build_command(path)}\n  TensorRT says: {causes}"
        )


# A runtime must outlive its engines.
_RUNTIMES: dict[str, Any] = {}


class _FromFile(EngineRunner):
    def __init__(self, trt: ModuleType, engine: Engine, path: Path) -> None:
        super().__init__(trt)
        with self.gpu:
            self._engine = self._deserialise(engine, path)

    def _engine_for(self, shape: tuple[int, ...]) -> Any:
        return self._engine


def open_engine_file(path: Path) -> EngineRunner:
    engine = load_engine(path)
    return _FromFile(import_library(engine.library), engine, path)


class BuiltOnDemand(EngineRunner):
    """Builds each engine once for a machine, however many processes ask for it at once."""

    converts_pixels = True

    def __init__(self, graph: Graph, precision: str, source: Path) -> None:
        super().__init__(import_library())
        self._graph, self._source = for_gpu(graph, precision), source
        self._digest = sha256(self._graph.to_bytes())
        self._engines: dict[Profile, Any] = {}

    def _engine_for(self, shape: tuple[int, ...]) -> Any:
        profile = profile_serving(self._graph, shape)
        if profile not in self._engines:
            self._engines[profile] = self._load_or_build(profile)
        return self._engines[profile]

    def _load_or_build(self, profile: Profile) -> Any:
        trt = self._trt
        key = [self._digest, profile, trt.__name__, trt.__version__, gpu_name()]
        path = cache_dir() / "engines" / f"{sha256(repr(key).encode())[:32]}.engine"
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path.with_suffix(".lock")):
            try:
                return self._deserialise(load_engine(path), path)
            except (FileNotFoundError, ModelError):
                precision = self._graph.info.precision
                log.info("building a %s engine for %s (minutes, once)", precision, profile)
            engine = build_engine(trt, self._graph, profile, self._source)
            engine.save(path)
        return self._deserialise(engine, path)
