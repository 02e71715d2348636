"""Build a TensorRT engine, or a CPU library for C++, from an exported graph."""

import argparse
import contextlib
from pathlib import Path

from tpcnet.backends.tensorrt.builder import LIBRARIES, build_engine, import_library
from tpcnet.backends.tensorrt.engine_file import load_engine, sidecar_path
from tpcnet.backends.tensorrt.lowering import for_gpu
from tpcnet.backends.tensorrt.profile import Profile, make_profile
from tpcnet.cli.build_cpu import build_for_cpu
from tpcnet.cli.console import note, print_next, progress_bar
from tpcnet.cli.int8 import add_int8_options, calibration_photos, find_ranges, some_of
from tpcnet.cli.options import EXPORTED_GRAPH, number, size
from tpcnet.core.files import check_output
from tpcnet.core.sources import DEFAULT_GRAPH, ModelSource, locate
from tpcnet.errors import ModelError, UnavailableError
from tpcnet.graph import Graph, load_graph
from tpcnet.graph.int8 import arithmetic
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
    parser.add_argument("--max-size", type=size, metavar="HxW", help="default: 1920x1920")
    parser.add_argument("--max-batch", type=number(int), help="default: 1, or 8 with --triton")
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
    bounds = options.min_size, options.opt_size, options.max_size
    if options.triton:
        triton.check_servable(graph.info.size)
    max_batch = options.max_batch or (triton.DEFAULT_BATCH if options.triton else 1)
    profile = make_profile(graph.info, options.size, *bounds, max_batch)
    trt = import_library(options.library)
    if options.triton and trt.__name__ != "tensorrt":
        raise UnavailableError(
            "Triton loads no TensorRT-RTX engine; build with --library tensorrt on the server's "
            "GPU, or serve the graph: tpcnet export --triton FOLDER"
        )
    graph = _lowered(graph, source, profile, options)
    _say_what_is_replaced(output, graph.info.precision)

    note(f"building {source.path} with {trt.__name__} {trt.__version__}, for {profile}")
    with progress_bar(unit="step") as bar:

        def show(phase: str, done: int, total: int) -> None:
            bar.total, bar.n = total, done
            bar.set_description(phase)

        engine = build_engine(trt, graph, profile, source.path, show)
    engine.save(output)
    target = engine.description["built_for"]["gpu"]
    print(
        f"wrote {output} ({graph.info.precision}, {len(engine.plan) / 1e6:.1f} MB, GPU: {target})"
    )
    print(f"wrote {sidecar_path(output)}")
    if options.triton:
        plan = "model.plan", engine.plan
        print(f"wrote {triton.write_repository(options.triton, *plan, graph.info, max_batch)}")
    print_next("tpcnet", "bench")


def _lowered(
    graph: Graph, source: ModelSource, profile: Profile, options: argparse.Namespace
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
    lowered = for_gpu(lowered, precision)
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
