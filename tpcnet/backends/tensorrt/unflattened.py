"""Respelling a graph for TensorRT, so that every feature map keeps its four axes.

TensorRT-RTX bounds each tensor from the bounds of the input. A side that a Reshape finds by
division gets the largest dividend over the smallest divisor, so a wide range of sizes seems to
need tens of gigabytes. With no such Reshape, a range needs what its largest size needs.
"""

from collections import defaultdict

import onnx
from onnx import TensorProto

from tpcnet.graph import Graph, scope_of
from tpcnet.graph.editing import Splice
from tpcnet.graph.lifting import lift
from tpcnet.graph.lifting.nodes import Attend, AttentionWeights, HalvedTaps, Node

_LAST_TWO_SWAPPED = [0, 1, 3, 2]
_SMALLEST_SQUARE = 1e-30  # only so that a row of zeros is not divided by zero

Part = dict[str, list[onnx.NodeProto]]  # the ONNX nodes of one lifted node, by operator, in order


def unflattened(graph: Graph, grams_in_half: bool = False) -> Graph:
    """For a simplified graph. With `grams_in_half`, the Gram matrices take no FP32 product.

    Every value keeps its name, so the graph can still be rewritten for tiles and video.
    """
    network, proto = lift(graph), graph.copy_proto()
    new, on_pixels = Splice(proto, "unflattened"), {node.output[0] for node in graph.pixel_nodes()}
    by_result = {node.output[0]: node for node in proto.graph.node}

    def part_of(lifted: Node) -> Part:
        part: Part = defaultdict(list)
        for node in lifted.onnx_nodes:
            part[node.op_type].append(by_result[node.output[0]])
        return part

    grams = {weights.gram: part_of(weights) for weights in network.all_of(AttentionWeights)}
    halvings: dict[str, Part] = {}
    if not graph.info.size:
        for part in map(part_of, network.all_of(HalvedTaps)):
            halvings |= {node.output[0]: part for nodes in part.values() for node in nodes}
        for part in map(part_of, network.all_of(Attend)):
            # At the smallest scale the values are flattened, and the weights lose an axis to match.
            for node in part["Reshape"] + part["Gather"] if part["Gather"] else []:
                _pass_on(node, node.input[0])
    for node in proto.graph.node:
        new.scope, result = scope_of(node), node.output[0]
        if result in grams:  # as the sum of the Gram matrices of its rows
            rows = _row_grams(new, grams[result]["Transpose"][0].output[0], grams_in_half)
            _pass_on(node, new.ReduceSum(rows, [1], keepdims=0))
        elif result in halvings:
            _in_halving(new, node, halvings[result], on_pixels)
        new.nodes.append(node)
    new.finish()
    return graph.changed(proto)


def _row_grams(new: Splice, pixels: str, in_half: bool) -> str:
    """N×H×W×C to N×H×C×C, both in FP32.

    For FP16, each channel of each row is first scaled to unit length. The product then gives
    cosines, which neither overflow nor vanish, whatever the size and the weights.
    """

    def swapped(value: str) -> str:
        return new.Transpose(value, perm=_LAST_TWO_SWAPPED)

    if not in_half:
        return new.MatMul(swapped(pixels), pixels)
    lengths = new.Sqrt(new.Add(new.ReduceSum(new.Mul(pixels, pixels), [2]), _SMALLEST_SQUARE))
    unit = new.Cast(new.Div(pixels, lengths), to=TensorProto.FLOAT16)
    cosines = new.Cast(new.MatMul(swapped(unit), unit), to=TensorProto.FLOAT)
    return new.Mul(new.Mul(cosines, lengths), swapped(lengths))


def _in_halving(new: Splice, node: onnx.NodeProto, part: Part, on_pixels: set[str]) -> None:
    """`ResampledDown` flattens its map so that the rows, and then the columns, lie along axis 1."""
    if node.op_type == "Reshape":
        _pass_on(node, node.input[0])
    elif node is part["Mul"][0]:
        fractions = int(node.input[0] in on_pixels)
        node.input[fractions] = new.Unsqueeze(node.input[fractions], [2])
    elif node in part["Gather"][2:]:
        next(each for each in node.attribute if each.name == "axis").i = 2


def _pass_on(node: onnx.NodeProto, value: str) -> None:
    node.op_type, node.input[:] = "Identity", [value]
    del node.attribute[:]
