"""Build a TensorRT engine from an exported graph."""

import argparse
from pathlib import Path

from tpcnet.cli.console import note, print_next, progress_bar
from tpcnet.cli.options import EXPORTED_GRAPH, number, size
from tpcnet.deploy.engine import LIBRARIES, build_engine, import_library, sidecar_path
from tpcnet.deploy.graph import load_graph
from tpcnet.deploy.half_check import checked_half
from tpcnet.deploy.profile import make_profile
from tpcnet.errors import ModelError
from tpcnet.files import check_output
from tpcnet.sources import DEFAULT_GRAPH, locate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        type=Path,
        metavar="MODEL.onnx",
        help=f"default: {EXPORTED_GRAPH} if it exists, else the shipped graph",
    )
    parser.add_argument("-o", "--output", type=Path, help="default: the graph's name, with .engine")
    parser.add_argument("--fp16", action="store_true", help="default: the graph's own precision")
    parser.add_argument("--size", type=size, metavar="HxW", help="serve this one size")
    parser.add_argument("--min-size", type=size, metavar="HxW", help="default: 8x8")
    parser.add_argument("--opt-size", type=size, metavar="HxW", help="default: 720x1280")
    parser.add_argument("--max-size", type=size, metavar="HxW", help="default: 1920x1920")
    parser.add_argument("--max-batch", type=number(int), default=1)
    parser.add_argument("--library", choices=("auto", *LIBRARIES), default="auto")


def run(options: argparse.Namespace) -> None:
    source = locate(options.model or (EXPORTED_GRAPH if EXPORTED_GRAPH.exists() else DEFAULT_GRAPH))
    if source.kind != "onnx":
        raise ModelError(f"{source.path} is not an ONNX graph; make one with `tpcnet export`")
    output = options.output or (options.model or EXPORTED_GRAPH).with_suffix(".engine")
    for path in (output, sidecar_path(output)):
        check_output(path, [source.path])
    graph = load_graph(source.path)
    bounds = options.min_size, options.opt_size, options.max_size
    profile = make_profile(graph.info, options.size, *bounds, options.max_batch)
    trt = import_library(options.library)
    if options.fp16 and graph.info.precision == "fp32":
        note("converting to FP16, and checking the result")
        graph, parity = checked_half(graph, profile)
        print(f"FP16 against the FP32 graph: {parity}")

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
    print_next("tpcnet", "bench")
