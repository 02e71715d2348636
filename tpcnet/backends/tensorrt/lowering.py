"""Lowering an exported graph for an engine, where its checkpoint and PyTorch may not be at hand."""

from onnx import TensorProto

from tpcnet.backends.gpu_graph import lightened
from tpcnet.backends.tensorrt.target import Target
from tpcnet.backends.tensorrt.unflattened import unflattened
from tpcnet.graph import Graph, scope_of
from tpcnet.graph.editing import Splice, element_types
from tpcnet.graph.half import for_gpu


def for_engine(graph: Graph, precision: str, target: Target) -> Graph:
    """As `build_engine` needs it. The plain baseline is left as it was exported."""
    graph = for_gpu(graph, precision)
    if graph.info.form != "simplified":
        return graph
    with_four_axes = unflattened(graph, grams_in_half=target.is_turing and graph.has_half)
    # On Turing, the norm operator would take the default engine past 2 GB.
    return lightened(with_four_axes, graph, norms_too=not target.is_turing)


def without_fp32_matmul(graph: Graph) -> Graph:
    """Each becomes a product and a sum, which TensorRT fuses. A CPU runtime would not."""
    proto, types = graph.copy_proto(), element_types(graph.proto)
    new = Splice(proto, "summed")
    for node in proto.graph.node:
        if node.op_type == "MatMul" and types[node.output[0]] == TensorProto.FLOAT:
            new.scope, (left, right) = scope_of(node), node.input
            terms = new.Mul(new.Unsqueeze(left, [-1]), new.Unsqueeze(right, [-3]))
            new.ReduceSum(terms, [-2], keepdims=0, result=node.output[0])
        else:
            new.nodes.append(node)
    new.finish()
    return graph.changed(proto)
