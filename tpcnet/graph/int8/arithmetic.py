"""How a graph's multiply-accumulates divide among its layers."""

import math

from tpcnet.graph import Graph
from tpcnet.graph.session import shapes_of

_SIZE = (256, 256)


def shares(graph: Graph) -> dict[str, float]:
    """Of each convolution and matrix product, by name. The graph takes any size."""
    layers = [node for node in graph.proto.graph.node if node.op_type in ("Conv", "MatMul")]
    operands = {node.name: node.input[node.op_type == "Conv"] for node in layers}
    shapes = shapes_of(graph, [*operands.values(), *(node.output[0] for node in layers)], _SIZE)
    counts = {}
    for node in layers:
        shape = shapes[operands[node.name]]
        per_value = math.prod(shape[1:]) if node.op_type == "Conv" else shape[-1]
        counts[node.name] = per_value * math.prod(shapes[node.output[0]])
    total = sum(counts.values())
    return {name: count / total for name, count in counts.items()}


def int8_layers(graph: Graph) -> list[str]:
    """The convolutions whose input and weights are both quantised."""
    nodes = graph.proto.graph.node
    dequantised = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    return [n.name for n in nodes if n.op_type == "Conv" and dequantised.issuperset(n.input[:2])]


def describe(graph: Graph) -> str:
    layers, share_of = int8_layers(graph), shares(graph)
    convolutions = sum(node.op_type == "Conv" for node in graph.proto.graph.node)
    share = sum(share_of[name] for name in layers)
    return (
        f"in INT8: {len(layers)} of {convolutions} convolutions, "
        f"{share:.1%} of the multiply-accumulates"
    )
