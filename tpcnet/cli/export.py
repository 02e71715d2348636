"""Export a checkpoint to simplified ONNX, and check it against the reference."""

import argparse
from pathlib import Path

from tpcnet.cli.console import print_next, print_table
from tpcnet.cli.options import EXPORTED_GRAPH, add_checkpoint_options, size
from tpcnet.deploy.parity import describe_gate
from tpcnet.errors import TPCNetError, require_export_tools
from tpcnet.sources import locate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", type=Path, help="a checkpoint; default: the shipped one")
    parser.add_argument(
        "-o", "--output", type=Path, default=EXPORTED_GRAPH, help="default: %(default)s"
    )
    parser.add_argument("--size", type=size, metavar="HxW", help="default: any size and batch")
    parser.add_argument("--precision", choices=("auto", "fp32", "fp16"), default="fp32")
    parser.add_argument(
        "--uint8", action="store_true", help="take and give N x H x W x 3 bytes, of any size"
    )
    parser.add_argument("--plain", action="store_true", help="the unsimplified baseline")
    add_checkpoint_options(parser)


def run(options: argparse.Namespace) -> None:
    source = locate(options.weights, options.colour_space, options.output_gain)
    if options.output.suffix.lower() != ".onnx":
        raise TPCNetError(f"cannot write {options.output}: end the name with .onnx")
    require_export_tools("export")
    from tpcnet.deploy.cache import traced
    from tpcnet.deploy.export import export, finish
    from tpcnet.deploy.flops import count_cost
    from tpcnet.deploy.rewrites import simplify
    from tpcnet.model import load_checkpoint

    precision = "fp32" if options.precision == "auto" else options.precision
    ends = {"size": options.size, "precision": precision, "uint8": options.uint8}
    graph, findings = export(source, options.output, plain=options.plain, **ends)

    reference = load_checkpoint(source.path, source.colour_space, source.output_gain)
    forms = {"plain": (graph if options.plain else finish(traced(source, True), **ends), reference)}
    if not options.plain:
        simplified, hits = simplify(reference)
        forms["simplified"] = graph, simplified
        print("rewrote " + ", ".join(f"{count} {kind}" for kind, count in hits.items()))
    height, width = options.size or (256, 256)
    rows = [["graph", "nodes", "splits and joins", "reductions", f"GFLOPs at {height}x{width}"]]
    for name, (each, network) in forms.items():
        on_pixels = [node.op_type for node in each.pixel_nodes()]
        copies = sum(kind in ("Split", "Concat", "DepthToSpace") for kind in on_pixels)
        reductions = sum(kind.startswith("Reduce") for kind in on_pixels)
        counts = map(str, (len(each.proto.graph.node), copies, reductions))
        rows.append([name, *counts, f"{count_cost(network, (height, width)).gflops:.2f}"])
    print_table(rows)
    print(f"against the reference, by the {describe_gate(precision)}:", *findings, sep="\n  ")
    print(f"wrote {options.output} ({options.output.stat().st_size / 1e6:.1f} MB)")
    print_next("tpcnet", "build", options.output, "--fp16")
