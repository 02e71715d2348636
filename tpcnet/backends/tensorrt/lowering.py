"""Lowering an exported graph for an engine, where its checkpoint and PyTorch may not be at hand."""

from tpcnet.graph import Graph
from tpcnet.graph.half import to_half


def for_gpu(graph: Graph, precision: str) -> Graph:
    """In an INT8 engine the other layers run in FP16: in FP32 they would undo the gain."""
    return graph if precision == "fp32" or graph.has_half else to_half(graph)
