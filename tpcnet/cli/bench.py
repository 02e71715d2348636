"""Time every usable backend and precision against the stock ways to run the network."""

import argparse
from pathlib import Path
from typing import Any

from tpcnet.backends import BACKENDS, DEVICES
from tpcnet.cli.console import note, print_table
from tpcnet.cli.options import EXPORTED_GRAPH, add_checkpoint_options, number, size
from tpcnet.core import hardware
from tpcnet.core.files import check_output, write_atomically, write_json
from tpcnet.core.pixels import from_unit, run_on_images, to_unit
from tpcnet.core.sources import locate
from tpcnet.errors import require, require_torch
from tpcnet.export.traced import graph_for, traced
from tpcnet.graph import GraphInfo, load_graph
from tpcnet.media.photo import read_photo
from tpcnet.parity.probes import CHECK_BYTES_PER_PIXEL, dark_photo, fit

_SIZES = [(256, 256), (400, 600), (720, 1280), (1080, 1920)]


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
    source = locate(options.weights, options.colour_space, options.output_gain)
    picture = options.json.with_name(f"{options.json.name.removesuffix('.json')}.png")
    for path in (options.json, picture):
        check_output(path, filter(None, [source.path, options.image]))
    photo = options.image and from_unit(to_unit(read_photo(options.image).srgb()), "uint8")
    require_torch("the benchmark")
    require("matplotlib", "export", "the benchmark")
    from tpcnet.bench import report
    from tpcnet.bench.contenders import Setup, usable
    from tpcnet.bench.latency import time_all
    from tpcnet.core.config import ModelConfig
    from tpcnet.export.flops import count_cost
    from tpcnet.export.rewrites import simplify
    from tpcnet.model import TPCNet
    from tpcnet.model.checkpoint import load_source, weights_digest
    from tpcnet.parity.reference import reference_runner

    reference = load_source(source)
    backends = [] if "auto" in options.backend else options.backend
    contenders = list(
        usable(backends, options.device, not options.no_compile, source.is_default, note)
    )
    exported = None
    if any(contender.form == "plain export" for contender in contenders):
        traced(source, plain=True)  # once here, and not in each worker
    if any(BACKENDS[contender.choice.backend].runs_graphs for contender in contenders):
        general = GraphInfo(reference.config, weights_digest(reference))
        if EXPORTED_GRAPH.exists() and load_graph(EXPORTED_GRAPH).info == general:
            exported = EXPORTED_GRAPH
            note(f"timing {exported}")
        else:
            graph_for(source)
    setup = Setup(source, exported, options.threads or hardware.usable_cores())

    rows, networks = [], (reference, simplify(reference)[0])
    for each in options.size or _SIZES:
        note(f"timing {len(contenders)} paths at {each[0]}x{each[1]}")
        hardware.require_memory((1, *each), CHECK_BYTES_PER_PIXEL, "the reference")
        image = dark_photo(each) if photo is None else fit(photo, each)
        expected = run_on_images(reference_runner(reference), image[None])
        timings = time_all(contenders, setup, image, expected, options.seconds)
        rows += report.records(timings, each, *(count_cost(net, each) for net in networks))

    paper = count_cost(TPCNet(ModelConfig("hvi")).eval(), (256, 256)).paper_gflops
    machine = f"{hardware.cpu_name()}, {setup.threads} threads, GPU: {hardware.gpu_name()}"
    print(machine)
    print(f"the paper's HVI model at 256x256, by the paper's convention: {paper:.2f} \"GFLOPs\"")
    _print_rows(rows)
    results = {
        "machine": machine,
        "versions": {row["backend"]: BACKENDS[row["backend"]].version() for row in rows},
        "paper_gflops": paper,
        "rows": rows,
    }
    write_json(options.json, results)
    write_atomically(picture, report.plot(rows, machine))
    print(f"wrote {options.json} and {picture}")


def _print_rows(rows: list[dict[str, Any]]) -> None:
    columns = {
        "size": "{size}",
        "path": "{form}",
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
