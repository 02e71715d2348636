"""The memory traffic and the arithmetic of a graph that is run one operator at a time."""

import math
from dataclasses import dataclass

import onnx
from onnx import helper

from tpcnet.graph import INPUT, Graph, scope_of

_MOVES_NOTHING = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten")


@dataclass(frozen=True)
class Traffic:
    passes: int  # operators that read or write a feature map
    bytes_per_pixel: float  # that they read and write
    by_convolutions: float  # the part of that
    flops: int  # of convolutions and matrix products; two for each multiply-accumulate


def traffic_of(graph: Graph, scopes: tuple[str, ...] = ("",)) -> Traffic:
    """Of a graph of fixed size, and there of the modules whose names start with one of `scopes`."""
    assert graph.info.size
    pixels = math.prod(graph.info.size)
    inferred = onnx.shape_inference.infer_shapes(graph.proto, data_prop=True).graph
    on_pixels = {INPUT, *(name for node in graph.pixel_nodes() for name in node.output)}
    shapes = {tensor.name: list(tensor.dims) for tensor in inferred.initializer}
    sizes = {}
    for value in (*inferred.input, *inferred.value_info, *inferred.output):
        tensor = value.type.tensor_type
        shapes[value.name] = shape = [side.dim_value for side in tensor.shape.dim]
        if value.name in on_pixels and (count := math.prod(shape)) >= pixels // 64:
            sizes[value.name] = count * helper.tensor_dtype_to_np_dtype(tensor.elem_type).itemsize

    def flops(node: onnx.NodeProto) -> int:
        if node.op_type not in ("Conv", "MatMul"):
            return 0
        left, right = (shapes[name] for name in node.input[:2])
        terms = math.prod(right[1:]) if node.op_type == "Conv" else left[-1]
        return 2 * terms * math.prod(shapes[node.output[0]])

    nodes = [node for node in graph.pixel_nodes() if scope_of(node).startswith(scopes)]
    moved = [
        (node.op_type, sum(sizes.get(name, 0) for name in {*node.input, *node.output}) / pixels)
        for node in nodes
        if node.op_type not in _MOVES_NOTHING
    ]
    return Traffic(
        sum(count > 0 for _, count in moved),
        sum(count for _, count in moved),
        sum(count for operator, count in moved if operator == "Conv"),
        sum(map(flops, nodes)),
    )
