"""Exact changes to lifted nodes that pay on every target.

Each takes nodes in order, changes some in place, and gives all of them in their new order.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from tpcnet.graph.lifting import nodes as n

_CHANNEL_MULTIPLE = 8  # what is left must still fill vector registers and tensor cores


@dataclass(eq=False, repr=False)
class Moments(n.Node):
    """The mean of a map with one channel, and the root of its variance plus `epsilon`."""

    epsilon: float

    @property
    def footprint(self) -> None:
        return None


def measure_moments_apart(nodes: list[n.Node]) -> list[n.Node]:
    """Gives each instance norm its `Moments` as a second input, so a stage can end between them."""
    result: list[n.Node] = []
    for node in nodes:
        if isinstance(node, n.InstanceNorm):
            result.append(Moments(node.inputs, 1, node.level, node.epsilon))
            node.inputs = node.source, result[-1]
        result.append(node)
    return result


def add_residuals_early(nodes: list[n.Node]) -> tuple[list[n.Node], set[n.Node]]:
    """x + (position + attended) becomes (x + position) + attended. Also gives those first sums.

    What is attended exists only in the next stage. This way one map waits for it, and not two.
    """
    readers = Counter(each for node in nodes for each in node.inputs)
    early: dict[n.Node, n.Node] = {}  # by the sum that reads it
    for node in filter(_is_sum, nodes):
        residual, inner = node.inputs
        if _is_sum(inner) and readers[inner] == 1 and _is_attended(inner.inputs[1]):
            position, attended = inner.inputs
            inner.inputs, node.inputs = (residual, position), (inner, attended)
            inner.onnx_nodes, node.onnx_nodes = (), inner.onnx_nodes + node.onnx_nodes
            early[node] = inner
    moved = set(early.values())
    result: list[n.Node] = []
    for node in nodes:
        result += [early[node]] if node in early else []
        result += [] if node in moved else [node]
    return result, moved


def _is_sum(node: n.Node) -> bool:
    adds = isinstance(node, n.Elementwise) and node.operator == "Add"
    return adds and all(each.channels == node.channels for each in node.inputs)


def _is_attended(node: n.Node) -> bool:
    return isinstance(node.source if isinstance(node, n.DepthToSpace) else node, n.Attend)


def drop_unread_channels(nodes: list[n.Node]) -> list[n.Node]:
    """Stops computing the last channels of a map where no convolution has a weight for them.

    The exporter pads each gate to a multiple of 16 channels, which suits other runtimes.
    """
    wanted = dict.fromkeys(nodes, 0) | {nodes[-1]: nodes[-1].channels}
    for node in reversed(nodes):
        for each in node.inputs:
            count = wanted[node] if _is_channelwise(node) else _channels_read(node, each)
            wanted[each] = min(each.channels, max(wanted[each], count))

    result: list[n.Node] = []
    for node in nodes:
        count = wanted[node]
        if _is_channelwise(node) and count < node.channels:
            narrower = {
                each: n.Select((each,), count, each.level, 0, number_type=each.number_type)
                for each in node.inputs
                if each.channels > count
            }
            result += narrower.values()
            node.inputs = tuple(narrower.get(each, each) for each in node.inputs)
            node.channels = count
            if isinstance(node, n.Convolution):
                node.groups = count
        elif isinstance(node, n.Convolution) and node.groups == 1:
            node.channels = count
        if isinstance(node, n.Convolution):
            node.kernel = node.kernel[: node.channels, : node.source.channels]
            node.bias = None if node.bias is None else node.bias[: node.channels]
        result.append(node)
    return result


def _is_channelwise(node: n.Node) -> bool:
    """Whether each of its channels reads only that channel of its inputs."""
    if isinstance(node, n.Convolution):
        return node.groups == len(node.kernel) > 1 and node.kernel.shape[1] == 1
    return isinstance(node, n.Elementwise)


def _channels_read(node: n.Node, source: n.Node) -> int:
    if not isinstance(node, n.Convolution) or node.groups > 1 or node.kernel[:, -1].any():
        return source.channels
    count = int(np.flatnonzero(node.kernel.any((0, 2, 3))).max(initial=0)) + 1
    return -(-count // _CHANNEL_MULTIPLE) * _CHANNEL_MULTIPLE
