"""Time every usable backend and precision against the stock ways to run the network."""

import argparse
from pathlib import Path
from typing import Any

from tpcnet.backends import BACKENDS, DEVICES
from tpcnet.bench.benchmark import benchmark
from tpcnet.cli.console import print_table
from tpcnet.cli.options import add_checkpoint_options, arguments_for, number, size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--size",
        type=size,
        action="append",
        metavar="HxW",
        help="default: 256x256 400x600 720p 1080p",
    )
    parser.add_argument("--backend", choices=("auto", *BACKENDS), action="append", default=[])
    parser.add_argument("--device", choices=("auto", *DEVICES), default="auto", help="default: all")
    parser.add_argument(
        "--json",
        type=Path,
        default=Path("benchmarks/results/latency.json"),
        help="the plot goes beside it; default: %(default)s",
    )
    parser.add_argument("--weights", type=Path, help="a checkpoint; default: the shipped one")
    parser.add_argument("--image", type=Path, help="a dark photo; default: the sample")
    parser.add_argument("--threads", type=number(int), help="default: one for each core")
    parser.add_argument(
        "--seconds", type=number(float), default=5.0, help="for each row; default: 5"
    )
    parser.add_argument(
        "--no-compile", action="store_true", help="leave out torch.compile, which takes minutes"
    )
    add_checkpoint_options(parser)


def run(options: argparse.Namespace) -> None:
    result = benchmark(**arguments_for(benchmark, options), compile=not options.no_compile)
    print(result.machine)
    paper = result.paper_gflops
    print(f"the paper's HVI model at 256x256, by the paper's convention: {paper:.2f} \"GFLOPs\"")
    _print_rows(result.rows)
    print(f"wrote {options.json} and {result.plot}")


def _print_rows(rows: list[dict[str, Any]]) -> None:
    columns = {
        "size": "{size}",
        "path": "{variant}",
        "runs on": "{backend} {precision} {device}",
        "parameters": "{parameters:,}",
        "GFLOPs": "{gflops:.1f}",
        "median ms": "{median_ms:.1f}",
        "p95 ms": "{p95_ms:.1f}",
        "frames/s": "{frames_per_second:.2f}",
        "peak MB": "{peak_megabytes:.0f}",
    }
    on_gpu = any(row["kernel_ms"] for row in rows)
    table = [[*columns, *["kernels ms"] * on_gpu, "parity", "vs best stock"]]
    for row in rows:
        ratio, psnr = row["ratio_to_best_stock"], row["parity_psnr"]
        parity = "NaN" if row["parity_largest"] is None else f"{row['parity_largest']:.0e}"
        parity = f"{psnr:.1f} dB" if psnr and row["precision"] != "fp32" else parity
        table.append(
            [
                *(pattern.format(**row) for pattern in columns.values()),
                *[f"{row['kernel_ms']:.2f}" if row["kernel_ms"] else "-"] * on_gpu,
                parity if row["within_gate"] else f"FAILS {parity}",
                f"{ratio:.2f}x" if ratio else "-",
            ]
        )
    print_table(table, text_columns=3)
