"""Resizing a tile on the whole image's sampling grid.

With aligned corners, output i of n reads its input at 2i + t when halving, and at i/2 − t/2 when
doubling, where t = i/(n−1). In a tile, only t depends on the whole image. It is a ramp, so each
scale and axis needs a start and a step; as both are at most 1, they survive 16 bits.
"""

import numpy as np
from onnx import TensorProto, helper

from tpcnet.core.pixels import Array
from tpcnet.graph import Graph
from tpcnet.graph.editing import Splice, element_types
from tpcnet.graph.lifting import Network
from tpcnet.graph.lifting.nodes import HalvedTaps, Resize
from tpcnet.graph.statistics import given_statistics

_GRID, _SCALES = "grid", 4


def grid_of(corner: tuple[int, int], whole: tuple[int, int]) -> Array:
    """The `grid` input for the tile at `corner`. Both are multiples of 8."""
    shrink = 2 ** np.arange(_SCALES)[:, None]
    steps = 1 / np.maximum(np.array(whole) / shrink - 1, 1)
    return np.stack([np.array(corner) / shrink * steps, steps], -1).astype(np.float32).ravel()


def for_tiles(graph: Graph, network: Network) -> Graph:
    """Takes the whole image's statistics, and then `grid`, after the tile."""
    # For a GPU, a convolution of halved taps is respelled to end in a Resize.
    resizes = {
        node.onnx_nodes[-1].output[0]: node
        for node in network.nodes
        if isinstance(node, Resize) or any(isinstance(each, HalvedTaps) for each in node.inputs)
    }
    ramps = {
        ramp.output[0]: (taps.level, axis)
        for taps in network.all_of(HalvedTaps)
        for axis, ramp in enumerate(taps.ramps)
    }
    graph = given_statistics(graph, network)
    proto, types = graph.copy_proto(), element_types(graph.proto)
    new = Splice(proto, "grid")
    for node in proto.graph.node:
        result = node.output[0]
        if result in ramps:  # this node divides positions by the side, to get t
            new.Identity(_ramp(new, node.input[0], *ramps[result]), result=result)
        elif node.op_type == "Resize":
            resize = resizes[result]
            halves = not isinstance(resize, Resize) or resize.halves
            lines = new.Transpose(node.input[0], perm=[0, 2, 3, 1])
            # The columns are the slow axis, so they go while there are fewer rows.
            for axis in (0, 1) if halves else (1, 0):
                lines = _resample(new, lines, resize.level, axis, halves, types[result])
            new.Transpose(lines, perm=[0, 3, 1, 2], result=result)
        else:
            new.nodes.append(node)
    proto.graph.input.append(helper.make_tensor_value_info(_GRID, TensorProto.FLOAT, [4 * _SCALES]))
    new.finish()
    return graph.changed(proto)


def _ramp(new: Splice, positions: str, scale: int, axis: int) -> str:
    start, step = (new.Gather(_GRID, 4 * scale + 2 * axis + index) for index in (0, 1))
    return new.Add(new.Mul(positions, step), start)


def _resample(new: Splice, lines: str, scale: int, axis: int, halves: bool, kind: int) -> str:
    length = new.Gather(new.Shape(lines), axis + 1)
    outputs = new.Range(0, new.Div(length, 2) if halves else new.Mul(length, 2), 1)
    fraction = _ramp(new, new.Cast(outputs, to=TensorProto.FLOAT), scale, axis)
    if halves:
        near = new.Mul(outputs, 2)
        far = new.Add(near, 1)
    else:
        far = new.Div(new.Add(outputs, 1), 2)
        offset = new.Cast(new.Sub(outputs, new.Mul(far, 2)), to=TensorProto.FLOAT)  # 0 or −1
        fraction = new.Add(new.Mul(new.Sub(offset, fraction), 0.5), 1.0)
        near, far = new.Max(new.Sub(far, 1), 0), new.Min(far, new.Sub(length, 1))
    fraction = new.Reshape(new.Cast(fraction, to=kind), [-1, *[1] * (2 - axis)])
    first, second = (new.Gather(lines, taps, axis=axis + 1) for taps in (near, far))
    return new.Add(first, new.Mul(fraction, new.Sub(second, first)))
