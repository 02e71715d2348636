"""One small runner for each runtime. Each backend module has the functions of `Backend`."""

import importlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol, cast

from tpcnet.core.pixels import Image, Runner
from tpcnet.core.sources import ModelSource
from tpcnet.graph import Graph

BACKENDS = ("tensorrt", "webgpu", "llvm", "openvino", "onnxruntime", "torch")
PRECISIONS = ("fp32", "fp16", "bf16", "int8")
DEVICES = ("cpu", "cuda", "gpu")
# Where each backend runs, in the usual order of speed.
PLACES = (
    ("tensorrt", "cuda"),
    ("torch", "cuda"),
    ("webgpu", "gpu"),
    ("llvm", "cpu"),
    ("openvino", "cpu"),
    ("onnxruntime", "cpu"),
    ("torch", "cpu"),
)


@dataclass(frozen=True)
class Choice:
    backend: str
    device: str
    precision: str

    def __str__(self) -> str:
        return f"{self.backend} {self.precision} on {self.device}"


class GraphRunner(ABC):
    """Runs a graph on its inputs, the image first, and gives its outputs as new arrays."""

    converts_pixels = False  # from and to bytes, faster than NumPy does
    runs_ahead = False  # `submit` returns before the run has finished

    @abstractmethod
    def run(self, *inputs: Image) -> list[Image]: ...

    def submit(self, *inputs: Image) -> Callable[[], list[Image]]:
        """Starts a run. A GPU returns before it has finished, and the result waits for it."""
        outputs = self.run(*inputs)
        return lambda: outputs

    def in_form(self, form: Callable[[Graph], Graph]) -> "GraphRunner | None":
        """A runner for `form` of this graph, if this one can serve it as it is."""
        return None

    def working_bytes(self, height: int, width: int) -> int | None:
        """For any number of such images, if it can tell. That memory serves smaller needs too."""
        return None

    def largest_batch(self, height: int, width: int) -> int | None:
        """How many images of this size its device can address at once, however much is free."""
        return None

    def seconds_to_prepare(self, shape: tuple[int, ...]) -> float:
        """About how long a first run on an input of `shape` waits, as for an engine to build."""
        return 0.0

    def release(self) -> None:  # noqa: B027 (a runner may hold none)
        """Gives back working memory. The next run takes it again."""

    def layers_in_int8(self) -> int | None:
        """How many the runtime really ran in INT8 last time, if it tells."""
        return None

    def __call__(self, batch: Image) -> Image:
        return self.run(batch)[0]


class Backend(Protocol):
    DISTRIBUTIONS: tuple[str, ...]
    BYTES_PER_PIXEL: dict[str, int]  # at the peak, by precision; `working_bytes` overrules it

    def precisions(self, device: str) -> tuple[str, ...]:
        """Fastest first. Raises `UnavailableError`, with the cause, if there is none."""

    def load(
        self, source: ModelSource, graph: Graph | None, choice: Choice, threads: int | None
    ) -> Runner: ...


@contextmanager
def raising_memory_errors() -> Iterator[None]:
    """The runtimes tell a failed allocation from other failures by their words alone."""
    try:
        yield
    except Exception as error:
        if re.search(r"bad.alloc|(failed to|can.?(no)?t) allocate", str(error), re.IGNORECASE):
            raise MemoryError(str(error)) from error
        raise


def devices_meant_by(device: str) -> tuple[str, ...]:
    """As a user asks for one: `gpu` is any GPU, CUDA's included."""
    return {"auto": DEVICES, "gpu": ("cuda", "gpu")}.get(device, (device,))


def backend_named(name: str) -> Backend:
    return cast("Backend", importlib.import_module(f"{__name__}.{name}"))
