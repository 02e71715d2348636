"""TensorRT: an engine file as it is, or an engine that is built once and cached."""

from tpcnet.backends import Choice, GraphRunner
from tpcnet.backends.tensorrt.builder import import_library
from tpcnet.core.hardware import gpu_problem
from tpcnet.core.sources import ModelSource
from tpcnet.errors import UnavailableError, require
from tpcnet.graph import Graph

DISTRIBUTIONS = ("tensorrt", "tensorrt-rtx")
BYTES_PER_PIXEL = {"fp16": 700, "int8": 700, "fp32": 1300}  # OpenVINO's: not measured on a GPU


def precisions(device: str) -> tuple[str, ...]:
    if problem := gpu_problem():
        raise UnavailableError(f"no GPU: {problem}; use a checkpoint or an .onnx file on the CPU")
    import_library()
    for module in ("cuda.bindings.driver", "filelock"):
        require(module, "tensorrt", "the TensorRT backend")
    return ("fp16", "fp32", "int8")


def load(
    source: ModelSource, graph: Graph | None, choice: Choice, threads: int | None
) -> GraphRunner:
    from tpcnet.backends.tensorrt.engines import BuiltOnDemand, open_engine_file

    if graph is None:
        return open_engine_file(source.path)
    return BuiltOnDemand(graph, choice.precision, source.path)
