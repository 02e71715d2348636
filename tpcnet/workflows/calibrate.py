"""Choosing the layers that can go to INT8, by measuring the harm that each does alone."""

import bisect
from collections.abc import Iterator

import numpy as np

from tpcnet.core.pixels import Image, as_input, digest, to_unit
from tpcnet.errors import ModelError, ParityError
from tpcnet.graph import Graph
from tpcnet.graph.int8.arithmetic import shares
from tpcnet.graph.int8.quantise import largest_inputs, only, quantise
from tpcnet.graph.int8.ranges import Ranges
from tpcnet.graph.islands import outside_islands
from tpcnet.graph.lifting import lift
from tpcnet.graph.lifting.nodes import Convolution
from tpcnet.graph.session import Evaluator
from tpcnet.parity.gates import MAX_BRIGHTNESS_SHIFT, MIN_PSNR, measure
from tpcnet.parity.probes import dark_ramp, fit
from tpcnet.workflows.arguments import OnProgress, ignore

# Photos that calibration never saw reach further and come out worse than those that it did.
_HEADROOM, _MARGIN_DB = 1.25, 6.0
_BRIGHTNESS_MARGIN = 4  # whole dark photos shift about twice as far as the patches judged here
_NARROWEST = 8  # below it a layer fills no vector of bytes, and INT8 only adds conversions
_RANKING_PHOTOS, _RANKING_SIZE, _JUDGING_SIZE = 6, (48, 64), (96, 128)


def calibrate(graph: Graph, photos: list[Image], on_progress: OnProgress = ignore) -> Ranges:
    """As many layers as stay well inside the gate on `photos`, the most harmless first."""
    if graph.info.size:
        raise ModelError("a graph of fixed size cannot be calibrated; pass --calibrate to export")
    takes_bytes = graph.info.uint8
    largest = largest_inputs(graph, (as_input(photo[None], takes_bytes) for photo in photos))
    ranges = {name: float(f"{max(_HEADROOM * largest[name], 1e-3):.4g}") for name in _able(graph)}
    every_layer, exact = quantise(graph, ranges).proto, Evaluator(graph)

    def with_int8(layers: list[str], images: Image) -> Image:
        return to_unit(Evaluator(only(layers, graph, every_layer)).enhance(images))

    few = _batch(photos[:: -(-len(photos) // _RANKING_PHOTOS)], _RANKING_SIZE, takes_bytes)
    wanted, share_of = to_unit(exact.enhance(few)), shares(graph)
    harm = {
        name: np.square(with_int8([name], few) - wanted).mean() / share_of[name]
        for name in _reporting("ranking layers", list(ranges), on_progress)
    }
    order = sorted(harm, key=harm.__getitem__)

    judged = _batch(photos, _JUDGING_SIZE, takes_bytes)
    expected = to_unit(exact.enhance(judged))

    def too_harmful(layers: list[str]) -> bool:
        parity = measure(with_int8(layers, judged), expected)
        close = parity.psnr >= MIN_PSNR["int8"] + _MARGIN_DB
        return not (close and parity.brightness <= MAX_BRIGHTNESS_SHIFT / _BRIGHTNESS_MARGIN)

    count = bisect.bisect_left(range(len(order)), True, key=lambda at: too_harmful(order[: at + 1]))
    chosen = order[:count]
    # One layer that shifts the brightness need not keep out those ranked after it.
    for name in _reporting("trying other layers", order[count + 1 :], on_progress):
        if not too_harmful([*chosen, name]):
            chosen.append(name)
    if not chosen:
        raise ParityError("no layer of this model stays within the INT8 gate; use FP16")
    layers = {name: value for name, value in ranges.items() if name in chosen}
    return Ranges(graph.info.weights_sha256, graph.info.form, layers)


def _reporting(phase: str, layers: list[str], on_progress: OnProgress) -> Iterator[str]:
    for done, layer in enumerate(layers, 1):
        yield layer
        on_progress(phase, done, len(layers))


def _able(graph: Graph) -> list[str]:
    """Dense convolutions outside the FP32 islands. Depthwise ones hold little of the arithmetic."""
    rounded = outside_islands(graph)
    return [
        layer.name
        for layer in lift(graph).all_of(Convolution)
        if min(layer.kernel.shape[:2]) >= _NARROWEST and layer.onnx_nodes[-1].output[0] in rounded
    ]


def _batch(photos: list[Image], size: tuple[int, int], takes_bytes: bool) -> Image:
    digests = [fit(digest(photo, size, 16), size) for photo in photos] + [dark_ramp(size)]
    return np.stack(digests if takes_bytes else list(map(to_unit, digests)))
