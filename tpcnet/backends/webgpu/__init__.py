"""Any GPU, through ONNX Runtime's WebGPU provider: on Metal, Direct3D 12 or Vulkan."""

import functools
import logging

from tpcnet.backends import Choice
from tpcnet.backends.adapter import OnnxRunner
from tpcnet.backends.contract import Runner
from tpcnet.backends.gpu_graph import for_gpu_runtime
from tpcnet.backends.model import Model
from tpcnet.backends.webgpu.adapters import Adapter, adapter
from tpcnet.backends.webgpu.lowering import respelled
from tpcnet.backends.webgpu.provider import computes_in_fp16
from tpcnet.backends.webgpu.session import WebGpuSession
from tpcnet.errors import UnavailableError

__all__ = ["BYTES_PER_PIXEL", "Adapter", "adapter", "load", "precisions"]

log = logging.getLogger(__name__)

# What the driver is asked for. It exceeds a CPU's, since a buffer serves only maps of its size.
BYTES_PER_PIXEL = {"fp16": 2150, "fp32": 4250}


def precisions(device: str) -> tuple[str, ...]:
    return ("fp16", "fp32") if computes_in_fp16() else ("fp32",)


def load(model: Model, choice: Choice, threads: int | None) -> Runner:
    if choice.precision not in precisions(choice.device):  # it is built into the graph
        raise UnavailableError(
            f"{model.source.path} is {choice.precision.upper()}, which WebGPU does not run on "
            f"{adapter().name}; use another backend, or an FP32 graph"
        )
    if adapter().is_software:
        _warn_of_software()
    return OnnxRunner(
        model,
        choice,
        lambda graph: WebGpuSession(respelled(graph)),
        lower=lambda graph: for_gpu_runtime(graph, choice.precision),
    )


@functools.cache
def _warn_of_software() -> None:
    log.warning("%s is a software adapter: --device cpu is far faster", adapter().name)
