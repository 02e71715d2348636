"""OpenVINO on the CPU."""

import functools
import math
from typing import Any

from tpcnet.backends import Choice
from tpcnet.deploy.graph import Graph
from tpcnet.errors import ModelError, UnavailableError
from tpcnet.pixels import Image, Runner
from tpcnet.privacy import import_openvino
from tpcnet.sources import ModelSource

DISTRIBUTION = "openvino"
BYTES_PER_PIXEL = {"bf16": 700, "fp16": 1300, "fp32": 1300}

_KEPT_SHAPES, _KEPT_PIXELS = 4, 3_000_000  # each compiled shape holds its working memory


@functools.cache
def _core() -> Any:
    try:
        return import_openvino().Core()
    except ImportError as error:
        raise UnavailableError(
            f"OpenVINO cannot be imported ({error}); install it with: pip install openvino"
        ) from error


def precisions(device: str) -> tuple[str, ...]:
    if device != "cpu":
        raise UnavailableError("tpcnet runs OpenVINO on the CPU only; use --backend torch")
    # Not FP16: OpenVINO would apply it to the sums that overflow as well.
    native = _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return ("bf16", "fp32") if "BF16" in native else ("fp32",)


def load(source: ModelSource, graph: Graph | None, choice: Choice, threads: int | None) -> Runner:
    assert graph is not None
    return _Runner(graph, "bf16" if choice.precision == "bf16" else "f32", threads)


class _Runner:
    """Compiles for each shape: that takes under a second, and runs 1.6 times as fast."""

    def __init__(self, graph: Graph, element_type: str, threads: int | None) -> None:
        try:
            self._model = _core().read_model(graph.proto.SerializeToString())
        except RuntimeError as error:
            raise ModelError(
                f"OpenVINO rejects the graph; export it again. It says: {error}"
            ) from error
        self._settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": element_type,
            "INFERENCE_NUM_THREADS": threads or 0,
            # Pinned, several processes would all crowd onto the same cores.
            "ENABLE_CPU_PINNING": False,
        }
        self._requests: dict[tuple[int, ...], Any] = {}

    def __call__(self, batch: Image) -> Image:
        request = self._requests.pop(batch.shape, None) or self._compile(batch.shape)
        self._requests[batch.shape] = request  # now the most recently used
        output: Image = request.infer([batch], share_inputs=batch.flags.writeable)[0]
        return output

    def _compile(self, shape: tuple[int, ...]) -> Any:
        while self._requests and (
            len(self._requests) >= _KEPT_SHAPES
            or sum(map(math.prod, [shape, *self._requests])) > 3 * _KEPT_PIXELS
        ):
            del self._requests[next(iter(self._requests))]
        model = self._model.clone()
        model.reshape(list(shape))
        return _core().compile_model(model, "CPU", self._settings).create_infer_request()
