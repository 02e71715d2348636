"""TensorRT. tpcnet builds engines, but has no runner for them: this module says so."""

from typing import NoReturn

from tpcnet.errors import UnavailableError
from tpcnet.hardware import gpu_problem


def precisions(device: str) -> NoReturn:
    if problem := gpu_problem():
        raise UnavailableError(f"no GPU: {problem}; use a checkpoint or an .onnx file on the CPU")
    raise UnavailableError(
        "tpcnet builds TensorRT engines but does not run them; load the engine with TensorRT "
        "itself, or use --backend torch"
    )
