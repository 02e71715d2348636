"""The frames on which an artefact is checked when the user brings none."""

import functools
import math
from dataclasses import dataclass, field, replace

import numpy as np
import pyvips

from tpcnet.core.hardware import free_memory, require_memory
from tpcnet.core.pixels import Image
from tpcnet.core.sources import SAMPLE_PHOTO

FULL_HD = (1080, 1920)
CHECK_BYTES_PER_PIXEL = 2000  # a graph and the reference, one after the other
ONE_RUNTIME_BYTES_PER_PIXEL = 1400
_MOST_CHECKED_PIXELS = 2160 * 3840


@dataclass(frozen=True)
class Case:
    name: str
    images: Image = field(repr=False)  # N×H×W×3
    is_photo: bool = True  # other frames need only come out finite

    def __str__(self) -> str:
        count, height, width, _ = self.images.shape
        return f"{self.name} ({count} of {height}x{width})"


def fit(photo: Image, size: tuple[int, int]) -> Image:
    """Cropped or mirrored to `size`. Resizing would smooth away the noise of a dark photo."""
    margins = [(0, max(0, wanted - side)) for wanted, side in zip(size, photo.shape, strict=False)]
    grown = np.pad(photo, [*margins, (0, 0)], mode="symmetric")
    top, left = (grown.shape[0] - size[0]) // 2, (grown.shape[1] - size[1]) // 2
    return np.ascontiguousarray(grown[top : top + size[0], left : left + size[1]])


@functools.cache
def _sample() -> Image:
    return np.asarray(pyvips.Image.jpegload_buffer(SAMPLE_PHOTO.read_bytes()).numpy())


def dark_photo(size: tuple[int, int], exposure: float = 1.0) -> Image:
    return np.rint(fit(_sample(), size) * np.float32(exposure)).clip(0, 255).astype(np.uint8)


def dark_ramp(size: tuple[int, int]) -> Image:
    """A few levels, smoothly: what bands and darkens first in low precision."""
    noise = np.random.default_rng(1).normal(0, 0.5, (*size, 3))
    return (np.linspace(0, 10, size[0])[:, None, None] + noise).clip(0).round().astype(np.uint8)


def extreme_frames(size: tuple[int, int]) -> list[Case]:
    black = np.zeros((1, *size, 3), np.uint8)
    star = black.copy()
    star[0, size[0] // 2, size[1] // 2] = 255
    frames = {"all black": black, "all white": black + 255, "one bright pixel": star}
    return [Case(name, frame, is_photo=False) for name, frame in frames.items()]


def standard_cases(
    fixed_size: tuple[int, int] | None, full_hd: bool, photos: list[Case] | None = None
) -> list[Case]:
    """None has the size or the batch at which graphs are traced, unless the graph is fixed."""
    if fixed_size:
        require_memory((1, *fixed_size), CHECK_BYTES_PER_PIXEL, "checking parity")
        photos = photos or [Case("sample photo", dark_photo(fixed_size)[None])]
        fitted = [Case(case.name, fit(case.images[0], fixed_size)[None]) for case in photos]
        return fitted + extreme_frames(fixed_size)
    cases = list(photos or [])
    for case in cases:
        require_memory(case.images.shape, CHECK_BYTES_PER_PIXEL, f"checking {case.name}")
    if not cases:
        exposures = np.stack([dark_photo((93, 130), exposure) for exposure in (0.3, 1, 3)])
        cases = [Case("sample photo", dark_photo((296, 216))[None]), Case("3 exposures", exposures)]
    if full_hd:
        cases.append(Case(f"{cases[0].name}, mirrored", fit(cases[0].images[0], FULL_HD)[None]))
    return cases + extreme_frames((72, 88))


def full_size_cases(size: tuple[int, int], photos: list[Case] | None, fixed: bool) -> list[Case]:
    """For what grows with the size: sums over a photo, and the contrast of one pixel with the rest.

    Unless the graph is `fixed`, they shrink to 4K's pixels, and to what the memory holds.
    """
    if fixed:
        require_memory((1, *size), ONE_RUNTIME_BYTES_PER_PIXEL, "checking parity")
    else:
        most = min(_MOST_CHECKED_PIXELS, free_memory() / ONE_RUNTIME_BYTES_PER_PIXEL)
        scale = min(1.0, math.sqrt(most / math.prod(size)))
        size = math.ceil(size[0] * scale), math.ceil(size[1] * scale)
    name, photo = (photos[0].name, photos[0].images[0]) if photos else ("sample photo", _sample())
    return [Case(f"{name}, fitted", fit(photo, size)[None]), extreme_frames(size)[-1]]


def within_sizes(
    cases: list[Case], smallest: tuple[int, int], largest: tuple[int, int]
) -> list[Case]:
    """Each image alone, cropped or mirrored to a size that an engine serves."""

    def served(image: Image) -> Image:
        height, width = np.clip(image.shape[:2], smallest, largest).tolist()
        return fit(image, (height, width))[None]

    return [replace(case, images=served(image)) for case in cases for image in case.images]
