"""A checkpoint to an ONNX file that has been checked against it."""

from pathlib import Path

from tpcnet.deploy.cache import traced
from tpcnet.deploy.graph import Graph
from tpcnet.deploy.half import to_half
from tpcnet.deploy.interface import with_fixed_size, with_uint8_ends
from tpcnet.deploy.probes import standard_cases
from tpcnet.deploy.verify import Finding, require_parity
from tpcnet.files import check_output
from tpcnet.model import load_checkpoint
from tpcnet.sources import ModelSource


def export(
    source: ModelSource,
    output: Path,
    *,
    size: tuple[int, int] | None = None,
    precision: str = "fp32",
    uint8: bool = False,
    plain: bool = False,
) -> tuple[Graph, list[Finding]]:
    """Raises `ParityError`, and writes nothing, if the graph is outside its gate."""
    check_output(output, [source.path])
    reference = load_checkpoint(source.path, source.colour_space, source.output_gain)
    # Sums over the image overflow FP16 only at large sizes.
    cases = standard_cases(size, full_hd=precision == "fp16")
    graph = finish(traced(source, plain), size, precision, uint8)
    findings = require_parity(graph, reference, cases)
    graph.save(output)
    return graph, findings


def finish(graph: Graph, size: tuple[int, int] | None, precision: str, uint8: bool) -> Graph:
    """A traced graph with the interface and the precision asked for."""
    if uint8:
        graph = with_uint8_ends(graph)
    if size:
        graph = with_fixed_size(graph, size)
    return to_half(graph) if precision == "fp16" else graph
