"""Respelling a graph in the operators that the provider has."""

from tpcnet.graph import Graph, scope_of
from tpcnet.graph.editing import Splice
from tpcnet.graph.half import to_half


def lowered(graph: Graph, precision: str) -> Graph:
    proto = graph.copy_proto()
    new = Splice(proto, "webgpu")
    for node in proto.graph.node:
        new.scope = scope_of(node)  # it decides what stays FP32
        if node.op_type == "Round":
            new.Floor(new.Add(node.input[0], 0.5), result=node.output[0])
        elif node.op_type == "IsNaN":  # in the arctangent of the HVI colour space
            new.Not(new.Equal(node.input[0], node.input[0]), result=node.output[0])
        else:
            new.nodes.append(node)
    new.finish()
    graph = graph.changed(proto)
    return graph if precision == "fp32" or graph.has_half else to_half(graph)
