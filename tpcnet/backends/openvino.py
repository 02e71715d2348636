"""OpenVINO on the CPU."""

import functools
import math
from typing import Any

from tpcnet.backends import Choice
from tpcnet.backends.adapter import OnnxRunner, Session
from tpcnet.backends.contract import Runner, raising_memory_errors
from tpcnet.backends.model import Model
from tpcnet.backends.recent import RecentShapes, Shape
from tpcnet.core.hardware import cores_in_quota, cpu_flags
from tpcnet.core.pixels import Array
from tpcnet.core.privacy import import_openvino
from tpcnet.errors import ModelError, UnavailableError
from tpcnet.graph import Graph

BYTES_PER_PIXEL = {"bf16": 700, "fp16": 1300, "fp32": 1300, "int8": 1300}

_KEPT_PIXELS = 3_000_000  # each compiled shape holds its working memory


@functools.cache
def _core() -> Any:
    try:
        return import_openvino().Core()
    except ImportError as error:
        raise UnavailableError(
            f"OpenVINO cannot be imported ({error}); install it with: pip install openvino"
        ) from error


def precisions(device: str) -> tuple[str, ...]:
    # Not FP16: OpenVINO would apply it to the sums that overflow as well.
    native = _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    floats = ("bf16", "fp32") if "BF16" in native else ("fp32",)
    # On x86 without VNNI, its INT8 is 2 dB under the gate.
    flags = " ".join(cpu_flags())
    return floats if "sse2" in flags and "vnni" not in flags else (*floats, "int8")


def load(model: Model, choice: Choice, threads: int | None) -> Runner:
    # Around INT8 layers, BF16's rounding is lost in theirs.
    short = choice.precision == "bf16" or (
        choice.precision == "int8" and "bf16" in precisions("cpu")
    )
    element_type = "bf16" if short else "f32"
    return OnnxRunner(model, choice, lambda graph: _Session(graph, element_type, threads))


class _Session(Session):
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
            "INFERENCE_NUM_THREADS": threads or cores_in_quota() or 0,
            # Pinned, several processes would all crowd onto the same cores.
            "ENABLE_CPU_PINNING": False,
        }
        self._requests = RecentShapes[Any]()

    @raising_memory_errors()
    def run(self, *inputs: Array) -> list[Array]:
        request = self._requests.use(inputs[0].shape, self._compile, _fit_together)
        return list(request.infer(list(inputs), share_inputs=inputs[0].flags.writeable).values())

    def release(self) -> None:
        self._requests.clear()

    def layers_in_int8(self) -> int:
        compiled = self._requests.newest.get_compiled_model()
        notes = [layer.get_rt_info() for layer in compiled.get_runtime_model().get_ops()]
        return sum(
            note["layerType"].astype(str) == "Convolution"
            and note["runtimePrecision"].astype(str).lower() in ("i8", "u8")
            for note in notes
        )

    def _compile(self, shape: Shape) -> Any:
        model = self._model.clone()
        model.reshape({0: list(shape)})
        return _core().compile_model(model, "CPU", self._settings).create_infer_request()


def _fit_together(shapes: list[Shape]) -> bool:
    return sum(map(math.prod, shapes)) <= 3 * _KEPT_PIXELS
