"""A batch through a runner, in as few parts as memory allows: whole, image by image, or tiles."""

import functools
from collections.abc import Callable

import numpy as np

from tpcnet.backends import Choice
from tpcnet.core.pixels import Image, from_unit, to_unit
from tpcnet.errors import ModelError
from tpcnet.inference.capacity import Capacity
from tpcnet.inference.strength import apply_strength
from tpcnet.inference.tiling import enhance_in_tiles

_BAND_PIXELS = 1 << 16  # finished at a time, so that the steps between take next to no memory


def start(images: Image, capacity: Capacity, strength: float, shallow: bool) -> Callable[[], Image]:
    """On N×H×W×3. `shallow` pixels have 8 bits, whatever their type."""
    runner, (count, height, width, _) = capacity.runner, images.shape
    finished = functools.partial(finish, strength=strength, choice=runner.choice)
    to_bytes = shallow and images.dtype != np.uint8 and runner.takes_only_bytes
    task = runner.task_for(height, width, to_bytes or images.dtype == np.uint8)

    def submit(part: Image) -> Callable[[], Image]:
        return runner.start(from_unit(to_unit(part), np.uint8) if to_bytes else part)

    if (step := capacity.images_at_once(count, height, width, task)) == count:
        pending = submit(images)
        return lambda: finished(images, pending())
    results, first = np.empty(images.shape, images.dtype), 0
    while first < count:
        if step:
            part = slice(first, first + step)
            finished(images[part], submit(images[part])(), out=results[part])
        else:
            with capacity.for_tiles(results[first].nbytes) as fits:
                for place, tile in enhance_in_tiles(images[first], runner, fits):
                    part_of_one = (slice(first, first + 1), *place)
                    finished(images[part_of_one], tile[None], out=results[part_of_one])
        first += step or 1
        if step and first < count:
            step = capacity.images_at_once(min(step, count - first), height, width, task)
    return lambda: results


def finish(
    originals: Image, results: Image, strength: float, choice: Choice, out: Image | None = None
) -> Image:
    """What a runner gave for N×H×W×3, at this strength and in the originals' type."""
    as_given = strength == 1 and results.dtype == originals.dtype == np.uint8
    if as_given and out is None:
        return results
    out = np.empty(originals.shape, originals.dtype) if out is None else out
    rows = max(1, _BAND_PIXELS // originals.shape[2])
    for index in range(len(originals)):
        for top in range(0, originals.shape[1], rows):
            band = index, slice(top, top + rows)
            result = results[band]
            if result.dtype.kind == "f" and not np.isfinite(result).all():
                raise ModelError(f"{choice} gave NaN or infinity for this image; use FP32")
            if strength != 1:
                result = apply_strength(originals[band], result, strength)
            out[band] = result if as_given else from_unit(to_unit(result), originals.dtype)
    return out
