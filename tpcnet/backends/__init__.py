"""The registry of backends. A new one is an entry here, and a module of the same name beside it.

That module has:

- `precisions(device)`: those that run here, fastest first, or else an `UnavailableError`;
- `load(model, choice, threads)`: a `contract.Runner`, for which `adapter.OnnxRunner` often does;
- `BYTES_PER_PIXEL`: its peak memory by precision, with the caller's copies of the image.
"""

import contextlib
import importlib
import importlib.metadata
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tpcnet.backends.contract import Runner
    from tpcnet.backends.model import Model

PRECISIONS = ("fp32", "fp16", "bf16", "int8")
DEVICES = ("cuda", "gpu", "cpu")  # in the usual order of speed


@dataclass(frozen=True)
class Backend:
    name: str
    devices: tuple[str, ...]
    distributions: tuple[str, ...]  # the packages that may hold its runtime
    trust: int  # with no other judge, the most trusted backend in FP32 judges the rest
    runs_graphs: bool = True  # and else only checkpoints
    runs_stock_graphs: bool = True  # the plain export too, which is the baseline for speed
    built_kind: str | None = None  # the kind of model file that only this backend runs
    takes_gpu_arrays: bool = False
    is_last_resort_on_cpu: bool = False  # slow to import and slow to run

    def precisions(self, device: str) -> tuple[str, ...]:
        return self._module.precisions(device)

    def version(self) -> str:
        versions = []
        for name in self.distributions:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions.append(importlib.metadata.version(name))
        return ", ".join(versions) or "unknown"

    @property
    def _module(self) -> ModuleType:
        return importlib.import_module(f"{__name__}.{self.name}")


_TENSORRT = ("tensorrt", "tensorrt-cu12", "tensorrt-rtx", "tensorrt-rtx-cu12")
# On each device, in the usual order of speed.
_ENTRIES = (
    Backend(
        "cuda",
        ("cuda",),
        ("triton", "torch"),
        trust=1,
        runs_stock_graphs=False,
        takes_gpu_arrays=True,
    ),
    Backend("tensorrt", ("cuda",), _TENSORRT, trust=2, built_kind="engine", takes_gpu_arrays=True),
    Backend("webgpu", ("gpu",), ("onnxruntime-ep-webgpu", "onnxruntime"), trust=0),
    Backend(
        "llvm", ("cpu",), ("llvmlite",), trust=1, runs_stock_graphs=False, built_kind="library"
    ),
    Backend("openvino", ("cpu",), ("openvino",), trust=4),
    Backend("onnxruntime", ("cpu",), ("onnxruntime", "onnxruntime-gpu"), trust=5),
    Backend(
        "torch", ("cuda", "cpu"), ("torch",), trust=3, runs_graphs=False, is_last_resort_on_cpu=True
    ),
)
BACKENDS = {entry.name: entry for entry in _ENTRIES}
# Every backend with each of its devices, likely fastest first.
PLACES = tuple(
    (entry.name, device) for device in DEVICES for entry in _ENTRIES if device in entry.devices
)


@dataclass(frozen=True)
class Choice:
    backend: str
    device: str
    precision: str

    def load(self, model: "Model", threads: int | None = None) -> "Runner":
        return BACKENDS[self.backend]._module.load(model, self, threads)

    @property
    def bytes_per_pixel(self) -> int:
        return BACKENDS[self.backend]._module.BYTES_PER_PIXEL[self.precision]

    def __str__(self) -> str:
        return f"{self.backend} {self.precision} on {self.device}"


def devices_meant_by(device: str) -> tuple[str, ...]:
    """As a user asks for one: `gpu` is any GPU, CUDA's included."""
    return {"auto": DEVICES, "gpu": ("cuda", "gpu")}.get(device, (device,))


def backends_for(kind: str) -> list[str]:
    """The names of those that run this kind of model file."""
    builders = [entry.name for entry in _ENTRIES if entry.built_kind == kind]
    return builders or [entry.name for entry in _ENTRIES if entry.runs_graphs or kind != "onnx"]
