"""An exported graph to a TensorRT engine, after a check on the CPU."""

import contextlib
import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from tpcnet.backends.tensorrt import builder
from tpcnet.backends.tensorrt.engine_file import load_engine, sidecar_path
from tpcnet.backends.tensorrt.library import LIBRARIES, import_library
from tpcnet.backends.tensorrt.lowering import for_engine
from tpcnet.backends.tensorrt.profile import Profile, default_profiles, make_profile
from tpcnet.backends.tensorrt.target import RTX_CAPABILITIES, is_rtx, target_for
from tpcnet.core.files import StrPath, check_output
from tpcnet.core.sources import ModelSource
from tpcnet.errors import GpuError, GpuMemoryError, ModelError, UnavailableError
from tpcnet.graph import GRAPH_PRECISIONS, Graph, GraphInfo, load_graph
from tpcnet.graph.int8 import arithmetic
from tpcnet.graph.interface import with_uint8_ends
from tpcnet.parity.findings import Finding, enforce
from tpcnet.parity.probes import Case, full_size_cases, standard_cases
from tpcnet.workflows.arguments import (
    OnProgress,
    Paths,
    Size,
    as_count,
    as_list,
    as_size,
    graph_to_build,
    ignore,
    one_of,
    optional_path,
)
from tpcnet.workflows.int8 import prepare_calibration
from tpcnet.workflows.stand_in import check_against_stand_in
from tpcnet.workflows.triton import check_servable, engine_batch, write_repository

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EngineResult:
    path: Path
    sidecar: Path
    model: Path  # the graph that it was built from
    info: GraphInfo
    gpu: str  # what it runs on
    profiles: list[Profile]
    findings: list[Finding]  # of the graph that was compiled, on the CPU; all of them passed
    int8_summary: str | None  # how much of the graph this build turned into INT8
    triton: Path | None  # the model's folder in the repository


def build_engine(
    model: StrPath | None = None,
    output: StrPath | None = None,
    *,
    precision: str = "auto",
    size: Size | None = None,
    min_size: Size | None = None,
    opt_size: Size | None = None,
    max_size: Size | None = None,
    max_batch: int | None = None,
    keep_interface: bool = False,
    sm: int | Iterable[int] | None = None,
    library: str = "auto",
    triton: StrPath | None = None,
    calibrate: Paths | None = None,
    ranges: StrPath | None = None,
    save_ranges: StrPath | None = None,
    on_progress: OnProgress | None = None,
) -> EngineResult:
    """Builds a TensorRT engine from an exported graph: `tpcnet build`. It needs no PyTorch.

    `model` is by default engines/tpcnet.onnx if that exists, and else the shipped graph. The
    precision "auto" is the graph's own. Raises `ParityError`, and builds nothing, if the graph is
    outside its gate in that precision.
    """
    source, namesake = graph_to_build(model)
    one_of("precision", precision, ("auto", *GRAPH_PRECISIONS))
    one_of("library", library, ("auto", *LIBRARIES))
    capabilities = [one_of("sm", each, RTX_CAPABILITIES) for each in as_list(sm)]
    sizes = [
        None if each is None else as_size(each) for each in (size, min_size, opt_size, max_size)
    ]
    max_batch = None if max_batch is None else as_count("max_batch", max_batch)
    triton, given = optional_path("triton", triton), load_graph(source.path)
    own = given.info.precision
    precision = own if precision == "auto" else precision
    if own not in ("fp32", precision):
        raise ModelError(f"the graph is {own} already; build it without asking for {precision}")
    output = optional_path("output", output) or _default_output(namesake, precision)
    for path in (output, sidecar_path(output)):
        check_output(path, [source.path])
    profiles = _profiles(given.info, sizes, max_batch, for_triton=bool(triton))
    quantising = precision == "int8" and own == "fp32"
    calibration = prepare_calibration(quantising, calibrate, ranges, save_ranges)
    trt = import_library(library)
    if triton and is_rtx(trt):
        raise UnavailableError(
            "Triton loads no TensorRT-RTX engine; build with --library tensorrt on the server's "
            "GPU, or serve the graph: tpcnet export --triton FOLDER"
        )
    target, on_progress = target_for(trt, capabilities), on_progress or ignore

    graph, int8_summary = given, None
    if quantising:
        from tpcnet.graph.int8.quantise import quantise

        graph = quantise(given, calibration.ranges(given, on_progress).layers)
        int8_summary = arithmetic.describe(graph)
    graph = for_engine(graph, precision, target)
    log.info("checking the %s graph on the CPU", precision.upper())
    findings = _check_on_cpu(graph, given, source, profiles[0].largest, calibration.checked_photos)
    if not (keep_interface or triton) and _can_get_uint8_ends(graph.info):
        graph = with_uint8_ends(graph)
    _say_what_is_replaced(output, precision)

    log.info(
        "building %s with %s %s, for %s", source.path, trt.__name__, trt.__version__, target.name
    )
    try:
        engine = builder.build_engine(trt, graph, profiles, target, source.path, on_progress)
    except GpuMemoryError as error:
        raise GpuError(
            "TensorRT ran out of memory while building; lower --max-size or --max-batch, "
            "or stop other programs on the GPU"
        ) from error
    engine.save(output)
    served = "model.plan", engine.plan, graph.info, engine.profile.max_batch
    return EngineResult(
        output,
        sidecar_path(output),
        source.path,
        engine.info,
        engine.description["built_for"]["gpu"],
        engine.profiles,
        findings,
        int8_summary,
        triton and write_repository(triton, *served),
    )


def _default_output(namesake: Path, precision: str) -> Path:
    """An INT8 engine is for trying beside the usual one, and so has a name of its own."""
    stem = f"{namesake.stem.removesuffix('-int8')}-int8" if precision == "int8" else namesake.stem
    return namesake.with_name(f"{stem}.engine")


def _profiles(
    info: GraphInfo, sizes: list[tuple[int, int] | None], max_batch: int | None, for_triton: bool
) -> list[Profile]:
    if for_triton:
        check_servable(info.size)
    elif not any(sizes):
        return default_profiles(info, max_batch or 1)
    size, smallest, usual, largest = sizes
    profile = make_profile(info, size, smallest, usual, largest, max_batch or 1)
    if for_triton and not max_batch:
        return [replace(profile, max_batch=engine_batch(profile.largest))]
    return [profile]


def _can_get_uint8_ends(info: GraphInfo) -> bool:
    """Only where Python can still build a float engine from the graph, for deeper pixels."""
    return not (info.uint8 or info.size or info.form == "plain")


def _say_what_is_replaced(output: Path, precision: str) -> None:
    with contextlib.suppress(OSError, ModelError):  # then there is no engine to lose
        if (old := load_engine(output).info.precision) != precision:
            log.info(
                "this replaces the %s engine in %s; -o gives it another name", old.upper(), output
            )


def _check_on_cpu(
    lowered: Graph, given: Graph, source: ModelSource, largest: tuple[int, int], photos: list[Case]
) -> list[Finding]:
    """At the engine's largest size too. What the export has checked already is not run again."""
    fixed, changed = bool(given.info.size), lowered is not given
    if fixed and not changed:
        return []
    small = standard_cases(None, False, photos) if changed and not fixed else []
    cases = small + full_size_cases(largest, photos, fixed)
    in_fp32 = lowered.info.precision == "fp32"
    remedy = "use other weights" if in_fp32 else "build from an FP32 graph, in FP32"
    findings = check_against_stand_in(lowered, given, source, cases)
    return enforce(findings, "this graph", f"no engine was built, so {remedy}")
