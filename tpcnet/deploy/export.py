"""A checkpoint to an ONNX file that has been checked against it."""

from pathlib import Path

from tpcnet.deploy.blocked import blocked, with_equal_shapes
from tpcnet.deploy.cache import traced
from tpcnet.deploy.findings import Finding
from tpcnet.deploy.graph import Graph
from tpcnet.deploy.half import to_half
from tpcnet.deploy.int8.quantise import quantise
from tpcnet.deploy.int8.ranges import Ranges, ranges_for
from tpcnet.deploy.interface import with_fixed_size, with_uint8_ends
from tpcnet.deploy.probes import Case, standard_cases
from tpcnet.deploy.verify import require_parity
from tpcnet.files import check_output
from tpcnet.model.checkpoint import load_source
from tpcnet.sources import ModelSource


def export(
    source: ModelSource,
    output: Path,
    *,
    size: tuple[int, int] | None = None,
    precision: str = "fp32",
    uint8: bool = False,
    plain: bool = False,
    for_onnxruntime: bool = False,
    ranges: Ranges | None = None,
    photos: list[Case] | None = None,
) -> tuple[Graph, list[Finding]]:
    """Raises `ParityError`, and writes nothing, if the graph is outside its gate.

    INT8 takes `ranges`, or else the shipped ones. `photos` replace the sample in the check.
    `for_onnxruntime` is for a simplified FP32 graph.
    """
    check_output(output, [source.path])
    reference = load_source(source)
    # Sums over the image overflow FP16 only at large sizes.
    cases = standard_cases(size, precision == "fp16", photos)
    graph = finish(traced(source, plain), size, precision, uint8, ranges)
    if precision == "fp32" and not plain:
        graph = blocked(graph) if for_onnxruntime else with_equal_shapes(graph)
    findings = require_parity(graph, reference, cases)
    graph.save(output)
    return graph, findings


def finish(
    graph: Graph,
    size: tuple[int, int] | None,
    precision: str,
    uint8: bool,
    ranges: Ranges | None = None,
) -> Graph:
    """A traced graph with the interface and the precision asked for."""
    if uint8:
        graph = with_uint8_ends(graph)
    if size:
        graph = with_fixed_size(graph, size)
    if precision == "int8":
        return quantise(graph, (ranges or ranges_for(graph)).layers)
    return to_half(graph) if precision == "fp16" else graph
