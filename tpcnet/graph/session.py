"""ONNX Runtime sessions, for inference and for checking a graph."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from tpcnet.core.hardware import cores_in_quota
from tpcnet.core.pixels import Image, run_on_images
from tpcnet.errors import ModelError
from tpcnet.graph import INPUT, OUTPUT, Graph
from tpcnet.graph.half import with_real_rounding
from tpcnet.graph.interface import input_shape


class Provider(NamedTuple):
    device: Any  # one of `onnxruntime.get_ep_devices()`
    options: dict[str, str]


def open_session(
    proto: onnx.ModelProto,
    threads: int | None = None,
    exact: bool = False,
    provider: Provider | None = None,
) -> Any:
    """With `exact`, the graph runs as written. Without a `provider`, it runs on the CPU."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # in case the program started it before importing us
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # its errors come as exceptions as well
    options.intra_op_num_threads = threads or cores_in_quota() or 0
    if exact:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # Each value is freed after its last reader, in the graph's own order: half the memory.
        options.enable_mem_pattern = options.enable_mem_reuse = False
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if provider:
        options.add_provider_for_devices([provider.device], provider.options)
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    try:
        return onnxruntime.InferenceSession(
            proto.SerializeToString(),
            options,
            providers=None if provider else ["CPUExecutionProvider"],
            enable_fallback=False,  # or it would answer a provider's failure by moving to the CPU
        )
    except Exception as error:  # its exceptions share no narrower base
        raise ModelError(
            f"ONNX Runtime rejects the graph; export it again. It says: {error}"
        ) from error


class Evaluator:
    """Computes what a graph means, with FP16 values really rounded, and inner values on request."""

    def __init__(self, graph: Graph, inner_values: Sequence[str] = ()) -> None:
        proto, self._takes_bytes = graph.copy_proto(), graph.info.uint8
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner_values)
        proto = with_real_rounding(proto) if graph.has_half else proto
        self._session, self._inner = open_session(proto, exact=True), list(inner_values)

    def __call__(self, batch: Image) -> Image:
        output: Image = self._session.run([OUTPUT], {INPUT: batch})[0]
        return output

    def enhance(self, images: Image) -> Image:
        return run_on_images(self, images, self._takes_bytes)

    def inner(self, batch: Image) -> dict[str, Image]:
        """Any inputs beside the image, such as held statistics, are ones."""
        others = {each.name: np.ones(each.shape, "f") for each in self._session.get_inputs()[1:]}
        values = self._session.run(self._inner, {INPUT: batch} | others)
        return dict(zip(self._inner, values, strict=True))


def shapes_of(graph: Graph, values: list[str], size: tuple[int, int]) -> dict[str, tuple[int, ...]]:
    """For one image of `size`, or of the graph's own size. Inference cannot tell free ones."""
    proto = graph.copy_proto()
    if graph.info.size:
        inferred = onnx.shape_inference.infer_shapes(proto).graph
        return {tensor.name: tuple(tensor.dims) for tensor in inferred.initializer} | {
            value.name: tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim)
            for value in (*inferred.input, *inferred.value_info, *inferred.output)
        }
    values = list(dict.fromkeys(values))
    for name in values:
        proto.graph.node.append(onnx.helper.make_node("Shape", [name], [f"{name}.shape"]))
    evaluator = Evaluator(graph.changed(proto), [f"{name}.shape" for name in values])
    dtype = np.uint8 if graph.info.uint8 else np.float32
    black = np.zeros(input_shape(graph.interleaved, 1, size), dtype)
    shapes = evaluator.inner(black).values()
    return {name: tuple(shape.tolist()) for name, shape in zip(values, shapes, strict=True)}
