"""FP16 as casts in the graph, so that TensorRT needs no flag and a CPU can check the result."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tpcnet.graph import OUTPUT, Graph
from tpcnet.graph.editing import element_types, set_nodes, spell_as_leaky_relu
from tpcnet.graph.islands import outside_islands

FLOAT, HALF = TensorProto.FLOAT, TensorProto.FLOAT16
_SUFFIX: dict[int, str] = {FLOAT: "fp32", HALF: "fp16"}
_MOVES_DATA = {"Concat", "Split", "Slice"}


def to_half(graph: Graph, islands: bool = True) -> Graph:
    """Without `islands` every operator is FP16: the naive conversion, which `verify` fails."""
    proto = graph.copy_proto()
    spell_as_leaky_relu(proto)  # OpenCV 5 reads an FP16 slope as if it were FP32
    dequantised = {n.output[0] for n in proto.graph.node if n.op_type == "DequantizeLinear"}
    # Sizes and sampling grids do not depend on pixels, and stay exact.
    converted = {node.output[0] for node in graph.pixel_nodes()} | dequantised
    rounded = outside_islands(graph) | dequantised if islands else converted
    _Converter(proto, rounded).convert(converted)
    return graph.changed(proto, precision="int8" if graph.info.precision == "int8" else "fp16")


def for_gpu(graph: Graph, precision: str) -> Graph:
    """Beside INT8 layers the others run in FP16 too: in FP32 they would undo the gain."""
    return graph if precision == "fp32" or graph.has_half else to_half(graph)


def with_real_rounding(proto: onnx.ModelProto) -> onnx.ModelProto:
    """The same graph in FP32, with each FP16 value rounded to FP16 and back.

    A CPU runtime may run FP16 operators in FP32 without rounding, which hides overflow.
    """
    types = element_types(proto)
    rounded = onnx.ModelProto()
    rounded.CopyFrom(proto)
    for tensor in rounded.graph.initializer:
        if tensor.data_type == HALF:
            values = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    nodes = []
    for node in rounded.graph.node:
        nodes.append(node)
        if node.op_type == "Cast" and types.get(node.output[0]) == HALF:
            next(attribute for attribute in node.attribute if attribute.name == "to").i = FLOAT
        for index, name in enumerate(node.output):
            if types.get(name) == HALF:
                node.output[index] = f"{name}.exact"
                nodes += [
                    _cast(node, f"{name}.exact", f"{name}.rounded", HALF),
                    _cast(node, f"{name}.rounded", name, FLOAT),
                ]
    set_nodes(rounded, nodes)
    return rounded


class _Converter:
    def __init__(self, proto: onnx.ModelProto, rounded: set[str]) -> None:
        self.proto, self.rounded = proto, rounded
        self.types = element_types(proto)
        self.constants = {tensor.name: tensor for tensor in proto.graph.initializer}
        self.nodes: list[onnx.NodeProto] = []

    def convert(self, results: set[str]) -> None:
        for node in self.proto.graph.node:
            if node.output[0] in results:
                self._convert_node(node)
            self.nodes.append(node)
        last = next((node for node in self.nodes if OUTPUT in node.output), None)
        if last and self.types[OUTPUT] == HALF:
            last.output[0] = f"{OUTPUT}.fp16"
            self.nodes.append(_cast(last, last.output[0], OUTPUT, FLOAT))
        set_nodes(self.proto, self.nodes)

    def _convert_node(self, node: onnx.NodeProto) -> None:
        operands = node.input[:1] if node.op_type == "Resize" else node.input  # scales are FP32
        floats = [index for index, name in enumerate(operands) if self.types.get(name) in _SUFFIX]
        if node.op_type in _MOVES_DATA:
            wanted = HALF if any(self.types[operands[index]] == HALF for index in floats) else FLOAT
        else:
            wanted = HALF if node.op_type != "Cast" and node.output[0] in self.rounded else FLOAT
        for index in floats:
            node.input[index] = self._as_type(node.input[index], wanted, node)
        for name in node.output:
            if self.types.get(name) == FLOAT:
                self.types[name] = wanted

    def _as_type(self, name: str, wanted: int, reader: onnx.NodeProto) -> str:
        if self.types[name] == wanted:
            return name
        converted = f"{name}.{_SUFFIX[wanted]}"
        if converted not in self.types:
            self.types[converted] = wanted
            if name in self.constants:
                with np.errstate(over="ignore"):  # the parity check reports what overflows
                    values = numpy_helper.to_array(self.constants[name]).astype(np.float16)
                self.proto.graph.initializer.append(numpy_helper.from_array(values, converted))
            else:
                self.nodes.append(_cast(reader, name, converted, wanted))
        return converted


def _cast(beside: onnx.NodeProto, source: str, result: str, to: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [result], f"{beside.name}.{result}", to=to)
