"""An engine on the GPU, and the kernels that TensorRT-RTX compiles for it there."""

import functools
import json
from pathlib import Path
from types import ModuleType
from typing import Any

from tpcnet.backends.recent import Shape
from tpcnet.backends.tensorrt.engine_file import Engine
from tpcnet.backends.tensorrt.library import failure, logger_of, start
from tpcnet.backends.tensorrt.target import is_rtx
from tpcnet.core.cache import Cached
from tpcnet.core.hardware import gpu_name
from tpcnet.errors import GpuError, ModelError
from tpcnet.graph.interface import size_in

_MOST_KERNEL_BYTES = 100_000_000  # past it, NVIDIA finds that loading them costs too much


@functools.cache  # a runtime must outlive its engines
def _runtime_of(trt: Any) -> Any:
    return start(trt, "Runtime")


def compiled_shapes(kernels: Cached) -> list[Shape]:
    return _read(kernels)[0]


def _read(kernels: Cached) -> tuple[list[Shape], bytes]:
    """The entry's first line lists the shapes, and TensorRT-RTX's runtime cache follows it."""
    shapes, _, compiled = (kernels.read() or b"[]").partition(b"\n")
    return list(map(tuple, json.loads(shapes))), compiled


class LoadedEngine:
    """In the context that is current. `path` only names the engine in errors."""

    def __init__(self, trt: ModuleType, stored: Engine, path: Path, kernels: Cached) -> None:
        self.trt, self._kernels = trt, kernels
        self._profiles, self._takes_bytes = stored.profiles, stored.info.uint8
        self._cache: Any = None
        self._shapes: list[Shape] = []  # those that the cache has kernels for
        logger_of(trt).errors.clear()
        self.engine = _runtime_of(trt).deserialize_cuda_engine(stored.plan)
        if self.engine is None:
            raise failure(
                trt,
                ModelError,
                f"{path} was built by {stored.origin}, and does not load in {trt.__name__} "
                f"{trt.__version__} on {gpu_name()}; build it again here with: "
                f"{stored.build_command(path)}",
            )

    def profile_index(self, shape: Shape) -> int:
        """The first where none serves it, so that TensorRT says what is wrong."""
        if len(self._profiles) == 1:
            return 0
        size = size_in(self._takes_bytes, shape)
        return next((at for at, each in enumerate(self._profiles) if each.serves(size)), 0)

    def execution_context(self, in_use: list[Any]) -> Any:
        """It brings no memory. It goes last into `in_use`, after all that must outlive it."""
        trt = self.trt
        settings = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if is_rtx(trt):
            strategy, settings = settings, self.engine.create_runtime_config()
            settings.set_execution_context_allocation_strategy(strategy)
            # By default it starts on slow general kernels, and a capture would keep those.
            eager = trt.DynamicShapesKernelSpecializationStrategy.EAGER
            settings.dynamic_shapes_kernel_specialization_strategy = eager
            if self._cache is None:
                self._load_kernels(settings)
            settings.set_runtime_cache(self._cache)
        if (execution := self.engine.create_execution_context(settings)) is None:
            advice = "see nvidia-smi, and docs/deployment.md for the drivers that it needs"
            raise failure(trt, GpuError, f"TensorRT could not set the engine up; {advice}")
        in_use += [self.engine, self._cache, settings, execution]
        return execution

    def keep_kernels(self, shape: Shape) -> None:
        """After its first run at `shape`, so that no later process compiles them again."""
        if self._cache is None or shape in self._shapes:
            return
        self._shapes.append(shape)
        if (compiled := self._cache.serialize()) is None:
            return
        if len(content := bytes(compiled)) > _MOST_KERNEL_BYTES:
            self._cache = None  # the next shape starts again from what was saved
            return
        self._kernels.write(f"{json.dumps(self._shapes)}\n".encode() + content)

    def _load_kernels(self, settings: Any) -> None:
        self._cache, (shapes, compiled) = settings.create_runtime_cache(), _read(self._kernels)
        self._shapes = shapes if compiled and self._cache.deserialize(compiled) else []
        logger_of(self.trt).errors.clear()  # a refused cache is no cause of a later failure
