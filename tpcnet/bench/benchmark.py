"""Timing every usable backend and precision against the stock ways to run the network."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tpcnet.backends import BACKENDS, DEVICES, PRECISIONS
from tpcnet.core import hardware
from tpcnet.core.config import ModelConfig
from tpcnet.core.files import StrPath, check_output, write_atomically, write_json
from tpcnet.core.pixels import from_unit, run_on_images, to_unit
from tpcnet.core.sources import ModelSource
from tpcnet.errors import UnavailableError, require, require_torch
from tpcnet.export.traced import graph_for, traced
from tpcnet.graph import GraphInfo, load_graph
from tpcnet.media.photo import read_photo
from tpcnet.parity.probes import CHECK_BYTES_PER_PIXEL, dark_photo, fit
from tpcnet.workflows.arguments import (
    EXPORTED_GRAPH,
    Size,
    as_count,
    as_list,
    as_number,
    as_size,
    as_source,
    one_of,
    optional_path,
)

if TYPE_CHECKING:
    from tpcnet.bench.contenders import Contender
    from tpcnet.model import TPCNet

log = logging.getLogger(__name__)

_SIZES = [(256, 256), (400, 600), (720, 1280), (1080, 1920)]
_CUDA_SIZES = [(256, 256), (1080, 1920), (2160, 3840)]


@dataclass(frozen=True)
class BenchmarkResult:
    machine: str
    versions: dict[str, str]  # of each backend that was timed
    paper_gflops: float  # of the paper's HVI model at 256×256, counted as the paper does
    rows: list[dict[str, Any]]  # by size, and fastest first
    plot: Path | None

    def record(self) -> dict[str, Any]:
        """As it is written to JSON."""
        return {name: value for name, value in vars(self).items() if name != "plot"}


def benchmark(
    weights: StrPath | None = None,
    *,
    size: Size | Iterable[Size] | None = None,
    backend: str | Iterable[str] | None = None,
    device: str = "auto",
    precision: str | Iterable[str] | None = None,
    image: StrPath | None = None,
    threads: int | None = None,
    seconds: float = 5.0,
    compile: bool = True,
    json: StrPath | None = None,
    colour_space: str | None = None,
    output_gain: float | None = None,
) -> BenchmarkResult:
    """Times each way to run a checkpoint, for `seconds` at each size: `tpcnet bench`.

    Each runs in a process of its own, so a script needs `if __name__ == "__main__":`. The plot
    goes beside `json`, which is written after each size.
    engines/tpcnet.onnx is timed if it is a default export of these weights.
    """
    source = as_source("weights", weights, colour_space, output_gain)
    source.require_checkpoint()
    sizes = _sizes(size) or (_CUDA_SIZES if device == "cuda" else _SIZES)
    backends = [one_of("backend", name, ("auto", *BACKENDS)) for name in as_list(backend)]
    precisions = [one_of("precision", name, PRECISIONS) for name in as_list(precision)]
    one_of("device", device, ("auto", *DEVICES))
    threads = hardware.usable_cores() if threads is None else as_count("threads", threads)
    seconds, image = as_number("seconds", seconds), optional_path("image", image)
    json = optional_path("json", json)
    plot = json and json.with_name(f"{json.name.removesuffix('.json')}.png")
    for path in filter(None, (json, plot)):
        check_output(path, filter(None, [source.path, image]))
    photo = from_unit(to_unit(read_photo(image).srgb()), "uint8") if image else None
    require_torch("the benchmark")
    require("matplotlib", "export", "the benchmark")
    from tpcnet.bench import report
    from tpcnet.bench.contenders import Setup, usable
    from tpcnet.bench.latency import time_all
    from tpcnet.export.flops import count_cost
    from tpcnet.export.rewrites import simplify
    from tpcnet.model import TPCNet
    from tpcnet.model.checkpoint import load_source
    from tpcnet.parity.reference import reference_runner

    reference, named = load_source(source), [] if "auto" in backends else backends
    contenders = list(usable(named, device, compile, source.is_default, log.info))
    contenders = [
        each for each in contenders if each.choice.precision in (precisions or PRECISIONS)
    ]
    if not contenders:
        raise UnavailableError(f"nothing here runs in {' or '.join(precisions)}; see tpcnet info")
    setup = Setup(source, _prepare_graphs(contenders, source, reference), threads)
    networks = reference, simplify(reference)[0]
    result = BenchmarkResult(
        f"{hardware.cpu_name()}, {threads} threads, GPU: {hardware.gpu_name()}",
        {},
        count_cost(TPCNet(ModelConfig("hvi")).eval(), (256, 256)).paper_gflops,
        [],
        plot,
    )
    for each in sizes:
        log.info("timing %d paths at %dx%d", len(contenders), *each)
        hardware.require_memory((1, *each), CHECK_BYTES_PER_PIXEL, "the reference")
        frame = dark_photo(each) if photo is None else fit(photo, each)
        expected = run_on_images(reference_runner(reference), frame[None])
        timings = time_all(contenders, setup, frame, expected, seconds)
        rows = report.records(timings, each, *(count_cost(net, each) for net in networks))
        result.rows.extend(rows)
        result.versions.update({row["backend"]: BACKENDS[row["backend"]].version() for row in rows})
        if json and rows:
            write_json(json, result.record())
    if not result.rows:
        raise UnavailableError(
            "every process that was to be timed failed, as the warnings say; "
            'a script must call benchmark() under `if __name__ == "__main__":`'
        )
    if plot:
        write_atomically(plot, report.plot(result.rows, result.machine))
    return result


def _sizes(given: Size | Iterable[Size] | None) -> list[tuple[int, int]]:
    several = as_list(given)
    is_one = any(isinstance(each, Integral) for each in several)
    return [as_size(each) for each in ([tuple(several)] if is_one else several)]


def _prepare_graphs(
    contenders: list["Contender"], source: ModelSource, reference: "TPCNet"
) -> Path | None:
    """Traces once here, and not in each worker. Gives the user's export if that is to be timed."""
    from tpcnet.model.checkpoint import weights_digest

    if any(contender.variant == "plain export" for contender in contenders):
        traced(source, plain=True)
    if not any(BACKENDS[contender.choice.backend].runs_graphs for contender in contenders):
        return None
    general = GraphInfo(reference.config, weights_digest(reference))
    if EXPORTED_GRAPH.exists() and load_graph(EXPORTED_GRAPH).info == general:
        log.info("timing %s", EXPORTED_GRAPH)
        return EXPORTED_GRAPH
    graph_for(source)
    return None
