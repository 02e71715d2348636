"""Contact sheets: rows of pictures side by side."""

from pathlib import Path

import numpy as np
import pyvips

from tpcnet.media.photo import Photo, write_photo
from tpcnet.pixels import Image, from_unit, to_unit

_CELL = (400, 300)


def thumbnail(image: Image) -> Image:
    eight_bit = pyvips.Image.new_from_array(from_unit(to_unit(image), np.uint8))
    small = eight_bit.thumbnail_image(_CELL[0], height=_CELL[1])
    return np.asarray(small.numpy()).reshape(small.height, small.width, 3)


def write_sheet(rows: list[list[Image]], path: Path) -> None:
    cells = [pyvips.Image.new_from_array(cell) for row in rows for cell in row]
    sheet = pyvips.Image.arrayjoin(cells, across=len(rows[0]), shim=4, background=[255])
    write_photo(Photo(np.asarray(sheet.numpy()).reshape(sheet.height, sheet.width, 3)), path)
