"""Hold a model against the FP32 reference, and name the first layer that diverges."""

import argparse
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tpcnet.cli.options import add_runtime_options, make_enhancer
from tpcnet.deploy.cache import graph_for
from tpcnet.deploy.graph import Graph, load_graph
from tpcnet.deploy.parity import describe_gate
from tpcnet.deploy.probes import Case, standard_cases
from tpcnet.deploy.session import Evaluator
from tpcnet.errors import ModelError, require_torch
from tpcnet.media.pairs import photos_under
from tpcnet.media.photo import read_photo
from tpcnet.pixels import Runner, run_on_images
from tpcnet.sources import locate

if TYPE_CHECKING:
    from tpcnet.model import TPCNet


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", nargs="?", type=Path, metavar="MODEL", help="default: the shipped one"
    )
    parser.add_argument("--images", nargs="+", type=Path, default=[], help="photos or folders")
    parser.add_argument("--weights", type=Path, help="the checkpoint that a graph was made from")
    parser.add_argument("--quick", action="store_true", help="leave out the 1080p frame")
    add_runtime_options(parser)


def run(options: argparse.Namespace) -> int:
    source = locate(options.model, options.colour_space, options.output_gain)
    folders = (photos_under(path) if path.is_dir() else [path] for path in options.images)
    photos = [Case(str(file), read_photo(file).rgb[None]) for files in folders for file in files]
    graph = load_graph(source.path) if source.kind == "onnx" else None
    if graph and {options.backend, options.precision, options.device} == {"auto"}:
        # With no runtime named, a graph is judged as written, with FP16 really rounded.
        enhancer, precision = None, graph.info.precision
        runner: Runner = Evaluator(graph)
    else:
        enhancer = make_enhancer(options)
        runner, precision = enhancer.runner, enhancer.choice.precision

    require_torch("verify")
    from tpcnet.deploy.divergence import SPREAD_OUT, first_divergence
    from tpcnet.deploy.verify import check

    reference = _reference(options, graph)
    info = graph.info if graph else None
    enhance = partial(run_on_images, runner, takes_bytes=bool(info and info.uint8))
    cases = standard_cases(info.size if info else None, not options.quick, photos)
    print(f"{source.path}, by the {describe_gate(precision)}:")
    failures = []
    for finding in check(enhance, precision, reference, cases):
        print(f"  {finding}", flush=True)
        failures += [] if finding.passed else [finding]
    if not failures:
        print("passed")
        return 0
    suspect = graph_for(enhancer.source if enhancer else source)
    where = first_divergence(suspect, reference, failures[0].case.images)
    elsewhere = (
        f"every layer is sound: {enhancer.choice} adds the error" if enhancer else SPREAD_OUT
    )
    print(where or elsewhere)
    print(f"FAILED on {len(failures)} of {len(cases)}")
    return 1


def _reference(options: argparse.Namespace, graph: Graph | None) -> "TPCNet":
    from tpcnet.model.checkpoint import load_checkpoint, weights_digest

    if graph is None:
        weights = options.weights or options.model
        return load_checkpoint(weights, options.colour_space, options.output_gain)
    config = graph.info.config
    if options.weights:
        return load_checkpoint(options.weights, config.colour_space, config.output_gain)
    shipped = load_checkpoint(output_gain=config.output_gain)
    if weights_digest(shipped) != graph.info.weights_sha256:
        raise ModelError(
            f"{options.model} was not made from the shipped weights; "
            "name its checkpoint with --weights"
        )
    return shipped
