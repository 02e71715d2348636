"""Hold a model against the FP32 reference, and name the first layer that diverges."""

import argparse
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tpcnet.backends.model import Model
from tpcnet.backends.tensorrt.profile import Profile
from tpcnet.cli.options import add_runtime_options, make_enhancer
from tpcnet.core.pixels import run_on_images
from tpcnet.core.sources import locate
from tpcnet.errors import ModelError, require_torch
from tpcnet.graph import GraphInfo
from tpcnet.graph.session import Evaluator
from tpcnet.inference.enhancer import Enhancer
from tpcnet.media.pairs import photos_in
from tpcnet.media.photo import read_photo
from tpcnet.parity.findings import Enhance
from tpcnet.parity.gates import describe_gate
from tpcnet.parity.probes import Case, standard_cases, within_sizes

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
    photos = [
        Case(str(file), read_photo(file).srgb(rounded=True)[None])
        for file in photos_in(options.images)
    ]
    enhancer = None
    if source.kind == "onnx" and {options.backend, options.precision, options.device} == {"auto"}:
        # With no runtime named, a graph is judged as written, with FP16 really rounded.
        model = Model(source)
        enhance: Enhance = Evaluator(model.graph).enhance
        precision = model.graph.info.precision
    else:
        enhancer = make_enhancer(options)
        model = enhancer.runner.model
        enhance = partial(run_on_images, enhancer.runner, takes_bytes=model.takes_bytes)
        precision = enhancer.choice.precision

    require_torch("verify")
    from tpcnet.parity.reference import check

    reference = _reference(options, model.info)
    cases = standard_cases(model.info.size if model.info else None, not options.quick, photos)
    if model.engine and not model.engine.info.size:
        cases = within_profiles(cases, model.engine.profiles)
    print(f"{source.path}, by the {describe_gate(precision)}:")
    failures = []
    for finding in check(enhance, precision, reference, cases):
        print(f"  {finding}", flush=True)
        failures += [] if finding.passed else [finding]
    if enhancer and precision == "int8":
        count = enhancer.runner.layers_in_int8()
        said = "it does not say" if count is None else count
        print(f"layers that {enhancer.choice.backend} ran in INT8: {said}")
    if not failures:
        print("passed")
        return 0
    print(_culprit(model, enhancer, reference, failures[0].case))
    print(f"FAILED on {len(failures)} of {len(cases)}")
    return 1


def within_profiles(cases: list[Case], profiles: list[Profile]) -> list[Case]:
    """Each profile has kernels of its own, so each gets every case."""
    return [each for at in profiles for each in within_sizes(cases, at.smallest, at.largest)]


def _culprit(model: Model, enhancer: Enhancer | None, reference: "TPCNet", case: Case) -> str:
    from tpcnet.parity.divergence import SPREAD_OUT, first_divergence

    try:
        suspect = model.graph_in(enhancer.choice.precision) if enhancer else model.graph
    except ModelError as error:
        return f"no layer can be named: {error}"
    if where := first_divergence(suspect, reference, case.images):
        return str(where)
    return f"every layer is sound: {enhancer.choice} adds the error" if enhancer else SPREAD_OUT


def _reference(options: argparse.Namespace, info: GraphInfo | None) -> "TPCNet":
    from tpcnet.model.checkpoint import load_checkpoint, weights_digest

    if info is None:
        weights = options.weights or options.model
        return load_checkpoint(weights, options.colour_space, options.output_gain)
    config = info.config
    if options.weights:
        return load_checkpoint(options.weights, config.colour_space, config.output_gain)
    shipped = load_checkpoint(output_gain=config.output_gain)
    if weights_digest(shipped) != info.weights_sha256:
        raise ModelError(
            f"{options.model} was not made from the shipped weights; "
            "name its checkpoint with --weights"
        )
    return shipped
