"""What a graph computes, ready for any target to fuse, lay out and schedule."""

from functools import cached_property

from tpcnet.compiler import rewrites
from tpcnet.compiler.stages import Stages, in_stages
from tpcnet.errors import ModelError, UnavailableError
from tpcnet.graph import Graph
from tpcnet.graph.lifting import lift
from tpcnet.graph.lifting import nodes as n
from tpcnet.graph.statistics import parts_of


class UnsupportedGraphError(ModelError, UnavailableError):
    """The compiler cannot take this graph. Another backend may, so `auto` passes on to it."""


class Program:
    """A lifted network after the rewrites that pay on every target."""

    def __init__(self, graph: Graph) -> None:
        try:
            network = lift(graph)
        except ModelError as error:
            raise UnsupportedGraphError(f"{error}, or --backend onnxruntime") from error
        self.info, self.ends, places = graph.info, network.ends, network.statistics
        # Of the vector of statistics that tiles and video frames share.
        self.parts = parts_of(network)

        nodes = rewrites.drop_unread_channels(list(network.nodes))
        nodes, self.early_sums = rewrites.add_residuals_early(nodes)
        # Each comes after its inputs, and the last gives the enhanced image.
        self.nodes = rewrites.measure_moments_apart(nodes)
        self.statistics: dict[n.Node, slice] = {
            node.inputs[1] if isinstance(node, n.InstanceNorm) else node: place
            for node, place in places
        }

    @cached_property
    def stages(self) -> Stages[n.Node]:
        """The fewest there can be. A target may end a stage at other nodes too."""
        return in_stages({node: node.inputs for node in self.nodes}, self.statistics.keys())
