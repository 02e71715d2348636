"""A lifted network, and where its parts are."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from tpcnet.graph.lifting import nodes as n
from tpcnet.graph.lifting.ends import Ends

Kind = TypeVar("Kind", bound=n.Node)


class Statistic(NamedTuple):
    """A node that reads the whole image, and its place in the vector of all statistics.

    An instance norm has its mean and its deviation there, and attention its Gram matrix.
    """

    node: n.InstanceNorm | n.AttentionWeights
    place: slice


@dataclass(frozen=True)
class Network:
    nodes: tuple[n.Node, ...]  # each after its inputs; the last gives the enhanced image
    ends: Ends

    def all_of(self, kind: type[Kind]) -> list[Kind]:
        return [node for node in self.nodes if isinstance(node, kind)]

    @cached_property
    def statistics(self) -> list[Statistic]:
        """Scale by scale along the network, whichever way the graph orders its branches."""
        found, start = [], 0
        nodes = [
            node for node in self.nodes if isinstance(node, n.InstanceNorm | n.AttentionWeights)
        ]
        for node in sorted(nodes, key=lambda each: (self._resizes[each], each in self._encoder)):
            length = 2 if isinstance(node, n.InstanceNorm) else node.source.channels**2
            found.append(Statistic(node, slice(start, start + length)))
            start += length
        return found

    @property
    def statistics_length(self) -> int:
        return self.statistics[-1].place.stop if self.statistics else 0

    @property
    def first_scale(self) -> slice:
        """The statistics of the encoder's blocks at full size. Only the estimators' come before."""
        places = [place for node, place in self.statistics if node in self._encoder]
        return slice(places[0].start, places[-1].stop) if places else slice(0, 0)

    @property
    def invariant(self) -> list[n.Node]:
        """The colour invariant, from its filters to its bound. Empty if the network has none."""
        norms = self.all_of(n.InstanceNorm)
        bounds = [
            node
            for node in self.all_of(n.Elementwise)
            if node.operator == "Clip" and node.source in norms
        ]
        inside = upstream([*norms, *bounds])
        return [node for node in self.nodes if node in inside and node.inputs]

    @property
    def colour_ends(self) -> list[n.Node]:
        """The way into the colour space, the residual on its planes, and the way back to RGB.

        These are the nodes that the result reaches through no convolution wider than a pixel.
        """
        inside = {self.nodes[-1]}
        for node in reversed(self.nodes):
            if node in inside and _is_pointwise(node):
                inside.update(node.inputs)
        return [node for node in self.nodes if node in inside and _is_pointwise(node)]

    @cached_property
    def _resizes(self) -> dict[n.Node, int]:
        """How many lie on the longest way from the image to each node."""
        counts: dict[n.Node, int] = {}
        for node in self.nodes:
            before = max((counts[each] for each in node.inputs), default=0)
            counts[node] = before + isinstance(node, n.Resize | n.HalvedTaps)
        return counts

    @cached_property
    def _encoder(self) -> set[n.AttentionWeights]:
        """The attention at the first scale, without that of the estimator, which feeds the rest."""
        early = {node for node in self.all_of(n.AttentionWeights) if not self._resizes[node]}
        return early - upstream(node.source for node in early)


def upstream(nodes: Iterable[n.Node]) -> set[n.Node]:
    """These nodes, and all that they are made from."""
    found, waiting = set[n.Node](), list(nodes)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += node.inputs
    return found


def _is_pointwise(node: n.Node) -> bool:
    if isinstance(node, n.Convolution):
        return node.is_pointwise
    return isinstance(node, n.Elementwise | n.Join | n.Select | n.DepthToSpace)
