"""A decoded photo, with all that must reach its result."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tpcnet.pixels import Image

Metadata = dict[str, tuple[int, Any]]  # libvips's fields: a name, to a type and a value

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_ROWS_AT_ONCE = 256  # floats of a whole huge photo would take gigabytes


@dataclass(frozen=True)
class Photo:
    rgb: Image  # H×W×3, uint8 or uint16, upright
    alpha: Image | None = None  # H×W
    grey: bool = False
    metadata: Metadata = field(default_factory=dict)
    resolution: tuple[float, float] = (72 / 25.4, 72 / 25.4)  # pixels per millimetre
    bits: int = 16  # how many of a uint16's the file had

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
