"""ONNX Runtime on the CPU."""

import functools
import platform

from tpcnet.backends import Choice
from tpcnet.backends.adapter import OnnxRunner, Session
from tpcnet.backends.contract import Runner, raising_memory_errors
from tpcnet.backends.model import Model
from tpcnet.core.pixels import Array
from tpcnet.errors import UnavailableError
from tpcnet.graph import Graph
from tpcnet.graph.blocked import blocked
from tpcnet.graph.session import Provider, open_session

BYTES_PER_PIXEL = {"fp16": 2600, "fp32": 2700, "int8": 2600}


def precisions(device: str) -> tuple[str, ...]:
    try:
        import onnxruntime  # noqa: F401
    except ImportError as error:
        raise UnavailableError(
            f"ONNX Runtime cannot be imported ({error}); install it with: pip install onnxruntime"
        ) from error
    return ("fp32", "int8")


def load(model: Model, choice: Choice, threads: int | None) -> Runner:
    return OnnxRunner(model, choice, lambda graph: OrtSession(_lowered(graph), threads))


def _lowered(graph: Graph) -> Graph:
    on_x86 = platform.machine().lower() in ("x86_64", "amd64")
    can_be_blocked = graph.info.precision == "fp32" and graph.info.form != "plain"
    return blocked(graph) if on_x86 and can_be_blocked else graph


class OrtSession(Session):
    def __init__(self, graph: Graph, threads: int | None, provider: Provider | None = None) -> None:
        self._open = functools.partial(open_session, graph.proto, threads, provider=provider)
        self._session = self._open()
        self._names = [value.name for value in graph.proto.graph.input]

    @raising_memory_errors()
    def run(self, *inputs: Array) -> list[Array]:
        self._session = self._session or self._open()
        return self._session.run(None, dict(zip(self._names, inputs, strict=True)))

    def release(self) -> None:
        self._session = None
