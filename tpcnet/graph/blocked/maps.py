"""Which values of a graph are N×C×H×W feature maps, and which of those have one shape."""

from collections import defaultdict

import onnx
from onnx import TensorProto, helper

BLOCK = 16
NARROWEST = 8  # below it lie the network's ends, where a block would be mostly padding
BINARY = ("Add", "Sub", "Mul")
RECTIFIERS = ("LeakyRelu", "PRelu")

_KEEP_CHANNELS = (*BINARY, *RECTIFIERS, "Div", "Resize", "Tanh", "Sigmoid", "Sqrt", "Reciprocal")


def channels_of(proto: onnx.ModelProto) -> dict[str, int]:
    """Of the maps that convolutions make, and of those that plainly follow from them."""
    outputs = {tensor.name: tensor.dims[:1] for tensor in proto.graph.initializer}
    channels: dict[str, int] = {}
    for node in proto.graph.node:
        known, count = [channels.get(name, 0) for name in node.input], 0
        if node.op_type == "Conv":
            count = outputs[node.input[1]][0]
        elif node.op_type == "Split":
            count = known[0] // len(node.output)
        elif node.op_type == "DepthToSpace":
            count = known[0] // helper.get_node_attr_value(node, "blocksize") ** 2
        elif node.op_type == "Concat" and all(known):
            count = sum(known)
        elif node.op_type in _KEEP_CHANNELS:
            count = max(known)
        channels.update(dict.fromkeys(node.output, count) if count else {})
    return channels


def declare_equal_shapes(proto: onnx.ModelProto) -> None:
    """Shape inference loses free sizes at the first convolution. No map is broadcast over space."""
    channels, partners = channels_of(proto), defaultdict[str, list[str]](list)
    for node in proto.graph.node:
        counts = {channels.get(name, 0) for name in node.input}
        if node.op_type in BINARY and len(counts) == 1 and min(counts) >= NARROWEST:
            for name in node.input:
                partners[name].append(node.output[0])
                partners[node.output[0]].append(name)
    group_of: dict[str, int] = {}
    for group, first in enumerate(partners):
        waiting = [first]
        while waiting:
            if (name := waiting.pop()) not in group_of:
                group_of[name] = group
                waiting += partners[name]
    for name, group in group_of.items():
        shape: list[str | int] = ["batch", channels[name], f"rows{group}", f"columns{group}"]
        proto.graph.value_info.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
