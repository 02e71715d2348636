"""Explicit, symmetric Q/DQ on the input and the weights of chosen convolutions.

Outputs and biases stay in floating point. That is the placement that TensorRT fuses: it folds the
next layer's Q into the convolution before it, and refuses an int32 bias.
"""

import contextlib
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnxruntime import quantization

from tpcnet.core.pixels import Image
from tpcnet.errors import ModelError
from tpcnet.graph import Graph, scope_of
from tpcnet.graph.editing import Splice, attribute_of, set_nodes
from tpcnet.graph.session import Evaluator

QDQ_OPSET = 19  # the first in which Q and DQ may be FP16
_FLOAT = onnx.TensorProto.FLOAT
_SMALLEST_RANGE = 1e-4  # so that no scale is zero in FP16


def quantise(graph: Graph, layers: dict[str, float]) -> Graph:
    """`layers` maps a convolution's name to the largest magnitude that it reads."""
    if graph.info.precision != "fp32":
        raise ModelError(f"the graph is already {graph.info.precision}; start from an FP32 export")
    inputs = {node.name: node.input[0] for node in graph.proto.graph.node if node.op_type == "Conv"}
    if missing := layers.keys() - inputs.keys():
        raise ModelError(f"the graph has no layer {min(missing)}; calibrate it with --calibrate")
    bounds = {
        inputs[name]: [{"rmin": np.float32(-largest), "rmax": np.float32(largest)}]
        for name, largest in layers.items()
    }
    apart, blanks = _apart(graph, layers)
    with _on_disk(apart) as path:
        quantization.quantize_static(
            path,
            result := path.with_name("quantised.onnx"),
            _OneBatch(blanks),  # the library insists on calibrating; the bounds override it
            op_types_to_quantize=["Conv"],
            nodes_to_quantize=list(layers),
            per_channel=True,
            activation_type=quantization.QuantType.QInt8,
            weight_type=quantization.QuantType.QInt8,
            extra_options={
                "ActivationSymmetric": True,
                "WeightSymmetric": True,
                "QuantizeBias": False,
                "OpTypesToExcludeOutputQuantization": ["Conv"],
                "MinimumRealRange": _SMALLEST_RANGE,
                "TensorQuantOverrides": bounds,
            },
        )
        return only(layers, graph, onnx.load(result))


def _apart(graph: Graph, layers: Collection[str]) -> tuple[onnx.ModelProto, dict[str, Image]]:
    """These layers side by side, with tiny inputs: the library runs whatever it is given."""
    proto, blanks = graph.copy_proto(), {}
    kernels = {tensor.name: tensor.dims for tensor in proto.graph.initializer}
    nodes = [node for node in proto.graph.node if node.name in layers]
    for node in nodes:
        channels = kernels[node.input[1]][1] * attribute_of(node, "group", 1)
        blanks[node.input[0]] = np.zeros((1, channels, 8, 8), np.float32)
        node.output[0] += ".apart"
    for values, names in (
        (proto.graph.input, list(blanks)),
        (proto.graph.output, [node.output[0] for node in nodes]),
    ):
        del values[:]
        values.extend(
            onnx.helper.make_tensor_value_info(name, _FLOAT, 4 * [None]) for name in names
        )
    set_nodes(proto, nodes)
    return proto, blanks


def only(layers: Collection[str], exact: Graph, quantised: onnx.ModelProto) -> Graph:
    """`exact`, with these layers reading what they read in `quantised`.

    Every other reader of a quantised tensor, such as a residual sum, keeps the exact one.
    """
    by_name = {node.name: node for node in quantised.graph.node}
    waiting = {
        node.output[0]: node for node in quantised.graph.node if node.op_type.endswith("izeLinear")
    }
    nodes: list[onnx.NodeProto] = []

    def add_with_sources(node: onnx.NodeProto, scope: str) -> None:
        for name in node.input:
            if source := waiting.pop(name, None):
                source = onnx.NodeProto.FromString(source.SerializeToString())
                source.name = f"{scope}/{source.op_type}_{name}"
                add_with_sources(source, scope)
        nodes.append(node)

    proto = exact.copy_proto()
    for node in proto.graph.node:
        if node.name in layers:
            node.input[:] = by_name[node.name].input
        add_with_sources(node, scope_of(node))
    known = {tensor.name for tensor in proto.graph.initializer}
    proto.graph.initializer.extend(t for t in quantised.graph.initializer if t.name not in known)
    set_nodes(proto, nodes)
    proto.opset_import[0].version, proto.ir_version = QDQ_OPSET, 9
    return exact.changed(proto, precision="int8")


def largest_inputs(graph: Graph, batches: Iterable[Image]) -> dict[str, float]:
    """For each convolution, the largest magnitude that it reads."""
    proto = graph.copy_proto()
    new = Splice(proto, "peak")
    inputs = {node.name: node.input[0] for node in proto.graph.node if node.op_type == "Conv"}
    # ONNX Runtime's own calibrator takes ten times as long as the network.
    peaks = {name: new.GlobalMaxPool(new.Abs(name)) for name in dict.fromkeys(inputs.values())}
    proto.graph.node.extend(new.nodes)
    evaluator = Evaluator(graph.changed(proto), list(peaks.values()))
    found = list(map(evaluator.inner, batches))
    return {
        layer: max(float(each[peaks[name]].max()) for each in found)
        for layer, name in inputs.items()
    }


class _OneBatch(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: dict[str, Image]) -> None:
        self._feeds = iter([feeds])

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)


@contextlib.contextmanager
def _on_disk(proto: onnx.ModelProto) -> Iterator[Path]:
    quantization.quant_utils.add_pre_process_metadata(proto)  # onnxsim did that work
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(proto, path := Path(folder, "exact.onnx"))
        yield path
