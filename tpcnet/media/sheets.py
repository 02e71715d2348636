"""Contact sheets: rows of pictures side by side."""

from pathlib import Path

import numpy as np
import pyvips

from tpcnet.core.pixels import Image, from_unit
from tpcnet.media.codecs.colour import for_eight_bits
from tpcnet.media.codecs.metadata import ICC, fields_of
from tpcnet.media.photo import Photo, write_photo

_CELL, _COMPARED = (400, 300), (2000, 2000)


def thumbnail(image: Image, box: tuple[int, int] = _CELL, size: str = "both") -> Image:
    image = from_unit(image, np.uint8) if image.dtype.kind == "f" else image
    eight_bit = Photo(image).pixels(with_alpha=False, eight_bit=True)
    small = pyvips.Image.new_from_array(eight_bit).thumbnail_image(box[0], height=box[1], size=size)
    return np.asarray(small.numpy()).reshape(small.height, small.width, 3)


def side_by_side(before: Photo, after: Photo) -> Photo:
    """For sharing: of the metadata it has only the colour profile."""
    before, after = for_eight_bits(before), for_eight_bits(after)
    halves = [thumbnail(photo.rgb, _COMPARED, "down") for photo in (before, after)]
    profile = fields_of(icc=after.blob(ICC))
    return Photo(np.hstack(halves), grey=after.grey, metadata=profile, space=after.space)


def write_sheet(rows: list[list[Image]], path: Path) -> None:
    cells = [pyvips.Image.new_from_array(cell) for row in rows for cell in row]
    sheet = pyvips.Image.arrayjoin(cells, across=len(rows[0]), shim=4, background=[255])
    write_photo(Photo(np.asarray(sheet.numpy()).reshape(sheet.height, sheet.width, 3)), path)
