"""The pass itself: one walk over the graph's operators, in order.

An operator on sizes and constants is computed. One on feature maps becomes a node. Any other is
inside a larger part, such as attention: only its shape is noted, and the part is matched backwards
when its last operator comes. What no part claims can never reach the result.
"""

import onnx
from onnx import TensorProto, numpy_helper

from tpcnet.graph import Graph
from tpcnet.graph.interface import input_shape
from tpcnet.graph.lifting import attention, maps
from tpcnet.graph.lifting import nodes as n
from tpcnet.graph.lifting.ends import is_network_input, network_output, read_interface
from tpcnet.graph.lifting.halving import halved_taps
from tpcnet.graph.lifting.network import Network, upstream
from tpcnet.graph.lifting.norms import as_norm
from tpcnet.graph.lifting.signatures import FLOATS, OPSETS, read_operator
from tpcnet.graph.lifting.sizes import evaluate, result_shape
from tpcnet.graph.lifting.values import ABSENT, TO_PLANAR, Operator, Value, refusal

# What NumPy and Python raise for an attribute or a constant of the wrong type, rank or length.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_NUMBER_TYPES: dict[int, n.NumberType] = {TensorProto.FLOAT16: "fp16", TensorProto.BOOL: "bool"}


class Walk:
    def __init__(self, graph: Graph) -> None:
        self._graph = proto = graph.proto.graph
        opsets = [each for each in graph.proto.opset_import if each.domain in ("", "ai.onnx")]
        if not opsets or any(each.version not in OPSETS for each in opsets):
            raise refusal("its opset", f"is not from {OPSETS[0]} to {OPSETS[-1]}")
        self._tensors = {tensor.name: _stored(tensor) for tensor in proto.initializer}
        if len(self._tensors) < len(proto.initializer):
            raise refusal("it", "has two constants of one name")
        inputs = [each for each in proto.input if each.name not in self._tensors]
        if len(inputs) != 1 or len(proto.output) != 1:
            raise refusal("it", "does not take one image and give one")

        self._ends, self._size = ends, size = read_interface(graph, inputs[0])
        self._image = Value(input_shape(ends.interleaved, size.batch, (size.height, size.width)))
        self._tensors[inputs[0].name] = self._image, ends.element_type
        self._nodes: dict[n.Node, None] = {}  # as an ordered set
        self._weights: attention.Lifted = {}
        if not ends.interleaved:
            self._image.node = n.Input((), 3, 0)
            self._nodes[self._image.node] = None

    def network(self) -> Network:
        for position, proto in enumerate(self._graph.node):
            try:
                operator = read_operator(proto, position, self._tensors)
                for name, value in zip(proto.output, self._results(operator), strict=True):
                    operator.require(name and name not in self._tensors, "reuses a tensor's name")
                    self._tensors[name] = value, operator.element_type
            except _MALFORMED as error:
                broken = Operator(proto, position, proto.op_type, [], {}, TensorProto.UNDEFINED)
                raise broken.refusal(f"or what leads to it is malformed ({error})") from error
        result, element_type = self._tensors.get(self._graph.output[0].name, (ABSENT, 0))
        if element_type != self._ends.element_type:
            raise refusal("its result", "is missing, or has another type than its input")
        needed = upstream([network_output(result, self._ends, self._size)])
        return Network(tuple(node for node in self._nodes if node in needed), self._ends)

    def _results(self, operator: Operator) -> list[Value]:
        kind, inputs = operator.kind, operator.inputs
        if kind == "Identity" or (kind == "Cast" and self._is_between_floats(operator)):
            return inputs[:1]
        from_pixels = [each for each in inputs if each.array is None and each is not ABSENT]
        if kind == "Shape" or not from_pixels:
            return [evaluate(operator, self._size)]
        if kind == "Split":
            return [self._map(operator, node) for node in maps.split(operator)]
        if kind == "Conv":
            return [self._map(operator, maps.convolution(operator))]
        if kind == "DequantizeLinear":
            node, before = maps.quantised(operator)
            value = Value(before.shape, operator, padding=before.padding, in_cells=before.in_cells)
            return [self._lifted(value, node)]
        if kind in maps.ELEMENTWISE and any(each.is_map for each in from_pixels):
            return [self._map(operator, maps.elementwise(operator))]
        if kind in maps.LIFTERS and inputs[0].is_map and (lifted := maps.LIFTERS[kind](operator)):
            return [self._map(operator, lifted)]
        return [self._inside_part(Value(result_shape(operator), operator), operator)]

    def _is_between_floats(self, cast: Operator) -> bool:
        """Such a cast only rounds. Each node notes the type that it is computed in."""
        return cast.element_type in FLOATS and self._tensors[cast.proto.input[0]][1] in FLOATS

    def _inside_part(self, value: Value, operator: Operator) -> Value:
        """Lifts the part that ends with this operator, if one does."""
        kind, source = operator.kind, operator.inputs[0]
        if not self._nodes:
            if is_network_input(value, self._image, self._ends, self._size):
                self._lifted(value, n.Input((), 3, 0))
        elif kind == "Pad":
            operator.constant(1)
            value.node, value.padding = source.map(), maps.padding_of(operator)
        elif kind == "Softmax":
            self._weights[value] = attention.weights(operator)
            self._add(self._weights[value], operator)
        elif kind == "Transpose" and operator.attributes["perm"] == TO_PLANAR:
            value.in_cells = source.before_reshaping().is_from("Add")
            if value.in_cells:
                return self._lifted(value, halved_taps(source))
            return self._lifted(value, attention.attended(source, self._weights))
        elif kind == "Reshape" and len(value.shape) == 4:
            inner = value.before_reshaping()
            if inner.node is None and inner.operator and inner.is_from("Add"):
                inner = inner.operator.beside_known()[0]
            if inner.operator and inner.is_from("MatMul"):
                left = inner.operator.inputs[0]
                if left in self._weights:
                    return self._lifted(value, attention.plainly_attended(value, self._weights))
                if left.array is not None:
                    return self._lifted(value, maps.matrix_product(value))
        return value

    def _map(self, operator: Operator, node: n.Node) -> Value:
        return self._lifted(Value(self._size.map_shape(node.channels, node.level), operator), node)

    def _lifted(self, value: Value, node: n.Node) -> Value:
        assert value.operator
        value.node = self._add(node, value.operator)
        return value

    def _add(self, node: n.Node, last: Operator) -> n.Node:
        node.onnx_nodes = self._covered_by(last)
        node.number_type = _NUMBER_TYPES.get(last.element_type, "fp32")
        if isinstance(node, n.Quantised) or (
            last.kind == "Conv" and last.inputs[1].is_from("DequantizeLinear")
        ):
            node.number_type = "int8"
        if isinstance(node, n.Elementwise):
            node = as_norm(node) or node
        for each in node.inputs:
            if each not in self._nodes:  # made on the way, as a constant is
                each.number_type = node.number_type
                self._nodes[each] = None
        self._nodes[node] = None
        return node

    def _covered_by(self, last: Operator) -> tuple[onnx.NodeProto, ...]:
        """`last`, and the operators on pixels between it and the nodes that are lifted already."""
        found, waiting = {last.position: last.proto}, list(last.inputs)
        while waiting:
            value = waiting.pop()
            is_lifted = (value.node and not value.is_from("Pad")) or value in self._weights
            is_input = isinstance(value.node, n.Input) and not any(value.padding)
            operator = value.operator
            if value.array is not None or is_lifted or is_input or not operator:
                continue
            if operator.position not in found:
                found[operator.position] = operator.proto
                waiting += operator.inputs
        return tuple(found[position] for position in sorted(found))


def _stored(tensor: onnx.TensorProto) -> tuple[Value, int]:
    if tensor.data_location != tensor.DEFAULT:
        raise refusal(f"the constant {tensor.name!r}", "is kept in another file")
    try:
        array = numpy_helper.to_array(tensor)
    except _MALFORMED as error:
        raise refusal(f"the constant {tensor.name!r}", f"is damaged ({error})") from error
    return Value(array.shape, array=array), tensor.data_type
