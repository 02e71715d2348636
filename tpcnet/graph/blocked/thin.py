"""Convolutions with a few outputs, which would otherwise compute a whole block of channels.

At stride s, a kernel that is s − 1 wider gives the outputs of s×s pixels as channels. A 1×1
convolution between thin maps is a matrix product.
"""

from itertools import product

import numpy as np
import onnx

from tpcnet.graph import scope_of
from tpcnet.graph.blocked.maps import BLOCK, NARROWEST
from tpcnet.graph.editing import Splice, attribute_of
from tpcnet.graph.lifting.nodes import Weights

_MOST_OUTPUTS = 4


def fill_thin_convolutions(proto: onnx.ModelProto) -> None:
    new, by_cell = Splice(proto, "thin"), dict[str, tuple[str, int]]()
    for node in proto.graph.node:
        new.scope, result = scope_of(node), node.output[0]
        is_convolution = node.op_type == "Conv"
        kernel = new.array(node.input[1]) if is_convolution else np.empty((BLOCK, 0, 0, 0), "f4")
        thin = len(kernel) <= _MOST_OUTPUTS and not any(attribute_of(node, "pads", ()))
        thin &= attribute_of(node, "strides", [1])[0] == 1
        if thin and kernel.shape[2:] == (1, 1) and kernel.shape[1] < NARROWEST:
            _multiply(new, node, kernel)
        elif thin and kernel.shape[2:] == (3, 3) and len(node.input) == 2:
            side = 4 if len(kernel) == 1 else 2
            cells = new.Conv(node.input[0], _for_cells(kernel, side), strides=[side, side])
            by_cell[result] = cells, side
        elif node.op_type == "Add" and by_cell.keys() >= set(node.input):
            (first, side), (second, _) = (by_cell[name] for name in node.input)
            by_cell[result] = new.Add(first, second), side
        else:
            new.nodes.append(node)
        if result in by_cell:
            new.DepthToSpace(by_cell[result][0], blocksize=by_cell[result][1], result=result)
    new.finish()


def _for_cells(kernel: Weights, side: int) -> Weights:
    margins = product(*2 * [[(before, side - 1 - before) for before in range(side)]])
    return np.concatenate([np.pad(kernel, [(0, 0), (0, 0), *margin]) for margin in margins])


def _multiply(new: Splice, node: onnx.NodeProto, kernel: Weights) -> None:
    source, _, *bias = node.input
    rows = new.MatMul(kernel[:, :, 0, 0], new.Reshape(source, [0, 0, -1]))
    rows = new.Add(rows, new.array(bias[0])[:, None]) if bias else rows
    shape = new.Concat([0, len(kernel)], new.Shape(source, start=2), axis=0)
    new.Reshape(rows, shape, result=node.output[0])
