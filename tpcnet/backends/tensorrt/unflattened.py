"""Respelling a graph for TensorRT, so that every feature map keeps its four axes.

TensorRT-RTX bounds each tensor from the bounds of the input. A side that a Reshape finds by
division gets the largest dividend over the smallest divisor, so a wide range of sizes seems to
need tens of gigabytes. With no such Reshape, a range needs what its largest size needs.
"""

import re
from collections import defaultdict

import onnx
from onnx import TensorProto

from tpcnet.graph import Graph, scope_of
from tpcnet.graph.editing import Splice

_DOWN, _MIDDLE = re.compile(r"down_\w+\.\d"), re.compile(r"middle\.\w+\.attention")
_LAST_TWO_SWAPPED = [0, 1, 3, 2]
_SMALLEST_SQUARE = 1e-30  # only so that a row of zeros is not divided by zero

Module = dict[str, list[onnx.NodeProto]]  # its nodes that depend on pixels, by operator, in order


def unflattened(graph: Graph, grams_in_half: bool = False) -> Graph:
    """For a simplified graph. With `grams_in_half`, the Gram matrices take no FP32 product."""
    proto = graph.copy_proto()
    new, on_pixels = Splice(proto, "unflattened"), {node.output[0] for node in graph.pixel_nodes()}
    modules = defaultdict[str, Module](lambda: defaultdict(list))
    for node in proto.graph.node:
        if node.output[0] in on_pixels:
            modules[scope_of(node)][node.op_type].append(node)
    for node in proto.graph.node:
        new.scope = scope_of(node)
        module = modules[new.scope]
        if node.output[0] in on_pixels and module["Reshape"]:
            if new.scope.endswith(".attention.weights"):
                _in_gram(new, node, module, grams_in_half)
            elif _DOWN.fullmatch(new.scope) and not graph.info.size:
                _in_down(new, node, module, on_pixels)
            elif _MIDDLE.fullmatch(new.scope) and not graph.info.size:
                _in_middle(node)
        new.nodes.append(node)
    new.finish()
    return graph.changed(proto)


def _in_gram(new: Splice, node: onnx.NodeProto, module: Module, in_half: bool) -> None:
    """A narrow block sums the Gram matrices of its rows already. A wide one now does too."""
    is_narrow = len(module["Reshape"]) == 2
    if node is module["ReduceSum" if is_narrow else "MatMul"][0]:
        rows = _row_grams(new, module["Transpose"][0].output[0], in_half)
        _pass_on(node, new.ReduceSum(rows, [1], keepdims=0))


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


def _in_down(new: Splice, node: onnx.NodeProto, module: Module, on_pixels: set[str]) -> None:
    """`ResampledDown` flattens its map so that the rows, and then the columns, lie along axis 1."""
    if node.op_type == "Reshape":
        _pass_on(node, node.input[0])
    elif node is module["Mul"][0]:
        fractions = int(node.input[0] in on_pixels)
        node.input[fractions] = new.Unsqueeze(node.input[fractions], [2])
    elif node in module["Gather"][2:]:
        next(each for each in node.attribute if each.name == "axis").i = 2


def _in_middle(node: onnx.NodeProto) -> None:
    """The values are flattened, and the weights lose an axis to match. Neither has to."""
    if node.op_type in ("Reshape", "Gather"):
        _pass_on(node, node.input[0])


def _pass_on(node: onnx.NodeProto, value: str) -> None:
    node.op_type, node.input[:] = "Identity", [value]
    del node.attribute[:]
