"""Respelling a graph in the operators that the provider has."""

from tpcnet.graph import Graph, scope_of
from tpcnet.graph.editing import Splice


def respelled(graph: Graph) -> Graph:
    proto = graph.copy_proto()
    new = Splice(proto, "webgpu")
    for node in proto.graph.node:
        new.scope = scope_of(node)
        if node.op_type == "Round":
            new.Floor(new.Add(node.input[0], 0.5), result=node.output[0])
        elif node.op_type == "IsNaN":  # in the arctangent of the HVI colour space
            new.Not(new.Equal(node.input[0], node.input[0]), result=node.output[0])
        else:
            new.nodes.append(node)
    new.finish()
    return graph.changed(proto)
