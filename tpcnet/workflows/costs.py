"""What an exported graph costs to run, beside the plain baseline."""

from dataclasses import dataclass

from tpcnet.core.sources import ModelSource
from tpcnet.export.traced import traced
from tpcnet.graph import Graph

_USUAL_SIZE = (256, 256)


@dataclass(frozen=True)
class GraphCost:
    nodes: int
    splits_and_joins: int
    reductions: int
    gflops: float


@dataclass(frozen=True)
class Costs:
    size: tuple[int, int]  # at which the GFLOPs are counted
    graphs: dict[str, GraphCost]  # by form, the plain one first
    rewrites: dict[str, int]  # how often each applied


def costs_of(graph: Graph, source: ModelSource) -> Costs:
    from tpcnet.export.flops import count_cost
    from tpcnet.export.rewrites import simplify
    from tpcnet.graph.finishing import finish
    from tpcnet.model.checkpoint import load_source

    info, reference = graph.info, load_source(source)
    size = info.size or _USUAL_SIZE
    plain_gflops = count_cost(reference, size).gflops
    if info.form == "plain":
        return Costs(size, {"plain": _cost(graph, plain_gflops)}, {})
    # The INT8 ranges are for the simplified graph, so the baseline then stays in FP32.
    precision = "fp32" if info.precision == "int8" else info.precision
    plain = finish(traced(source, plain=True), info.size, precision, info.uint8)
    simplified, hits = simplify(reference)
    ours = _cost(graph, count_cost(simplified, size).gflops)
    return Costs(size, {"plain": _cost(plain, plain_gflops), info.form: ours}, dict(hits))


def _cost(graph: Graph, gflops: float) -> GraphCost:
    on_pixels = [node.op_type for node in graph.pixel_nodes()]
    copies = sum(kind in ("Split", "Concat", "DepthToSpace") for kind in on_pixels)
    reductions = sum(kind.startswith("Reduce") for kind in on_pixels)
    return GraphCost(len(graph.proto.graph.node), copies, reductions, gflops)
