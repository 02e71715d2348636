"""Time every usable backend and precision against the stock ways to run the network."""

import argparse
from pathlib import Path
from typing import Any

from tpcnet.backends import BACKENDS, DEVICES, PRECISIONS
from tpcnet.bench.benchmark import benchmark
from tpcnet.cli.console import print_table
from tpcnet.cli.options import add_checkpoint_options, arguments_for, number, size

_SLOWEST = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--size",
        type=size,
        action="append",
        metavar="HxW",
        help="default: 256x256 400x600 720p 1080p; with --device cuda, 256x256 1080p 4k",
    )
    parser.add_argument("--backend", choices=("auto", *BACKENDS), action="append", default=[])
    parser.add_argument("--device", choices=("auto", *DEVICES), default="auto", help="default: all")
    parser.add_argument("--precision", choices=PRECISIONS, action="append", help="default: all")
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
    if profiled := [row for row in result.rows if row["kernels"]]:
        _print_profile(next(row for row in profiled if row["size"] == profiled[-1]["size"]))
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
    table = [[*columns, *["kernels ms", "vs stock kernels"] * on_gpu, "parity", "vs best stock"]]
    for row in rows:
        ratio, psnr = row["ratio_to_best_stock"], row["parity_psnr"]
        parity = "NaN" if row["parity_largest"] is None else f"{row['parity_largest']:.0e}"
        parity = f"{psnr:.1f} dB" if psnr and row["precision"] != "fp32" else parity
        table.append(
            [
                *(pattern.format(**row) for pattern in columns.values()),
                *[f"{row['kernel_ms']:.2f}" if row["kernel_ms"] else "-"] * on_gpu,
                *[_times(row["kernel_ratio_to_best_stock"])] * on_gpu,
                parity if row["within_gate"] else f"FAILS {parity}",
                _times(ratio),
            ]
        )
    print_table(table, text_columns=3)


def _times(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else "-"


def _print_profile(row: dict[str, Any]) -> None:
    kernels = sorted(row["kernels"], key=lambda each: -each["seconds"])
    total = sum(each["seconds"] for each in kernels)
    print("the slowest kernels of {backend} {precision} at {size}; the JSON has all:".format(**row))
    table = [["kernel, by its last node", "ms", "share", "GB/s"]]
    for name, seconds, moved in (each.values() for each in kernels[:_SLOWEST]):
        speed = moved / seconds / 1e9
        table.append([name, f"{1000 * seconds:.3f}", f"{seconds / total:.1%}", f"{speed:.0f}"])
    print_table(table)
