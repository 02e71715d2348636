"""A huge image in tiles that share its statistics and its sampling grid, and so show no seam."""

import functools
import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise, product

from tpcnet.backends.contract import Runner, Task
from tpcnet.core.config import SIDE_MULTIPLE, padded_side
from tpcnet.core.pixels import Image, from_network, to_network
from tpcnet.graph.grid import grid_of
from tpcnet.inference.capacity import Fits
from tpcnet.inference.survey import survey

HALO = 48  # past it, what a pixel can reach is below a grey level


@dataclass(frozen=True)
class Span:
    """Along one axis: what a tile reads, and the part of that which it keeps."""

    read: slice
    kept: slice

    @property
    def within(self) -> slice:
        return slice(self.kept.start - self.read.start, self.kept.stop - self.read.start)


def enhance_in_tiles(
    image: Image, runner: Runner, fits: Fits
) -> Iterator[tuple[tuple[slice, slice], Image]]:
    """Each part of an H×W×3 image: where it lies, and its result as unclipped floats."""
    whole = padded_side(image.shape[0]), padded_side(image.shape[1])
    held = survey(image, runner, fits)
    for rows, columns in product(*lay_out(whole, fits)):
        tile = image[rows.read, columns.read]
        grid = grid_of((rows.read.start, columns.read.start), whole)
        batch = runner.run(Task.TILE, to_network(tile[None]), held, grid)[0]
        result = from_network(batch, *tile.shape[:2])
        yield (rows.kept, columns.kept), result[0, rows.within, columns.within]


def lay_out(whole: tuple[int, int], fits: Fits) -> tuple[list[Span], list[Span]]:
    """Tiles of one shape, since each shape is compiled, with the least area in all."""
    # A tile that is cut from its side must keep more than a halo of its own.
    widths = range(min(whole[1], 3 * HALO + SIDE_MULTIPLE), whole[1] + 1, SIDE_MULTIPLE)

    @functools.cache
    def columns_at(height: int) -> int:
        if not fits(height, widths[0]):
            return 0
        widest = widths[bisect_left(widths, True, key=lambda width: not fits(height, width)) - 1]
        return 1 if widest == whole[1] else math.ceil((whole[1] - 2 * HALO) / (widest - 2 * HALO))

    best = math.inf, 0, 0
    for rows in range(1, whole[0] // (2 * HALO) + 2):
        if (whole[0] + 2 * HALO * (rows - 1)) * whole[1] >= best[0]:
            break  # more rows only add halos
        if columns := columns_at(height := _tile_side(whole[0], rows)):
            area = rows * height * columns * _tile_side(whole[1], columns)
            best = min(best, (area, rows, columns))
    return _spans(whole[0], best[1]), _spans(whole[1], best[2])


def _tile_side(side: int, count: int) -> int:
    return min(side, padded_side(math.ceil((side + 2 * HALO * (count - 1)) / count)))


def _spans(side: int, count: int) -> list[Span]:
    length = _tile_side(side, count)
    starts = [min(index * (length - 2 * HALO), side - length) for index in range(count)]
    cuts = [0, *((first + length + second) // 2 for first, second in pairwise(starts)), side]
    return [
        Span(slice(start, start + length), slice(*kept))
        for start, kept in zip(starts, pairwise(cuts), strict=True)
    ]
