"""Build a TensorRT engine, or a CPU library for C++, from an exported graph."""

import argparse
import contextlib
from dataclasses import replace
from pathlib import Path

from tpcnet.backends.tensorrt.builder import build_engine
from tpcnet.backends.tensorrt.engine_file import Engine, load_engine, sidecar_path
from tpcnet.backends.tensorrt.library import LIBRARIES, import_library
from tpcnet.backends.tensorrt.lowering import for_engine
from tpcnet.backends.tensorrt.profile import Profile, default_profiles, make_profile
from tpcnet.backends.tensorrt.target import RTX_CAPABILITIES, Target, is_rtx, target_for
from tpcnet.cli.build_cpu import build_for_cpu
from tpcnet.cli.console import note, print_next, progress_bar
from tpcnet.cli.int8 import add_int8_options, calibration_photos, find_ranges, some_of
from tpcnet.cli.options import EXPORTED_GRAPH, number, size
from tpcnet.core.files import check_output
from tpcnet.core.sources import DEFAULT_GRAPH, ModelSource, locate
from tpcnet.errors import GpuError, GpuMemoryError, ModelError, UnavailableError
from tpcnet.graph import Graph, load_graph
from tpcnet.graph.int8 import arithmetic
from tpcnet.graph.interface import with_uint8_ends
from tpcnet.parity.gates import describe_gate
from tpcnet.workflows import triton
from tpcnet.workflows.build import check_for_engine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        type=Path,
        metavar="MODEL.onnx",
        help=f"default: {EXPORTED_GRAPH} if it exists, else the shipped graph",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        help="default: the graph's name, with .engine, -int8.engine or -cpu.so",
    )
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    precision = parser.add_mutually_exclusive_group()
    precision.add_argument("--fp16", action="store_true", help="default: the graph's own precision")
    precision.add_argument("--int8", action="store_true", help="INT8, with FP16 around it")
    parser.add_argument("--size", type=size, metavar="HxW", help="serve this one size")
    parser.add_argument("--min-size", type=size, metavar="HxW", help="default: 1x1")
    parser.add_argument("--opt-size", type=size, metavar="HxW", help="default: 720x1280")
    parser.add_argument(
        "--max-size",
        type=size,
        metavar="HxW",
        help="default: 1080p either way up, or 1920x1920 with another bound or --triton",
    )
    parser.add_argument(
        "--max-batch", type=number(int), help="default: 1; with --triton, up to 8 in about 2 GB"
    )
    parser.add_argument(
        "--keep-interface",
        action="store_true",
        help="take what the graph takes; default: uint8 images, which C++ needs",
    )
    parser.add_argument(
        "--sm",
        type=int,
        action="append",
        choices=RTX_CAPABILITIES,
        help="a GPU generation for TensorRT-RTX, such as 75 for T4 and RTX 20; may be repeated; "
        "default: the GPU that is here, or else 80 and up",
    )
    parser.add_argument("--library", choices=("auto", *LIBRARIES), default="auto")
    parser.add_argument(
        "--triton", type=Path, metavar="FOLDER", help="also write a Triton model repository"
    )
    add_int8_options(parser)


def run(options: argparse.Namespace) -> None:
    source = locate(options.model or (EXPORTED_GRAPH if EXPORTED_GRAPH.exists() else DEFAULT_GRAPH))
    if source.kind != "onnx":
        raise ModelError(f"{source.path} is not an ONNX graph; make one with `tpcnet export`")
    if options.device == "cpu":
        add_arguments(parser := argparse.ArgumentParser())
        build_for_cpu(source, options, parser.parse_args([]))
        return
    graph = load_graph(source.path)
    output = options.output or _default_output(options, graph)
    for path in (output, sidecar_path(output)):
        check_output(path, [source.path])
    profiles = _profiles(graph, options)
    trt = import_library(options.library)
    if options.triton and is_rtx(trt):
        raise UnavailableError(
            "Triton loads no TensorRT-RTX engine; build with --library tensorrt on the server's "
            "GPU, or serve the graph: tpcnet export --triton FOLDER"
        )
    target = target_for(trt, options.sm or ())
    graph = _lowered(graph, source, profiles[0], target, options)
    if _gets_uint8_ends(graph, options):
        graph = with_uint8_ends(graph)
    _say_what_is_replaced(output, graph.info.precision)

    note(f"building {source.path} with {trt.__name__} {trt.__version__}, for {target.name}")
    with progress_bar(unit="step") as bar:

        def show(phase: str, done: int, total: int) -> None:
            bar.total, bar.n = total, done
            bar.set_description(phase)

        try:
            engine = build_engine(trt, graph, profiles, target, source.path, show)
        except GpuMemoryError as error:
            raise GpuError(
                "TensorRT ran out of memory while building; lower --max-size or --max-batch, "
                "or stop other programs on the GPU"
            ) from error
    engine.save(output)
    _report(engine, output)
    if options.triton:
        model = "model.plan", engine.plan, graph.info, engine.profile.max_batch
        print(f"wrote {triton.write_repository(options.triton, *model)}")
    print_next("tpcnet", "bench")


def _profiles(graph: Graph, options: argparse.Namespace) -> list[Profile]:
    sizes = options.size, options.min_size, options.opt_size, options.max_size
    if options.triton:
        triton.check_servable(graph.info.size)
    elif not any(sizes):
        return default_profiles(graph.info, options.max_batch or 1)
    profile = make_profile(graph.info, *sizes, options.max_batch or 1)
    if options.triton and not options.max_batch:
        return [replace(profile, max_batch=triton.engine_batch(profile.largest))]
    return [profile]


def _gets_uint8_ends(graph: Graph, options: argparse.Namespace) -> bool:
    """Only where Python can still build a float engine from the graph, for deeper pixels."""
    info, is_kept = graph.info, options.keep_interface or options.triton
    return not (is_kept or info.uint8 or info.size or info.form == "plain")


def _report(engine: Engine, output: Path) -> None:
    info, gpu = engine.info, engine.description["built_for"]["gpu"]
    print(f"wrote {output} ({info.precision}, {len(engine.plan) / 1e6:.1f} MB, GPU: {gpu})")
    for profile in engine.profiles:
        size = profile.activation_bytes
        memory = (
            f"{size / 1e9:.2f} GB of GPU memory" if size else "TensorRT did not tell the memory"
        )
        print(f"  {'uint8' if info.uint8 else 'float'} images of {profile}: {memory}")
    print(f"wrote {sidecar_path(output)}")


def _lowered(
    graph: Graph, source: ModelSource, profile: Profile, target: Target, options: argparse.Namespace
) -> Graph:
    """At the precision asked for, and checked on the CPU."""
    own = graph.info.precision
    precision = "int8" if options.int8 else "fp16" if options.fp16 else own
    if own not in ("fp32", precision):
        raise ModelError(f"the graph is {own} already; build it without --{precision}")
    quantising = precision == "int8" and own == "fp32"
    photos, lowered = calibration_photos(options, quantising), graph
    if quantising:
        from tpcnet.graph.int8.quantise import quantise

        lowered = quantise(graph, find_ranges(options, graph, photos).layers)
        print(arithmetic.describe(lowered))
    lowered = for_engine(lowered, precision, target)
    note(f"checking the {precision.upper()} graph on the CPU")
    if findings := check_for_engine(lowered, graph, source, profile.largest, some_of(photos)):
        print(f"against {source.path}, by the {describe_gate(precision)}:", *findings, sep="\n  ")
    return lowered


def _default_output(options: argparse.Namespace, graph: Graph) -> Path:
    """An INT8 engine is for trying beside the usual one, and so has a name of its own."""
    model = options.model or EXPORTED_GRAPH
    int8 = options.int8 or graph.info.precision == "int8"
    stem = f"{model.stem.removesuffix('-int8')}-int8" if int8 else model.stem
    return model.with_name(f"{stem}.engine")


def _say_what_is_replaced(output: Path, precision: str) -> None:
    with contextlib.suppress(OSError, ModelError):  # then there is no engine to lose
        if (old := load_engine(output).info.precision) != precision:
            note(f"this replaces the {old.upper()} engine in {output}; -o gives it another name")
