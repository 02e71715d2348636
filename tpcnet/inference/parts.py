"""A batch through a runtime, in as few parts as memory allows: whole, image by image, or tiles."""

import functools
from collections.abc import Callable

import numpy as np

from tpcnet.backends import Choice
from tpcnet.core.pixels import Image, from_unit, to_unit
from tpcnet.errors import ModelError
from tpcnet.inference.capacity import Capacity, Copies
from tpcnet.inference.strength import apply_strength
from tpcnet.inference.tiling import enhance_in_tiles

_BAND_PIXELS = 1 << 16  # finished at a time, so that the steps between take next to no memory


def start(images: Image, capacity: Capacity, strength: float, shallow: bool) -> Callable[[], Image]:
    """On N×H×W×3. `shallow` pixels have 8 bits, whatever their type."""
    runtime, (count, height, width, _) = capacity.runtime, images.shape
    finished = functools.partial(finish, strength=strength, choice=runtime.choice)
    copies = Copies.BYTES if images.dtype == np.uint8 else Copies.FLOATS

    def submit(part: Image) -> Callable[[], Image]:
        if shallow and part.dtype != np.uint8 and runtime.takes_only_bytes:
            part = from_unit(to_unit(part), np.uint8)
        return runtime.submit(part)

    if (step := capacity.images_at_once(count, height, width, copies)) == count:
        pending = submit(images)
        return lambda: finished(images, pending())
    results, first = np.empty(images.shape, images.dtype), 0
    while first < count:
        if step:
            part = slice(first, first + step)
            finished(images[part], submit(images[part])(), out=results[part])
        else:
            with capacity.for_tiles(results[first].nbytes) as fits:
                for place, tile in enhance_in_tiles(images[first], runtime, fits):
                    part_of_one = (slice(first, first + 1), *place)
                    finished(images[part_of_one], tile[None], out=results[part_of_one])
        first += step or 1
        if step and first < count:
            step = capacity.images_at_once(min(step, count - first), height, width, copies)
    return lambda: results


def finish(
    originals: Image, results: Image, strength: float, choice: Choice, out: Image | None = None
) -> Image:
    """What a runtime gave for N×H×W×3, at this strength and in the originals' type."""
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
