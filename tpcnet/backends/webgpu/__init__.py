"""Any GPU, through ONNX Runtime's WebGPU provider: on Metal, Direct3D 12 or Vulkan."""

import functools
import logging

from tpcnet.backends import Choice
from tpcnet.backends.webgpu.adapters import Adapter, adapter
from tpcnet.backends.webgpu.lowering import lowered
from tpcnet.backends.webgpu.provider import computes_in_fp16
from tpcnet.backends.webgpu.runner import WebGpuRunner
from tpcnet.core.pixels import Runner
from tpcnet.core.sources import ModelSource
from tpcnet.errors import UnavailableError
from tpcnet.graph import Graph

__all__ = ["BYTES_PER_PIXEL", "DISTRIBUTIONS", "Adapter", "adapter", "load", "precisions"]

log = logging.getLogger(__name__)

DISTRIBUTIONS = ("onnxruntime-ep-webgpu", "onnxruntime")
# What the driver is asked for. It is twice a CPU's, since a buffer serves only maps of its size.
BYTES_PER_PIXEL = {"fp16": 2850, "fp32": 5400}


def precisions(device: str) -> tuple[str, ...]:
    return ("fp16", "fp32") if computes_in_fp16() else ("fp32",)


def load(source: ModelSource, graph: Graph | None, choice: Choice, threads: int | None) -> Runner:
    assert graph is not None
    if choice.precision not in precisions(choice.device):  # it is built into the graph
        raise UnavailableError(
            f"{source.path} is {choice.precision.upper()}, which WebGPU does not run on "
            f"{adapter().name}; use another backend, or an FP32 graph"
        )
    if adapter().is_software:
        _warn_of_software()
    return WebGpuRunner(lowered(graph, choice.precision))


@functools.cache
def _warn_of_software() -> None:
    log.warning("%s is a software adapter: --device cpu is far faster", adapter().name)
