"""ONNX Runtime on the CPU."""

from tpcnet.backends import Choice
from tpcnet.deploy.graph import INPUT, OUTPUT, Graph
from tpcnet.deploy.session import open_session
from tpcnet.errors import UnavailableError
from tpcnet.pixels import Runner
from tpcnet.sources import ModelSource

DISTRIBUTION = "onnxruntime"
BYTES_PER_PIXEL = {"fp16": 2600, "fp32": 2600}


def precisions(device: str) -> tuple[str, ...]:
    if device != "cpu":
        raise UnavailableError("tpcnet runs ONNX Runtime on the CPU only; use --backend torch")
    try:
        import onnxruntime  # noqa: F401
    except ImportError as error:
        raise UnavailableError(
            f"ONNX Runtime cannot be imported ({error}); install it with: pip install onnxruntime"
        ) from error
    return ("fp32",)


def load(source: ModelSource, graph: Graph | None, choice: Choice, threads: int | None) -> Runner:
    assert graph is not None
    session = open_session(graph.proto, threads)
    return lambda batch: session.run([OUTPUT], {INPUT: batch})[0]
