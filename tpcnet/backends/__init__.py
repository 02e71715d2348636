"""One small runner for each runtime. Each backend module has the functions of `Backend`."""

import importlib
from dataclasses import dataclass
from typing import Protocol, cast

from tpcnet.deploy.graph import Graph
from tpcnet.pixels import Runner
from tpcnet.sources import ModelSource

BACKENDS = ("tensorrt", "openvino", "onnxruntime", "torch")
PRECISIONS = ("fp32", "fp16", "bf16", "int8")
DEVICES = ("cpu", "cuda")


@dataclass(frozen=True)
class Choice:
    backend: str
    device: str
    precision: str

    def __str__(self) -> str:
        return f"{self.backend} {self.precision} on {self.device}"


class Backend(Protocol):
    DISTRIBUTION: str
    BYTES_PER_PIXEL: dict[str, int]  # of host memory at the peak, by precision; measured

    def precisions(self, device: str) -> tuple[str, ...]:
        """Fastest first. Raises `UnavailableError`, with the cause, if there is none."""

    def load(
        self, source: ModelSource, graph: Graph | None, choice: Choice, threads: int | None
    ) -> Runner: ...


def backend_named(name: str) -> Backend:
    return cast("Backend", importlib.import_module(f"{__name__}.{name}"))
