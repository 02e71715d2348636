"""Lifting: from an ONNX graph to the few kinds of node that the network is made of.

The pass goes by structure alone, so names may be anything. It accounts for every operator,
attribute and constant, and raises `ModelError` at the first that it cannot. `nodes` lists what it
gives, and docs/compiler.md says how it works.
"""

from tpcnet.graph import Graph
from tpcnet.graph.lifting.network import Network
from tpcnet.graph.lifting.walk import Walk

__all__ = ["Network", "lift"]


def lift(graph: Graph) -> Network:
    """Takes every kind of graph that `tpcnet export` writes or wrote, and leaves it unchanged."""
    return Walk(graph).network()
