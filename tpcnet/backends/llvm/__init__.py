"""Our own CPU backend: the graph, fused into kernels that LLVM compiles for this processor.

`reader` turns the graph into a `program` of steps that each make one row of a tensor. `kernels`
writes their code, for any size. `schedule` runs the steps between two whole-image statistics row
by row, so that what lies between them never leaves the cache.
"""

import platform
import sys

from tpcnet.backends import Choice, GraphRunner
from tpcnet.deploy.graph import Graph
from tpcnet.errors import UnavailableError
from tpcnet.hardware import cpu_flags
from tpcnet.sources import ModelSource

DISTRIBUTIONS = ("llvmlite",)
BYTES_PER_PIXEL = {"bf16": 370, "fp32": 700}


def precisions(device: str) -> tuple[str, ...]:
    flags = set(cpu_flags())
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or not {"avx2", "fma"} <= flags:
        raise UnavailableError("the llvm backend needs x86-64 Linux with AVX2; use openvino")
    try:
        import llvmlite  # noqa: F401
    except ImportError as error:
        raise UnavailableError(
            f"llvmlite cannot be imported ({error}); install it with: pip install llvmlite"
        ) from error
    return ("bf16", "fp32") if "avx512_bf16" in flags else ("fp32",)


def load(
    source: ModelSource, graph: Graph | None, choice: Choice, threads: int | None
) -> GraphRunner:
    from tpcnet.backends.llvm.program import Target
    from tpcnet.backends.llvm.runner import FusedRunner

    assert graph is not None
    lanes = 16 if "avx512f" in cpu_flags() else 8
    return FusedRunner(graph, Target(lanes, bf16=choice.precision == "bf16"), threads)
