"""Lowering a simplified FP32 graph for ONNX Runtime on x86, exactly and with standard operators."""

from tpcnet.graph import Graph
from tpcnet.graph.blocked.layout import keep_in_blocks
from tpcnet.graph.blocked.maps import declare_equal_shapes
from tpcnet.graph.blocked.thin import fill_thin_convolutions


def blocked(graph: Graph) -> Graph:
    proto = graph.copy_proto()
    if graph.info.form != "blocked":
        fill_thin_convolutions(proto)
        keep_in_blocks(proto)
    declare_equal_shapes(proto)
    return graph.changed(proto, form="blocked")


def with_equal_shapes(graph: Graph) -> Graph:
    """The one part of that which costs other runtimes nothing."""
    proto = graph.copy_proto()
    declare_equal_shapes(proto)
    return graph.changed(proto)
