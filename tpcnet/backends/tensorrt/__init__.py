"""TensorRT: an engine file as it is, or an engine that is built once and cached."""

from tpcnet.backends import Choice, GraphRunner
from tpcnet.backends.tensorrt.engine_file import load_engine
from tpcnet.backends.tensorrt.library import import_library
from tpcnet.core.hardware import gpu_problem
from tpcnet.core.sources import ModelSource
from tpcnet.errors import UnavailableError, require
from tpcnet.graph import Graph

DISTRIBUTIONS = ("tensorrt", "tensorrt-cu12", "tensorrt-rtx", "tensorrt-rtx-cu12")
# Of a profile's largest size, by TensorRT-RTX's builder. Engines for Turing take more.
BYTES_PER_PIXEL = {"fp16": 550, "int8": 700, "fp32": 1050}


def precisions(device: str) -> tuple[str, ...]:
    if problem := gpu_problem():
        raise UnavailableError(f"no GPU: {problem}; use a checkpoint or an .onnx file on the CPU")
    import_library()
    require("cuda.bindings.driver", "tensorrt", "the TensorRT backend")
    return ("fp16", "fp32", "int8")


def load(
    source: ModelSource, graph: Graph | None, choice: Choice, threads: int | None
) -> GraphRunner:
    from tpcnet.backends.tensorrt.engines import BuiltOnDemand, FromFile

    engine = load_engine(source.path) if source.kind == "engine" else None
    trt = import_library(engine.library if engine else "auto")  # two cannot share a process
    if graph is not None:
        return BuiltOnDemand(trt, graph, choice.precision, source.path)
    assert engine
    return FromFile(trt, engine, source.path)
