"""A checkpoint to an ONNX file that has been checked against it."""

from pathlib import Path

from tpcnet.core.files import check_output
from tpcnet.core.sources import ModelSource
from tpcnet.export.traced import traced
from tpcnet.graph import Graph
from tpcnet.graph.blocked import blocked, with_equal_shapes
from tpcnet.graph.finishing import finish
from tpcnet.graph.int8.ranges import Ranges
from tpcnet.model.checkpoint import load_source
from tpcnet.parity.findings import Finding, enforce
from tpcnet.parity.probes import FULL_HD, Case, full_size_cases, standard_cases
from tpcnet.parity.reference import remedy_for, require_parity
from tpcnet.workflows.stand_in import check_against_stand_in

_ONLY_WHEN_LARGE = "it passed at small sizes"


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

    The graph is held against the reference at small sizes, before any size is fixed, and against
    its stand-in at its own size or 1080p. INT8 takes `ranges`, or else the shipped ones. `photos`
    replace the sample in the checks. `for_onnxruntime` is for a simplified FP32 graph.
    """
    check_output(output, [source.path])
    reference = load_source(source)
    full_size = full_size_cases(size or FULL_HD, photos, fixed=bool(size))
    exact = traced(source, plain)

    def made_for(size: tuple[int, int] | None) -> Graph:
        graph = finish(exact, size, precision, uint8, ranges)
        if precision == "fp32" and not plain:
            return blocked(graph) if for_onnxruntime else with_equal_shapes(graph)
        return graph

    graph = made_for(None)
    findings = require_parity(graph, reference, standard_cases(None, False, photos))
    graph = made_for(size) if size else graph
    at_full_size = check_against_stand_in(graph, exact, source, full_size)
    findings += enforce(at_full_size, "the graph", remedy_for(graph), lambda _: _ONLY_WHEN_LARGE)
    graph.save(output)
    return graph, findings
