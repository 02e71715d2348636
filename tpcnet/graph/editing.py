"""Small tools for changing an ONNX graph."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


def element_types(proto: onnx.ModelProto) -> dict[str, int]:
    graph = onnx.shape_inference.infer_shapes(proto).graph
    values = (*graph.input, *graph.value_info, *graph.output)
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    return types | {tensor.name: tensor.data_type for tensor in graph.initializer}


def attribute_of(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    found = (helper.get_attribute_value(each) for each in node.attribute if each.name == name)
    return next(found, default)


def set_nodes(proto: onnx.ModelProto, nodes: Iterable[onnx.NodeProto]) -> None:
    """`nodes` come in order. Those that no output needs are dropped, with their constants."""
    graph, kept = proto.graph, []
    needed = {value.name for value in graph.output}
    for node in reversed(list(nodes)):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    ordered = onnx.GraphProto(node=kept[::-1])
    del graph.node[:]
    graph.node.extend(ordered.node)
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in needed:
            del graph.initializer[index]


def rename_values(nodes: Iterable[onnx.NodeProto], new_names: dict[str, str]) -> None:
    for node in nodes:
        for names in (node.input, node.output):
            names[:] = [new_names.get(name, name) for name in names]


def spell_as_leaky_relu(proto: onnx.ModelProto) -> None:
    """Each PRelu of the network has one slope, which can be an attribute."""
    constants = {tensor.name: tensor for tensor in proto.graph.initializer}
    for node in proto.graph.node:
        if node.op_type == "PRelu":
            slope = numpy_helper.to_array(constants[node.input.pop()]).item()
            node.attribute.append(helper.make_attribute("alpha", slope))
            node.op_type = "LeakyRelu"


class Splice:
    """Collects a graph's nodes, old and new. `splice.Add(a, 1)` adds one and names its result."""

    def __init__(self, proto: onnx.ModelProto, label: str) -> None:
        self.proto, self.nodes = proto, list[onnx.NodeProto]()
        self.scope = ""  # the module that new nodes belong to
        self._label = label

    def __getattr__(self, operator: str) -> Any:
        def add(*operands: Any, result: str | None = None, **attributes: Any) -> str:
            name = f"{self._label}.{len(self.nodes)}"
            inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
            full_name = f"{self.scope}/{operator}_{name}"
            node = helper.make_node(operator, inputs, [result or name], full_name, **attributes)
            self.nodes.append(node)
            return result or name

        return add

    def finish(self) -> None:
        set_nodes(self.proto, self.nodes)

    def producer(self, value: str) -> onnx.NodeProto:
        return next(node for node in reversed(self.nodes) if value in node.output)

    def array(self, name: str) -> Any:
        found = (tensor for tensor in self.proto.graph.initializer if tensor.name == name)
        return numpy_helper.to_array(next(found))

    def constant(self, value: Any, float_type: type[np.floating] = np.float32) -> str:
        array = np.asarray(value)
        array = array.astype(float_type if array.dtype.kind == "f" else np.int64)
        name = f"{self._label}.constant.{len(self.proto.graph.initializer)}"
        self.proto.graph.initializer.append(numpy_helper.from_array(array, name))
        return name
