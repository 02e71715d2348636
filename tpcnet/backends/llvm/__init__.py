"""Our own CPU backend: the graph, fused into kernels that LLVM compiles for this processor.

`tpcnet.compiler` generates all the logic, so a caller in any language only lends memory and
threads: `runner` does in Python, and `library` serves C++.
"""

import platform
import sys
from typing import TYPE_CHECKING

from tpcnet.backends import Choice
from tpcnet.compiler.cpu.target import usable_targets
from tpcnet.errors import UnavailableError

if TYPE_CHECKING:  # `Model` itself imports this package, to read a library's description
    from tpcnet.backends.contract import Runner
    from tpcnet.backends.model import Model

BYTES_PER_PIXEL = {"bf16": 265, "fp32": 490}  # for a photo, on a few threads


def precisions(device: str) -> tuple[str, ...]:
    targets = usable_targets()
    if (sys.platform, platform.machine()) != ("linux", "x86_64") or not targets:
        raise UnavailableError("the llvm backend needs x86-64 Linux with AVX2; use openvino")
    try:
        import llvmlite  # noqa: F401
    except ImportError as error:
        raise UnavailableError(
            f"llvmlite cannot be imported ({error}); install it with: pip install llvmlite"
        ) from error
    return tuple(dict.fromkeys(target.precision for target in targets))


def load(model: "Model", choice: Choice, threads: int | None) -> "Runner":
    from tpcnet.backends.llvm.runner import FusedRunner

    # An FP16 graph runs in FP32, since BF16 would miss its gate.
    target = next(each for each in usable_targets() if each.bf16 == (choice.precision == "bf16"))
    return FusedRunner(model, target, threads)
