"""A decoded photo, with all that must reach its result."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tpcnet.core.pixels import Image
from tpcnet.media.gamut import SRGB, Space

Metadata = dict[str, tuple[int, Any]]  # libvips's fields: a name, to a type and a value

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_ROWS_AT_ONCE = 256  # floats of a whole huge photo would take gigabytes


@dataclass(frozen=True)
class Tabled:
    """A photo as its file had it, in a profile of tables, and the `rgb` that it was read as."""

    profile: bytes
    pixels: Image
    rgb: Image


@dataclass(frozen=True)
class Photo:
    rgb: Image  # H×W×3, uint8 or uint16, upright, in `space`
    alpha: Image | None = None  # H×W
    grey: bool = False
    metadata: Metadata = field(default_factory=dict)
    resolution: tuple[float, float] = (72 / 25.4, 72 / 25.4)  # pixels per millimetre
    bits: int = 16  # how many of a uint16's the file had
    space: Space = SRGB
    tabled: Tabled | None = None
    png_chunks: bytes = b""  # by which a PNG gave its colours
    notes: tuple[str, ...] = ()  # for the user, on what was wrong with the file
    misleads_browsers: bool = False  # they do not look where it gives its colours or its way up

    @classmethod
    def of(cls, pixels: Image, **rest: Any) -> "Photo":
        """From grey or RGB, each with or without alpha."""
        pixels = np.atleast_3d(pixels)
        colours = 1 if pixels.shape[2] < 3 else 3
        rgb = np.broadcast_to(pixels[..., :colours], (*pixels.shape[:2], 3))
        alpha = pixels[..., colours] if pixels.shape[2] > colours else None
        return cls(rgb, alpha, grey=colours == 1, **rest)

    @property
    def is_transparent(self) -> bool:
        return self.alpha is not None and bool(self.alpha.min() < np.iinfo(self.alpha.dtype).max)

    @property
    def depth(self) -> int:
        return 8 if self.rgb.dtype == np.uint8 else self.bits

    def srgb(self, rounded: bool = False) -> Image:
        """As the network needs it. An 8-bit photo may come in 16 bits, unless `rounded`."""
        if rounded and self.depth <= 8:
            return Photo(self.space.to_srgb(self.rgb, np.uint8)).pixels(False, eight_bit=True)
        return self.space.to_srgb(self.rgb)

    def blob(self, name: str) -> bytes | None:
        return self.metadata.get(name, (0, None))[1]

    def pixels(self, with_alpha: bool, eight_bit: bool) -> Image:
        """H×W×C, as a file holds them."""
        alpha = self.alpha if with_alpha else None
        dtype = np.dtype(np.uint8) if eight_bit else self.rgb.dtype
        if not self.grey and alpha is None and dtype == self.rgb.dtype:
            return np.ascontiguousarray(self.rgb)
        scale = np.float32(np.iinfo(dtype).max / np.iinfo(self.rgb.dtype).max)
        bands = (1 if self.grey else 3) + (alpha is not None)
        pixels = np.empty((*self.rgb.shape[:2], bands), dtype)
        for top in range(0, len(pixels), _ROWS_AT_ONCE):
            rows = slice(top, top + _ROWS_AT_ONCE)
            colour = self.rgb[rows] @ _LUMA if self.grey else self.rgb[rows]
            planes = [colour] if alpha is None else [colour, alpha[rows]]
            pixels[rows] = np.rint(np.dstack(planes) * scale)
        return pixels


def full_range(values: Image, bits: int, limited: bool) -> Image:
    """Values of `bits` bits, with black at 0 and white at the top of their type."""
    black, white = (16 << bits - 8, 235 << bits - 8) if limited else (0, 2**bits - 1)
    table = np.interp(np.arange(2**bits), (black, white), (0, np.iinfo(values.dtype).max))
    expanded: Image = np.rint(table).astype(values.dtype)[values]
    return expanded
