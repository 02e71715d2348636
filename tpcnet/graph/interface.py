"""Changing what a graph takes and gives: bytes in place of floats, or one fixed size."""

from collections.abc import Sequence

import onnx
from onnx import TensorProto

from tpcnet.core.config import SIDE_MULTIPLE, padded_side
from tpcnet.errors import require
from tpcnet.graph import INPUT, OUTPUT, Graph, set_interface
from tpcnet.graph.editing import Splice, rename_values, set_nodes

_ENDS = "ends"
_NETWORK_ENDS = {INPUT: "network_input", OUTPUT: "network_output"}


def with_uint8_ends(graph: Graph) -> Graph:
    """N×H×W×3 bytes of any size in, the same out: range, layout, padding and crop are inside."""
    return graph.changed(_with_ends(graph, TensorProto.UINT8), uint8=True)


def with_float_ends(graph: Graph) -> Graph:
    """Likewise for floats in [0, 1]. It serves arrays on a GPU, and is never saved."""
    return graph.changed(_with_ends(graph, TensorProto.FLOAT))


def without_ends(graph: Graph) -> Graph:
    """Undoes `with_uint8_ends`, on a graph of any size."""
    proto = graph.copy_proto()
    inner = [node for node in proto.graph.node if not {INPUT, OUTPUT} & {*node.input, *node.output}]
    inner = [node for node in inner if _NETWORK_ENDS[INPUT] not in node.output]
    rename_values(inner, {new: old for old, new in _NETWORK_ENDS.items()})
    set_interface(proto, TensorProto.FLOAT, ["batch", 3, "height", "width"])
    set_nodes(proto, inner)
    return graph.changed(proto, uint8=False)


def _with_ends(graph: Graph, element_type: int) -> onnx.ModelProto:
    """TensorRT allows uint8 only at a graph's very ends, and its cast to uint8 truncates."""
    proto, of_bytes = graph.copy_proto(), element_type == TensorProto.UINT8
    rename_values(proto.graph.node, _NETWORK_ENDS)
    new, white = Splice(proto, _ENDS), 255.0 if of_bytes else 1.0
    planar = new.Transpose(new.Cast(INPUT, to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    size = new.Shape(planar, start=2)
    padded = new.Mul(new.Div(new.Add(size, SIDE_MULTIPLE - 1), SIDE_MULTIPLE), SIDE_MULTIPLE)
    pads = new.Concat([0] * 6, new.Sub(padded, size), axis=0)
    new.Pad(new.Div(planar, white), pads, result=_NETWORK_ENDS[INPUT])
    new.nodes += proto.graph.node
    cropped = new.Slice(_NETWORK_ENDS[OUTPUT], [0, 0], size, [2, 3])
    levels = new.Clip(new.Mul(cropped, white), 0.0, white)
    interleaved = new.Transpose(new.Round(levels) if of_bytes else levels, perm=[0, 2, 3, 1])
    new.Cast(interleaved, to=element_type, result=OUTPUT)
    set_interface(proto, element_type, ["batch", "height", "width", 3])
    new.finish()
    return proto


def input_shape(uint8: bool, batch: int, size: tuple[int, int]) -> tuple[int, int, int, int]:
    """What a graph is fed for images of `size`."""
    height, width = size
    return (
        (batch, height, width, 3) if uint8 else (batch, 3, padded_side(height), padded_side(width))
    )


def size_in(interleaved: bool, shape: Sequence[int]) -> tuple[int, int]:
    """The height and width in a shape that a graph is fed."""
    return (shape[1], shape[2]) if interleaved else (shape[2], shape[3])


def with_fixed_size(graph: Graph, size: tuple[int, int]) -> Graph:
    """One image of `size`, with all arithmetic on shapes folded away."""
    onnxsim = require("onnxsim", "export", "fixing a graph's size")
    proto = graph.copy_proto()
    element_type = proto.graph.input[0].type.tensor_type.elem_type
    set_interface(proto, element_type, list(input_shape(graph.info.uint8, 1, size)))
    proto, _ = onnxsim.simplify(proto)
    del proto.graph.value_info[:]
    return graph.changed(proto, size=size)
