"""A benchmark's results as records, and as a plot."""

import io
from dataclasses import asdict
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tpcnet.backends.torch import is_simplified
from tpcnet.bench.contenders import OURS
from tpcnet.bench.latency import Timing, best_stock, best_stock_kernels
from tpcnet.core.files import json_number
from tpcnet.export.flops import Cost

Record = dict[str, Any]


def records(
    timings: list[Timing], size: tuple[int, int], reference: Cost, simplified: Cost
) -> list[Record]:
    rows = []
    for timing in timings:
        contender, kernels = timing.contender, timing.kernel_median
        stock = best_stock(timings, contender.choice.device)
        stock_kernels = best_stock_kernels(timings, contender.choice.device)
        rewritten = not contender.is_stock and is_simplified(contender.choice)
        rows.append(
            {
                "size": f"{size[0]}x{size[1]}",
                "variant": contender.variant,
                **asdict(contender.choice),
                "parameters": reference.parameters,
                "gflops": (simplified if rewritten else reference).gflops,
                "runs": len(timing.seconds),
                "median_ms": 1000 * timing.median,
                "p95_ms": 1000 * float(np.percentile(timing.seconds, 95)),
                "kernel_ms": kernels and 1000 * kernels,
                "frames_per_second": 1 / timing.median,
                "peak_megabytes": timing.peak_bytes / 1e6,
                "parity_psnr": json_number(timing.parity.psnr),
                "parity_largest": json_number(timing.parity.largest),
                "within_gate": timing.within_gate,
                "ratio_to_best_stock": stock.median / timing.median if stock else None,
                "kernel_ratio_to_best_stock": kernels and stock_kernels and stock_kernels / kernels,
                "kernels": [each._asdict() for each in timing.profile],
            }
        )
    return rows


def plot(rows: list[Record], title: str) -> bytes:
    sizes = list(dict.fromkeys(row["size"] for row in rows))
    labels = list(dict.fromkeys(map(_label, rows)))
    figure = Figure(figsize=(3.5 + 2.4 * len(sizes), 1.2 + 0.3 * len(labels)), layout="constrained")
    panels = figure.subplots(1, len(sizes), sharey=True, squeeze=False)[0]
    for panel, size in zip(panels, sizes, strict=True):
        shown = [row for row in rows if row["size"] == size]
        colours = ["#d95f02" if row["variant"] in OURS else "#8c96a3" for row in shown]
        places = [labels.index(_label(row)) for row in shown]
        bars = panel.barh(places, [row["median_ms"] for row in shown], color=colours)
        notes = [
            f"{row['median_ms']:.0f}" + ("" if row["within_gate"] else " (fails gate)")
            for row in shown
        ]
        panel.bar_label(bars, notes, padding=2, fontsize=8)
        panel.set(title=size, xlabel="median ms")
        panel.margins(x=0.2)
    panels[0].set_yticks(range(len(labels)), labels)
    panels[0].invert_yaxis()
    figure.suptitle(title)
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=100)
    return buffer.getvalue()


def _label(row: Record) -> str:
    return f"{row['variant']}: {row['backend']} {row['precision']} {row['device']}"
