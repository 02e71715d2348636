"""TensorRT: an engine file as it is, or an engine that is built once and cached."""

from typing import TYPE_CHECKING

from tpcnet.backends import Choice
from tpcnet.backends.tensorrt.library import import_library
from tpcnet.core.hardware import gpu_problem
from tpcnet.errors import UnavailableError, require

if TYPE_CHECKING:  # `Model` itself imports this package, to read an engine's sidecar
    from tpcnet.backends.contract import Runner
    from tpcnet.backends.model import Model

# Of a profile's largest size, by TensorRT-RTX's builder. Engines for Turing take more.
BYTES_PER_PIXEL = {"fp16": 550, "int8": 700, "fp32": 1050}


def precisions(device: str) -> tuple[str, ...]:
    if problem := gpu_problem():
        raise UnavailableError(f"no GPU: {problem}; use a checkpoint or an .onnx file on the CPU")
    import_library()
    require("cuda.bindings.driver", "tensorrt", "the TensorRT backend")
    return ("fp16", "fp32", "int8")


def load(model: "Model", choice: Choice, threads: int | None) -> "Runner":
    from tpcnet.backends.tensorrt.runner import TensorRtRunner

    library = model.engine.library if model.engine else "auto"  # two cannot share a process
    return TensorRtRunner(import_library(library), model, choice)
