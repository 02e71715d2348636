"""The whole-image statistics of an image that is too large to run whole."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import cycle, product

import numpy as np

from tpcnet.backends.contract import Runner, Task
from tpcnet.core.config import SIDE_MULTIPLE, padded_side
from tpcnet.core.pixels import Array, Image, digest, to_network
from tpcnet.inference.capacity import Fits

# Wide strips sample few places, and narrow ones are largely seam. A small sample needs the places,
# and takes two widths in turn, whose errors partly cancel.
_WIDE_STRIPS, _NARROW_STRIPS, _SMALL_SAMPLE = (64,), (32, 48), 400_000
_SAMPLE_PIXELS, _ALL_SAMPLES = 1_000_000, 4_000_000
_GOLDEN = 0.618  # phases that never line up, with each other or with a pattern in the image


def survey(image: Image, runner: Runner, fits: Fits) -> Array:
    """The first scale's are measured on every pixel, and the others on patches from all over.

    The result is far more sensitive to the first scale's, which are also the cheapest to reach.
    """
    parts, size = runner.statistics_parts(), _sample_size(image, fits)
    count = math.ceil(min(_ALL_SAMPLES, image.shape[0] * image.shape[1]) / math.prod(size))
    phases = [((index + 0.5) / count, (index + 0.5) * _GOLDEN % 1) for index in range(count)]
    small = math.prod(size) < _SMALL_SAMPLE
    strips = _NARROW_STRIPS if small else _WIDE_STRIPS
    held, mix = np.zeros(parts.length, np.float32), np.ones(parts.length, np.float32)

    def samples() -> Iterator[Image]:
        """Made anew for each step, since together they may take more memory than a tile."""
        return map(partial(digest, image, size), cycle(strips), phases)

    deeper = slice(parts.first_scale.stop, None)
    steps = (
        (Task.MEASURE_FIRST_SCALE, samples(), slice(parts.first_scale.start)),
        (Task.MEASURE_FIRST_SCALE, _cover(image, size), parts.first_scale),
        (Task.MEASURE, samples(), deeper),
    )
    for task, pieces, part in steps:
        held[part], mix[part] = _mean_over(pieces, runner, task, held, mix)[part], 0
    if small and image.shape[0] * image.shape[1] <= _ALL_SAMPLES:
        # Small patches err by their seams, and small tiles by their edges; the mean errs less.
        held[deeper] = (held + _from_tiles(image, size, runner, held))[deeper] / 2
    return held


def _mean_over(
    pieces: Iterable[Image], runner: Runner, task: Task, held: Array, mix: Array
) -> Array:
    total, count = np.zeros(1, np.float32), 0
    for piece in pieces:
        total, count = total + runner.run(task, to_network(piece[None]), held, mix)[-1], count + 1
    return total / count


def _from_tiles(image: Image, size: tuple[int, int], runner: Runner, held: Array) -> Array:
    """Gram matrices from tiles of two sizes, extrapolated to as little edge as the image has."""
    rows, columns = (
        _even_share(side, padded_side(math.ceil(length / 2)))
        for side, length in zip(image.shape, size, strict=False)
    )

    def per_pixel_in(tile: tuple[int, int]) -> Array:
        mean = _mean_over(_cover(image, tile), runner, Task.MEASURE, held, 0 * held)
        runner.release()  # or it would hold the memory of both sizes
        return mean / math.prod(map(padded_side, tile))

    large, half = per_pixel_in(size), per_pixel_in((rows, columns))
    edges = [1 / each[0] + 1 / each[1] for each in (image.shape, size, (rows, columns))]
    per_pixel = large + (large - half) * (edges[1] - edges[0]) / (edges[2] - edges[1])
    return per_pixel * math.prod(map(padded_side, size))


def _sample_size(image: Image, fits: Fits) -> tuple[int, int]:
    """One that also divides the image nearly evenly, so that one shape is compiled for both."""
    (height, width), pixels = image.shape[:2], _SAMPLE_PIXELS
    while True:
        rows = _even_share(height, max(math.isqrt(pixels), pixels // padded_side(width)))
        if fits(rows, columns := _even_share(width, pixels // padded_side(rows))):
            return rows, columns
        pixels -= pixels // 32


def _even_share(side: int, most: int) -> int:
    count = math.ceil(side / (most // SIDE_MULTIPLE * SIDE_MULTIPLE))
    return min(side, padded_side(math.ceil(side / count)))


def _cover(image: Image, size: tuple[int, int]) -> list[Image]:
    starts = (
        [min(start, side - length) for start in range(0, side, length)]
        for side, length in zip(image.shape, size, strict=False)
    )
    return [image[top : top + size[0], left : left + size[1]] for top, left in product(*starts)]
