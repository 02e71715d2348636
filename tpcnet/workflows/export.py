"""A checkpoint to an ONNX file that has been checked against it."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from tpcnet.core.files import StrPath, check_output
from tpcnet.core.sources import ModelSource
from tpcnet.errors import TPCNetError, require_export_tools
from tpcnet.export.traced import traced, tracing_plain_meanwhile
from tpcnet.graph import GRAPH_PRECISIONS, Graph, GraphInfo
from tpcnet.graph.int8 import arithmetic
from tpcnet.graph.int8.ranges import Ranges
from tpcnet.parity.findings import Finding, enforce
from tpcnet.parity.probes import FULL_HD, Case, full_size_cases, standard_cases
from tpcnet.workflows.arguments import (
    EXPORTED_GRAPH,
    OnProgress,
    Paths,
    Size,
    as_path,
    as_size,
    as_source,
    ignore,
    one_of,
    optional_path,
)
from tpcnet.workflows.costs import Costs, costs_of
from tpcnet.workflows.int8 import prepare_calibration
from tpcnet.workflows.stand_in import check_against_stand_in
from tpcnet.workflows.triton import check_servable, write_repository

EXPORT_TARGETS = ("any", "onnxruntime")
_ONLY_WHEN_LARGE = "it passed at small sizes"


@dataclass(frozen=True)
class ExportResult:
    path: Path
    info: GraphInfo
    findings: list[Finding]  # all of them passed
    int8_summary: str | None  # how much of the graph is INT8
    costs: Costs | None
    triton: Path | None  # the model's folder in the repository


def export_onnx(
    weights: StrPath | None = None,
    output: StrPath = EXPORTED_GRAPH,
    *,
    size: Size | None = None,
    precision: str = "fp32",
    uint8: bool = False,
    plain: bool = False,
    target: str = "any",
    triton: StrPath | None = None,
    calibrate: Paths | None = None,
    ranges: StrPath | None = None,
    save_ranges: StrPath | None = None,
    colour_space: str | None = None,
    output_gain: float | None = None,
    count_costs: bool = False,
    on_progress: OnProgress | None = None,
) -> ExportResult:
    """Writes a checkpoint, by default the shipped one, as an ONNX graph: `tpcnet export`.

    Raises `ParityError`, and writes no graph, if it is outside its gate. INT8 takes its ranges
    from the photos in `calibrate`, from the file `ranges`, or else from the shipped ones.
    `count_costs` compares the graph with the plain baseline, which takes a second trace.
    """
    source = as_source("weights", weights, colour_space, output_gain)
    source.require_checkpoint()
    output, triton = as_path("output", output), optional_path("triton", triton)
    size = None if size is None else as_size(size)
    one_of("precision", precision, ("auto", *GRAPH_PRECISIONS))
    precision = "fp32" if precision == "auto" else precision
    for_onnxruntime = one_of("target", target, EXPORT_TARGETS) == "onnxruntime"
    if output.suffix.lower() != ".onnx":
        raise TPCNetError(f"cannot write {output}: end the name with .onnx")
    check_output(output, [source.path])
    if for_onnxruntime and (plain or precision != "fp32"):
        raise TPCNetError(
            "--target onnxruntime is simplified FP32; leave out --plain and --precision"
        )
    if triton:
        check_servable(size)
    is_int8 = precision == "int8"
    calibration = prepare_calibration(is_int8, calibrate, ranges, save_ranges)
    require_export_tools("export")

    found = calibration.ranges(traced(source, plain), on_progress or ignore) if is_int8 else None
    with tracing_plain_meanwhile(source) if count_costs and not plain else nullcontext():
        request = _Request(size, precision, bool(uint8), bool(plain), for_onnxruntime, found)
        graph, findings = _checked_graph(source, request, calibration.checked_photos)
        graph.save(output)
    return ExportResult(
        output,
        graph.info,
        findings,
        arithmetic.describe(graph) if is_int8 else None,
        costs_of(graph, source) if count_costs else None,
        triton and write_repository(triton, "model.onnx", graph.to_bytes(), graph.info),
    )


@dataclass(frozen=True)
class _Request:
    size: tuple[int, int] | None
    precision: str
    uint8: bool
    plain: bool
    for_onnxruntime: bool
    ranges: Ranges | None


def _checked_graph(
    source: ModelSource, request: _Request, photos: list[Case]
) -> tuple[Graph, list[Finding]]:
    """`photos` replace the sample.

    The graph is held against the reference at small sizes, before any size is fixed, and against
    its stand-in at its own size or 1080p.
    """
    from tpcnet.graph.blocked import blocked, with_equal_shapes
    from tpcnet.graph.finishing import finish
    from tpcnet.model.checkpoint import load_source
    from tpcnet.parity.reference import remedy_for, require_parity

    reference = load_source(source)
    full_size = full_size_cases(request.size or FULL_HD, photos, fixed=bool(request.size))
    exact = traced(source, request.plain)

    def made_for(size: tuple[int, int] | None) -> Graph:
        graph = finish(exact, size, request.precision, request.uint8, request.ranges)
        if request.precision == "fp32" and not request.plain:
            return blocked(graph) if request.for_onnxruntime else with_equal_shapes(graph)
        return graph

    graph = made_for(None)
    findings = require_parity(graph, reference, standard_cases(None, False, photos))
    graph = made_for(request.size) if request.size else graph
    at_full_size = check_against_stand_in(graph, exact, source, full_size)
    findings += enforce(at_full_size, "the graph", remedy_for(graph), lambda _: _ONLY_WHEN_LARGE)
    return graph, findings
