"""Export a checkpoint to simplified ONNX, and check it against the reference."""

import argparse
from contextlib import nullcontext
from pathlib import Path

from tpcnet.cli.console import print_next, print_table
from tpcnet.cli.int8 import add_int8_options, calibration_photos, find_ranges, some_of
from tpcnet.cli.options import EXPORTED_GRAPH, add_checkpoint_options, size
from tpcnet.core.sources import ModelSource, locate
from tpcnet.errors import TPCNetError, require_export_tools
from tpcnet.export.traced import traced, tracing_plain_meanwhile
from tpcnet.graph import Graph
from tpcnet.graph.int8 import arithmetic
from tpcnet.parity.gates import describe_gate
from tpcnet.workflows import triton


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", type=Path, help="a checkpoint; default: the shipped one")
    parser.add_argument(
        "-o", "--output", type=Path, default=EXPORTED_GRAPH, help="default: %(default)s"
    )
    parser.add_argument("--size", type=size, metavar="HxW", help="default: any size and batch")
    parser.add_argument("--precision", choices=("auto", "fp32", "fp16", "int8"), default="fp32")
    parser.add_argument(
        "--uint8", action="store_true", help="take and give N x H x W x 3 bytes, of any size"
    )
    parser.add_argument("--plain", action="store_true", help="the unsimplified baseline")
    parser.add_argument(
        "--target",
        choices=("any", "onnxruntime"),
        default="any",
        help="onnxruntime: faster there on an x86 CPU, and slower elsewhere",
    )
    parser.add_argument(
        "--triton", type=Path, metavar="FOLDER", help="also write a Triton model repository"
    )
    add_int8_options(parser)
    add_checkpoint_options(parser)


def run(options: argparse.Namespace) -> None:
    source = locate(options.weights, options.colour_space, options.output_gain)
    if options.output.suffix.lower() != ".onnx":
        raise TPCNetError(f"cannot write {options.output}: end the name with .onnx")
    precision = "fp32" if options.precision == "auto" else options.precision
    targeted = options.target == "onnxruntime"
    if targeted and (options.plain or precision != "fp32"):
        raise TPCNetError(
            "--target onnxruntime is simplified FP32; leave out --plain and --precision"
        )
    if options.triton:
        triton.check_servable(options.size)
    photos = calibration_photos(options, options.precision == "int8")
    require_export_tools("export")
    from tpcnet.workflows.export import export

    int8 = precision == "int8"
    ranges = find_ranges(options, traced(source, options.plain), photos) if int8 else None
    with nullcontext() if int8 or options.plain else tracing_plain_meanwhile(source):
        graph, findings = export(
            source,
            options.output,
            size=options.size,
            precision=precision,
            uint8=options.uint8,
            plain=options.plain,
            for_onnxruntime=targeted,
            ranges=ranges,
            photos=some_of(photos),
        )
    if int8:
        print(arithmetic.describe(graph))
    else:
        _print_against_plain(graph, source)
    print(f"by the {describe_gate(precision)}:", *findings, sep="\n  ")
    print(f"wrote {options.output} ({options.output.stat().st_size / 1e6:.1f} MB)")
    if options.triton:
        model = triton.write_repository(options.triton, "model.onnx", graph.to_bytes(), graph.info)
        print(f"wrote {model}")
    if not targeted:
        print_next("tpcnet", "build", options.output, "--int8" if int8 else "--fp16")


def _print_against_plain(graph: Graph, source: ModelSource) -> None:
    from tpcnet.export.flops import count_cost
    from tpcnet.export.rewrites import simplify
    from tpcnet.graph.finishing import finish
    from tpcnet.model.checkpoint import load_source

    reference = load_source(source)
    info, forms = graph.info, {"plain": (graph, reference)}
    if info.form != "plain":
        plain = finish(traced(source, plain=True), info.size, info.precision, info.uint8)
        forms["plain"] = plain, reference
        simplified, hits = simplify(reference)
        forms[info.form] = graph, simplified
        print("rewrote " + ", ".join(f"{count} {kind}" for kind, count in hits.items()))
    height, width = info.size or (256, 256)
    rows = [["graph", "nodes", "splits and joins", "reductions", f"GFLOPs at {height}x{width}"]]
    for name, (each, network) in forms.items():
        on_pixels = [node.op_type for node in each.pixel_nodes()]
        copies = sum(kind in ("Split", "Concat", "DepthToSpace") for kind in on_pixels)
        reductions = sum(kind.startswith("Reduce") for kind in on_pixels)
        counts = map(str, (len(each.proto.graph.node), copies, reductions))
        rows.append([name, *counts, f"{count_cost(network, (height, width)).gflops:.2f}"])
    print_table(rows)
