"""Small graphs for the compiler's tests, made without the minute that a trace takes."""

import numpy as np
from onnx import numpy_helper

from tpcnet.graph.editing import set_nodes

KEPT_BLOCKS = ("rfe.block", "encoder.2.dcgt", "middle.dcgt")


def abridged(graph):
    """The shipped graph with a third of its nodes, and still every way in which a part is spelled.

    Most blocks hand their input on, and the colour features go straight to the head. The weights
    between the scales are random, and the result is not clipped, so that every node shows in it.
    """
    proto = graph.copy_proto()
    nodes = {node.name: node for node in proto.graph.node}
    shortcuts = {}
    for name, node in nodes.items():
        block = name.removesuffix("/Add_2")
        if block.endswith(".dcgt") and block not in KEPT_BLOCKS:
            shortcuts[node.output[0]] = nodes[f"{block}/Add_1"].input[0]
    nodes["head.chroma/Pad_1"].input[0] = nodes["embed_colour/Conv_1"].output[0]
    for node in proto.graph.node:
        node.input[:] = [shortcuts.get(name, name) for name in node.input]
    nodes["/Clip_1"].op_type = "Identity"
    del nodes["/Clip_1"].input[1:]
    set_nodes(proto, proto.graph.node)

    random, stored = np.random.default_rng(0), {each.name: each for each in proto.graph.initializer}
    for node in proto.graph.node:
        if node.op_type == "LeakyRelu":
            node.attribute[0].f = 0.5
        elif node.op_type == "Conv" and node.name.startswith(("down_", "up_", "head")):
            kernel = stored[node.input[1]]
            values = random.normal(0, np.prod(kernel.dims[1:]) ** -0.5, tuple(kernel.dims))
            kernel.CopyFrom(numpy_helper.from_array(values.astype(np.float32), kernel.name))
    return graph.changed(proto)


def noise(height, width, count=1):
    """N×3×H×W, with no two pixels alike, so that a misplaced one shows."""
    return np.random.default_rng(0).uniform(0.05, 0.4, (count, 3, height, width)).astype(np.float32)


def colour_cube():
    """1×3×8×64: black, white, greys, primaries and every tie between two channels."""
    levels = np.float32([0, 0.002, 0.03, 0.2, 0.4, 0.6, 0.9, 1])
    return np.stack(np.meshgrid(levels, levels, levels)).reshape(1, 3, 8, 64)
