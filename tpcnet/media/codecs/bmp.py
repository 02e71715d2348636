"""BMP, through Pillow."""

import io
from typing import BinaryIO

import numpy as np
from PIL import BmpImagePlugin, Image

from tpcnet.media.codecs import Header, metadata, vips
from tpcnet.media.formats import Format
from tpcnet.media.picture import Photo

ERRORS = vips.ERRORS


def open_photo(file: BinaryIO, name: object, kind: Format) -> Header:
    image = BmpImagePlugin.BmpImageFile(file)
    mode = {"1": "L", "P": "RGB"}.get(image.mode, image.mode)
    return Header(image.size[::-1], lambda: Photo.of(np.asarray(image.convert(mode))))


def encode(photo: Photo, kind: Format) -> bytes:
    pixels = photo.pixels(with_alpha=False, eight_bit=True)
    if photo.blob(metadata.ICC) and not photo.grey:  # a BMP carries none, and is taken for sRGB
        in_srgb = vips.image_of(pixels, photo).icc_transform("srgb", embedded=True)
        pixels = in_srgb.numpy().reshape(pixels.shape)
    Image.fromarray(pixels[..., 0] if photo.grey else pixels).save(content := io.BytesIO(), "bmp")
    return content.getvalue()
