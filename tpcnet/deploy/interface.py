"""Changing what a graph takes and gives: bytes in place of floats, or one fixed size."""

import onnx
from onnx import TensorProto

from tpcnet.config import SIDE_MULTIPLE, padded_side
from tpcnet.deploy.graph import INPUT, OUTPUT, Graph, set_interface
from tpcnet.errors import require

# TensorRT allows uint8 only at a graph's very ends, and its cast to uint8 truncates.
_BEFORE = f"""
before (uint8[N, H, W, 3] {INPUT}) => (float[N, 3, PH, PW] network_input)
<float white = {{255}}, int64[2] multiple = {{{SIDE_MULTIPLE}, {SIDE_MULTIPLE}}},
 int64[2] almost = {{{SIDE_MULTIPLE - 1}, {SIDE_MULTIPLE - 1}}},
 int64[6] unpadded = {{0, 0, 0, 0, 0, 0}},
 int64[2] origin = {{0, 0}}, int64[2] sides = {{2, 3}}, float black = {{0}}>
{{
    levels = Cast <to = 1> ({INPUT})
    planar = Transpose <perm = [0, 3, 1, 2]> (levels)
    unit = Div (planar, white)
    size = Shape <start = 2> (unit)
    grown = Add (size, almost)
    cells = Div (grown, multiple)
    padded_size = Mul (cells, multiple)
    margin = Sub (padded_size, size)
    pads = Concat <axis = 0> (unpadded, margin)
    network_input = Pad (unit, pads)
}}"""
_AFTER = f"""
after (float[N, 3, PH, PW] network_output) => (uint8[N, H, W, 3] {OUTPUT})
{{
    cropped = Slice (network_output, origin, size, sides)
    scaled = Mul (cropped, white)
    clipped = Clip (scaled, black, white)
    whole = Round (clipped)
    interleaved = Transpose <perm = [0, 2, 3, 1]> (whole)
    {OUTPUT} = Cast <to = 2> (interleaved)
}}"""


def with_uint8_ends(graph: Graph) -> Graph:
    """N×H×W×3 bytes of any size in, the same out: range, layout, padding and crop are inside."""
    proto = graph.copy_proto()
    renamed = {INPUT: "network_input", OUTPUT: "network_output"}
    for node in proto.graph.node:
        for names in (node.input, node.output):
            names[:] = [renamed.get(name, name) for name in names]
    before, after = onnx.parser.parse_graph(_BEFORE), onnx.parser.parse_graph(_AFTER)
    public = {INPUT, OUTPUT, *renamed.values()}
    for node in (*before.node, *after.node):
        for names in (node.input, node.output):
            names[:] = [name if name in public else f"ends.{name}" for name in names]
        node.name = f"/{node.op_type}_{node.output[0]}"
    for tensor in before.initializer:
        tensor.name = f"ends.{tensor.name}"
    ordered = onnx.GraphProto(node=[*before.node, *proto.graph.node, *after.node])
    del proto.graph.node[:]
    proto.graph.node.extend(ordered.node)
    proto.graph.initializer.extend(before.initializer)
    set_interface(proto, TensorProto.UINT8, ["batch", "height", "width", 3])
    return graph.changed(proto, uint8=True)


def input_shape(uint8: bool, batch: int, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """What a graph is fed for images of `size`."""
    height, width = size
    return (
        (batch, height, width, 3) if uint8 else (batch, 3, padded_side(height), padded_side(width))
    )


def with_fixed_size(graph: Graph, size: tuple[int, int]) -> Graph:
    """One image of `size`, with all arithmetic on shapes folded away."""
    onnxsim = require("onnxsim", "export", "fixing a graph's size")
    proto = graph.copy_proto()
    element_type = proto.graph.input[0].type.tensor_type.elem_type
    set_interface(proto, element_type, list(input_shape(graph.info.uint8, 1, size)))
    proto, _ = onnxsim.simplify(proto)
    del proto.graph.value_info[:]
    return graph.changed(proto, size=size)
