"""Bringing a graph that an earlier release exported up to date, as it is loaded."""

import onnx

from tpcnet.core.config import INVARIANT_BOUND
from tpcnet.graph.editing import Splice


def bound_invariant(proto: onnx.ModelProto) -> None:
    """Before 0.6.0 the colour invariant had no bound. Its norm is FP32 in every kind of graph."""
    nodes = proto.graph.node
    clipped = {name for node in nodes if node.op_type == "Clip" for name in node.input}
    for place, node in enumerate(nodes):
        if node.op_type == "InstanceNormalization" and clipped.isdisjoint(node.output):
            new = Splice(proto, "bound")
            new.scope, result = "lfe.invariant", node.output[0]
            node.output[0] = f"{result}.unbounded"
            new.Clip(node.output[0], -INVARIANT_BOUND, INVARIANT_BOUND, result=result)
            nodes.insert(place + 1, new.nodes[0])
            return
