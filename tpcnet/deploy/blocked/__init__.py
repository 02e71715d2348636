"""Lowering a simplified FP32 graph for ONNX Runtime on x86, exactly and with standard operators."""

from tpcnet.deploy.blocked.layout import keep_in_blocks
from tpcnet.deploy.blocked.maps import declare_equal_shapes
from tpcnet.deploy.blocked.thin import fill_thin_convolutions
from tpcnet.deploy.graph import Graph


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
