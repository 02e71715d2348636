"""Our own GPU backend: the graph, fused into kernels that Triton compiles for this NVIDIA GPU."""

import os
import re
import subprocess
from types import ModuleType
from typing import TYPE_CHECKING

from tpcnet.backends import Choice
from tpcnet.backends.torch import require_cuda
from tpcnet.errors import UnavailableError, require

if TYPE_CHECKING:
    from tpcnet.backends.contract import Runner
    from tpcnet.backends.model import Model

BYTES_PER_PIXEL = {"fp16": 390, "fp32": 790}
_PURPOSE, _OLDEST_TRITON = "the cuda backend", (3, 6)


def is_interpreted() -> bool:
    """Triton's interpreter runs the kernels on the CPU, slowly, to show that they are right."""
    return os.environ.get("TRITON_INTERPRET") == "1"


def precisions(device: str) -> tuple[str, ...]:
    if is_interpreted():
        require("torch", "fused", _PURPOSE)
        _require_triton()
        return ("fp16",)  # a race between two would take hours
    gpu = require_cuda("fused", _PURPOSE).cuda
    if gpu.get_device_capability() < (8, 0):
        raise UnavailableError(
            f"{_PURPOSE} needs SM 80 (A100, RTX 30) or later, and {gpu.get_device_name()} is "
            "older; use --backend tensorrt"
        )
    require("cuda.bindings.driver", "fused", _PURPOSE)
    try:
        _require_triton().runtime.driver.active.get_current_target()
    except (RuntimeError, subprocess.CalledProcessError) as error:  # it compiles its own launcher
        raise UnavailableError(
            f"Triton does not start ({error}); install a C compiler and Python's headers, such as "
            "Debian's gcc and python3-dev"
        ) from error
    return ("fp16", "fp32")


def _require_triton() -> ModuleType:
    triton = require("triton", "fused", _PURPOSE)
    if tuple(map(int, re.findall(r"\d+", triton.__version__)[:2])) < _OLDEST_TRITON:
        raise UnavailableError(
            f"Triton {triton.__version__} is too old; install PyTorch 2.11 or later"
        )
    return triton


def load(model: "Model", choice: Choice, threads: int | None) -> "Runner":
    from tpcnet.backends.cuda.runner import CudaRunner

    return CudaRunner(model, choice)
