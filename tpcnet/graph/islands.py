"""The parts of the network that stay in FP32 when the rest runs in 16 bits or in INT8."""

from collections.abc import Iterable

import onnx

from tpcnet.graph import Graph
from tpcnet.graph.lifting import lift
from tpcnet.graph.lifting import nodes as n

_NORMALISING = ("ReduceL2", "Clip", "Expand", "Div")


def outside_islands(graph: Graph) -> set[str]:
    """The ONNX nodes that may be rounded, each by the name of its first result."""
    network = lift(graph)
    # The invariant divides by E + 1e-5, squares, and sums over the whole image. The colour space
    # has thresholds, powers and angles, and carries the residual on the input.
    exact = [*network.all_of(n.Input), *network.invariant, *network.colour_ends]
    islands = [each for node in exact for each in node.onnx_nodes]
    for norm in network.all_of(n.ChannelNorm):
        islands += norm.onnx_nodes if graph.info.form == "plain" else norm.deviation_nodes
    for weights in network.all_of(n.AttentionWeights):
        # A Gram matrix overflows. A plain graph has none: it normalises before it multiplies.
        islands += [
            each for each in weights.onnx_nodes if weights.gram or each.op_type in _NORMALISING
        ]
    return _names(each for node in network.nodes for each in node.onnx_nodes) - _names(islands)


def _names(nodes: Iterable[onnx.NodeProto]) -> set[str]:
    return {node.output[0] for node in nodes}
