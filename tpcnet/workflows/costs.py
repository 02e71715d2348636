"""What an exported graph costs to run, beside the plain baseline."""

from dataclasses import dataclass

from tpcnet.backends.gpu_graph import lightened
from tpcnet.core.sources import ModelSource
from tpcnet.export.traced import traced
from tpcnet.graph import Graph
from tpcnet.graph.interface import with_fixed_size
from tpcnet.graph.traffic import Traffic, traffic_of

_USUAL_SIZE = (256, 256)
_ONE_BLOCK = ("encoder.0.dcgt.norm", "encoder.0.dcgt.attention")


@dataclass(frozen=True)
class GraphCost:
    nodes: int
    splits_and_joins: int
    reductions: int
    gflops: float
    traffic: Traffic
    block_traffic: Traffic  # of the first dual block's CG-MSA, with its norm


@dataclass(frozen=True)
class Costs:
    size: tuple[int, int]  # at which the GFLOPs are counted
    graphs: dict[str, GraphCost]  # by form, the plain one first; "for a GPU" is what `build` makes
    rewrites: dict[str, int]  # how often each applied


def costs_of(graph: Graph, source: ModelSource) -> Costs:
    from tpcnet.export.rewrites import simplify
    from tpcnet.graph.finishing import finish
    from tpcnet.model.checkpoint import load_source

    info = graph.info
    size, hits = info.size or _USUAL_SIZE, {}
    graphs: dict[str, Graph] = {info.form: graph}
    if info.form != "plain":
        # The INT8 ranges are for the simplified graph, so the baseline then stays in FP32.
        precision = "fp32" if info.precision == "int8" else info.precision
        plain = finish(traced(source, plain=True), info.size, precision, info.uint8)
        graphs, hits = {"plain": plain} | graphs, dict(simplify(load_source(source))[1])
    if (lowered := lightened(graph, graph)) is not graph:
        graphs["for a GPU"] = lowered
    return Costs(size, {form: _cost(each) for form, each in graphs.items()}, hits)


def _cost(graph: Graph) -> GraphCost:
    on_pixels = [node.op_type for node in graph.pixel_nodes()]
    copies = sum(kind in ("Split", "Concat", "DepthToSpace") for kind in on_pixels)
    reductions = sum(kind.startswith(("Reduce", "LayerNorm")) for kind in on_pixels)
    fixed = graph if graph.info.size else with_fixed_size(graph, _USUAL_SIZE)
    whole, block = traffic_of(fixed), traffic_of(fixed, _ONE_BLOCK)
    nodes = len(graph.proto.graph.node)
    return GraphCost(nodes, copies, reductions, whole.flops / 1e9, whole, block)
