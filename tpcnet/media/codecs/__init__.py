"""One module for each imaging library. Each has `open_photo` and `encode`."""

from collections.abc import Callable
from dataclasses import dataclass

from tpcnet.media.picture import Photo


@dataclass(frozen=True)
class Header:
    size: tuple[int, int]  # upright height and width
    decode: Callable[[], Photo]  # while the file is open
