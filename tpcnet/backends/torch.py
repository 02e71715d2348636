"""PyTorch, on the CPU or on a CUDA GPU."""

from types import ModuleType

from tpcnet.backends import Choice
from tpcnet.backends.contract import Runner
from tpcnet.backends.model import Model
from tpcnet.core.hardware import cpu_has_bf16, gpu_problem
from tpcnet.errors import UnavailableError, require

BYTES_PER_PIXEL = {"bf16": 1400, "fp16": 1200, "fp32": 2000}


def precisions(device: str) -> tuple[str, ...]:
    if device == "cuda":
        require_cuda("export", "the torch backend")
        return ("fp16", "fp32")
    require("torch", "export", "the torch backend")
    return ("bf16", "fp32") if cpu_has_bf16() else ("fp32",)


def require_cuda(extra: str, purpose: str) -> ModuleType:
    """PyTorch, if it can use a GPU here."""
    if problem := gpu_problem():
        raise UnavailableError(f"no GPU: {problem}; use the CPU")
    torch = require("torch", extra, purpose)
    if not torch.cuda.is_available():
        raise UnavailableError(
            f"PyTorch {torch.__version__} cannot use this GPU; install a CUDA build of it"
        )
    return torch


def is_simplified(choice: Choice) -> bool:
    """In FP32 on a CPU, PyTorch runs the reference faster than the rewritten network."""
    return choice != Choice("torch", "cpu", "fp32")


def load(model: Model, choice: Choice, threads: int | None) -> Runner:
    from tpcnet.backends.torch_runners import DTYPES, runner_for
    from tpcnet.export.low_precision import lower_precision
    from tpcnet.export.rewrites import simplify
    from tpcnet.model.checkpoint import load_source

    network = load_source(model.source)
    if is_simplified(choice):
        network, _ = simplify(network)
    if choice.precision != "fp32":
        lower_precision(network, DTYPES[choice.precision])
    return runner_for(network, model, choice, threads)
