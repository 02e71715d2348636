"""BMP, through Pillow."""

import io
import struct
from typing import BinaryIO

import numpy as np
import pyvips
from PIL import BmpImagePlugin, Image

from tpcnet.media.codecs import Header, metadata
from tpcnet.media.codecs.colour import Source, photo_of
from tpcnet.media.formats import Format
from tpcnet.media.picture import Photo

ERRORS = (pyvips.Error,)
# The end of the file's header, and from the longest header of a bitmap: its size, how it gives
# its colours, and the place and size of its profile.
_FILE_HEADER_BYTES, _VERSION_5 = 14, struct.Struct("<I52x4s52xII4x")


def open_photo(file: BinaryIO, name: object, kind: Format) -> Header:
    image = BmpImagePlugin.BmpImageFile(file)
    mode = {"1": "L", "P": "RGB"}.get(image.mode, image.mode)

    def decode() -> Photo:
        pixels = np.atleast_3d(np.asarray(image.convert(mode)))
        return photo_of(Source(name, pixels, metadata.fields_of(icc=_profile(file))))

    return Header(image.size[::-1], decode)


def _profile(file: BinaryIO) -> bytes | None:
    file.seek(_FILE_HEADER_BYTES)
    head = file.read(_VERSION_5.size).ljust(_VERSION_5.size)
    header_bytes, colours, start, size = _VERSION_5.unpack(head)
    if (header_bytes, colours) != (_VERSION_5.size, b"DEBM"):
        return None
    file.seek(_FILE_HEADER_BYTES + start)
    return file.read()[:size]


def encode(photo: Photo, kind: Format) -> bytes:
    """In sRGB, since few programs look for a profile in a BMP."""
    in_srgb = Photo(photo.space.to_srgb(photo.rgb, np.uint8), grey=photo.grey)
    pixels = in_srgb.pixels(with_alpha=False, eight_bit=True)
    Image.fromarray(pixels[..., 0] if photo.grey else pixels).save(content := io.BytesIO(), "bmp")
    return content.getvalue()
