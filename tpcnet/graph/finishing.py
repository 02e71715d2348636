"""Giving a traced graph the interface and the precision asked for."""

from tpcnet.graph import Graph
from tpcnet.graph.half import to_half
from tpcnet.graph.int8.quantise import quantise
from tpcnet.graph.int8.ranges import Ranges, ranges_for
from tpcnet.graph.interface import with_fixed_size, with_uint8_ends


def finish(
    graph: Graph,
    size: tuple[int, int] | None,
    precision: str,
    uint8: bool,
    ranges: Ranges | None = None,
) -> Graph:
    if uint8:
        graph = with_uint8_ends(graph)
    if size:
        graph = with_fixed_size(graph, size)
    if precision == "int8":
        return quantise(graph, (ranges or ranges_for(graph)).layers)
    return to_half(graph) if precision == "fp16" else graph
