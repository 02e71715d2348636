"""The whole-image statistics of an image that is too large to run whole."""

import math
from itertools import cycle, product

import numpy as np

from tpcnet.backends import GraphRunner
from tpcnet.config import SIDE_MULTIPLE, padded_side
from tpcnet.deploy.statistics import measuring, measuring_first_scale, parts_of
from tpcnet.pixels import Image, digest, to_network
from tpcnet.runtime import Runtime

# Wide strips sample few places, and narrow ones are largely seam. A small sample needs the places,
# and takes two widths in turn, whose errors partly cancel.
_WIDE_STRIPS, _NARROW_STRIPS, _SMALL_SAMPLE = (64,), (32, 48), 400_000
_SAMPLE_PIXELS, _ALL_SAMPLES = 1_000_000, 4_000_000
_GOLDEN = 0.618  # phases that never line up, with each other or with a pattern in the image


def survey(image: Image, runtime: Runtime, tile_pixels: int) -> Image:
    """The first scale's are measured on every pixel, and the others on patches from all over.

    The result is far more sensitive to the first scale's, which are also the cheapest to reach.
    """
    parts, size = parts_of(runtime.bare_graph), _sample_size(image, tile_pixels)
    count = math.ceil(min(_ALL_SAMPLES, image.shape[0] * image.shape[1]) / math.prod(size))
    phases = [((index + 0.5) / count, (index + 0.5) * _GOLDEN % 1) for index in range(count)]
    small = math.prod(size) < _SMALL_SAMPLE
    strips = cycle(_NARROW_STRIPS if small else _WIDE_STRIPS)
    samples = [digest(image, size, next(strips), phase) for phase in phases]
    held, mix = np.zeros(parts.length, np.float32), np.ones(parts.length, np.float32)

    deeper = slice(parts.first_scale.stop, None)
    steps = (
        (measuring_first_scale, samples, slice(parts.first_scale.start)),
        (measuring_first_scale, _cover(image, size), parts.first_scale),
        (measuring, samples, deeper),
    )
    for form, pieces, part in steps:
        held[part], mix[part] = _mean_over(pieces, runtime.form(form), held, mix)[part], 0
    if small and image.shape[0] * image.shape[1] <= _ALL_SAMPLES:
        # Small patches err by their seams, and small tiles by their edges; the mean errs less.
        held[deeper] = (held + _from_tiles(image, size, runtime.form(measuring), held))[deeper] / 2
    return held


def _mean_over(pieces: list[Image], runner: GraphRunner, held: Image, mix: Image) -> Image:
    total = sum(runner.run(to_network(piece[None]), held, mix)[-1] for piece in pieces)
    return np.asarray(total) / len(pieces)


def _from_tiles(image: Image, size: tuple[int, int], runner: GraphRunner, held: Image) -> Image:
    """Gram matrices from tiles of two sizes, extrapolated to as little edge as the image has."""
    rows, columns = (
        _even_share(side, padded_side(math.ceil(length / 2)))
        for side, length in zip(image.shape, size, strict=False)
    )
    large, half = (
        _mean_over(_cover(image, each), runner, held, 0 * held) / math.prod(map(padded_side, each))
        for each in (size, (rows, columns))
    )
    edges = [1 / each[0] + 1 / each[1] for each in (image.shape, size, (rows, columns))]
    per_pixel = large + (large - half) * (edges[1] - edges[0]) / (edges[2] - edges[1])
    return per_pixel * math.prod(map(padded_side, size))


def _sample_size(image: Image, tile_pixels: int) -> tuple[int, int]:
    """One that also divides the image nearly evenly, so that one shape is compiled for both."""
    height, width = image.shape[:2]
    pixels = min(tile_pixels, _SAMPLE_PIXELS)
    rows = _even_share(height, max(math.isqrt(pixels), pixels // padded_side(width)))
    return rows, _even_share(width, pixels // padded_side(rows))


def _even_share(side: int, most: int) -> int:
    count = math.ceil(side / (most // SIDE_MULTIPLE * SIDE_MULTIPLE))
    return min(side, padded_side(math.ceil(side / count)))


def _cover(image: Image, size: tuple[int, int]) -> list[Image]:
    starts = (
        [min(start, side - length) for start in range(0, side, length)]
        for side, length in zip(image.shape, size, strict=False)
    )
    return [image[top : top + size[0], left : left + size[1]] for top, left in product(*starts)]
