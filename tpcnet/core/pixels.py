"""Value ranges and layouts of images, and the distance between two."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tpcnet.core.config import padded_side
from tpcnet.errors import ImageError

Image = NDArray[Any]  # pixels, of one image or of several
Array = NDArray[Any]  # any other numbers
RunBatch = Callable[[Image], Image]  # from a batch as the network takes it, to its result


def check_shape(shape: tuple[int, ...], batches: bool = True) -> None:
    if len(shape) not in (3, 3 + batches) or shape[-1] != 3 or 0 in shape:
        raise ImageError(f"expected RGB shaped (height, width, 3), not an array of {shape}")


def check_image(image: Image, batches: bool = True) -> None:
    if not isinstance(image, np.ndarray):
        raise ImageError(f"expected a NumPy array, not {type(image).__name__}; use numpy.asarray")
    check_shape(image.shape, batches)
    if image.dtype.kind == "f":
        low, high = image.min(), image.max()
        if not 0 <= low <= high <= 1:
            raise ImageError(
                f"float pixels must lie in [0, 1], and these run from {low:g} to {high:g}; "
                "scale or clip them, or pass uint8"
            )
    elif image.dtype.kind != "u" or image.dtype.itemsize > 2:
        raise ImageError(f"expected uint8, uint16 or float pixels, not {image.dtype}; convert them")


def to_unit(image: Image) -> NDArray[np.float32]:
    """The range comes from the type, never from the values."""
    if image.dtype.kind == "f":
        return image.astype(np.float32, copy=False)
    return np.divide(image, np.iinfo(image.dtype).max, dtype=np.float32)


def from_unit(image: Image, dtype: DTypeLike) -> Image:
    clipped = np.clip(image, 0, 1)
    if np.dtype(dtype).kind != "f":
        np.rint(np.multiply(clipped, np.iinfo(np.dtype(dtype).name).max, out=clipped), out=clipped)
    return clipped.astype(dtype, order="C", copy=False)


def to_network(images: Image) -> NDArray[np.float32]:
    """N×H×W×3 of any type to N×3×H×W in [0, 1], padded with zeros as the authors do."""
    count, height, width, _ = images.shape
    batch = np.zeros((count, 3, padded_side(height), padded_side(width)), np.float32)
    white = 1 if images.dtype.kind == "f" else np.iinfo(images.dtype).max
    np.divide(images.transpose(0, 3, 1, 2), white, batch[:, :, :height, :width], dtype=np.float32)
    return batch


def from_network(batch: Image, height: int, width: int) -> Image:
    return batch[:, :, :height, :width].transpose(0, 2, 3, 1)


def as_input(images: Image, takes_bytes: bool) -> Image:
    if not takes_bytes:
        return to_network(images)
    if images.dtype != np.uint8:
        raise ImageError(
            f"this graph takes uint8 only, and would cut {images.dtype} pixels to 8 bits; "
            "use a graph exported without --uint8"
        )
    return np.ascontiguousarray(images)


def run_on_images(runner: RunBatch, images: Image, takes_bytes: bool = False) -> Image:
    """N×H×W×3 through a runner and back: unclipped floats, or the bytes that the graph gives."""
    output = runner(as_input(images, takes_bytes))
    return output if takes_bytes else from_network(output, *images.shape[1:3])


def digest(
    image: Image, size: tuple[int, int], strip: int, phases: tuple[float, float] = (0.5, 0.5)
) -> Image:
    """At most `size` of an H×W×3 image: patches from all over it, each where it belongs.

    Unlike a smaller copy it keeps the noise and the detail, and so the network's statistics.
    `phases`, from 0 to 1, move the patches down and across.
    """

    def lines(side: int, wanted: int, phase: float) -> Image:
        if side <= wanted:
            return np.arange(side)
        parts = np.array_split(np.arange(wanted), max(1, wanted // strip))
        gaps = (side - wanted) * (np.arange(len(parts)) + phase) / len(parts)
        return np.concatenate([part + int(gap) for part, gap in zip(parts, gaps, strict=True)])

    rows, columns = map(lines, image.shape[:2], size, phases)
    return image[rows].take(columns, 1)


def psnr(first: Image, second: Image) -> float:
    """In dB, over all channels."""
    error = float(np.mean(np.square(to_unit(first) - to_unit(second)), dtype=np.float64))
    return math.inf if error == 0 else -10 * math.log10(error)
