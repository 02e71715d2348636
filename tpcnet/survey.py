"""The whole-image statistics of an image that is too large to run whole."""

import math
from itertools import cycle, product

import numpy as np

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
    strips = cycle(_NARROW_STRIPS if math.prod(size) < _SMALL_SAMPLE else _WIDE_STRIPS)
    samples = [digest(image, size, next(strips), phase) for phase in phases]
    held, mix = np.zeros(parts.length, np.float32), np.ones(parts.length, np.float32)

    steps = (
        (measuring_first_scale, samples, slice(parts.first_scale.start)),
        (measuring_first_scale, _cover(image, size), parts.first_scale),
        (measuring, samples, slice(parts.first_scale.stop, None)),
    )
    for form, pieces, part in steps:
        runner = runtime.form(form)
        total = sum(runner.run(to_network(piece[None]), held, mix)[-1][part] for piece in pieces)
        held[part], mix[part] = total / len(pieces), 0
    return held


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
