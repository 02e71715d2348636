"""Export a checkpoint to simplified ONNX, and check it against the reference."""

import argparse
from pathlib import Path

from tpcnet.cli.console import print_next, print_table, showing_progress
from tpcnet.cli.int8 import add_int8_options
from tpcnet.cli.options import add_checkpoint_options, arguments_for, size
from tpcnet.graph import GRAPH_PRECISIONS
from tpcnet.graph.traffic import Traffic
from tpcnet.parity.gates import describe_gate
from tpcnet.workflows.arguments import EXPORTED_GRAPH
from tpcnet.workflows.costs import Costs
from tpcnet.workflows.export import EXPORT_TARGETS, export_onnx


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--weights", type=Path, help="a checkpoint; default: the shipped one")
    parser.add_argument(
        "-o", "--output", type=Path, default=EXPORTED_GRAPH, help="default: %(default)s"
    )
    parser.add_argument("--size", type=size, metavar="HxW", help="default: any size and batch")
    parser.add_argument("--precision", choices=("auto", *GRAPH_PRECISIONS), default="fp32")
    parser.add_argument(
        "--uint8", action="store_true", help="take and give N x H x W x 3 bytes, of any size"
    )
    parser.add_argument("--plain", action="store_true", help="the unsimplified baseline")
    parser.add_argument(
        "--target",
        choices=EXPORT_TARGETS,
        default="any",
        help="onnxruntime: faster there on an x86 CPU, and slower elsewhere",
    )
    parser.add_argument(
        "--triton", type=Path, metavar="FOLDER", help="also write a Triton model repository"
    )
    add_int8_options(parser)
    add_checkpoint_options(parser)


def run(options: argparse.Namespace) -> None:
    int8 = options.precision == "int8"
    with showing_progress("layer") as show:
        arguments = arguments_for(export_onnx, options)
        result = export_onnx(**arguments, count_costs=not int8, on_progress=show)
    if result.int8_summary:
        print(result.int8_summary)
    if result.costs:
        _print_costs(result.costs)
    print(f"by the {describe_gate(result.info.precision)}:", *result.findings, sep="\n  ")
    print(f"wrote {result.path} ({result.path.stat().st_size / 1e6:.1f} MB)")
    if result.triton:
        print(f"wrote {result.triton}")
    if options.target == "any":
        print_next("tpcnet", "build", result.path, "--int8" if int8 else "--fp16")


def _print_costs(costs: Costs) -> None:
    if costs.rewrites:
        print("rewrote " + ", ".join(f"{count} {kind}" for kind, count in costs.rewrites.items()))
    height, width = costs.size
    moved = ["passes over maps", "bytes/pixel", "by convolutions", f"GFLOPs at {height}x{width}"]
    whole = [["graph", "nodes", "splits and joins", "reductions", *moved]]
    block = [["one CG-MSA block", *moved]]
    for form, cost in costs.graphs.items():
        counts = map(str, (cost.nodes, cost.splits_and_joins, cost.reductions))
        whole.append([form, *counts, *_cells(cost.traffic)])
        block.append([form, *_cells(cost.block_traffic)])
    print_table(whole)
    print_table(block)


def _cells(traffic: Traffic) -> list[str]:
    counts = traffic.passes, traffic.bytes_per_pixel, traffic.by_convolutions
    return [*(f"{count:,.0f}" for count in counts), f"{traffic.flops / 1e9:.2f}"]
