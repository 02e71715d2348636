"""HEIC, through libheif. The wheel of libvips has no HEVC codec."""

import io
from typing import BinaryIO

import numpy as np
import pillow_heif

from tpcnet.core.pixels import Image
from tpcnet.media.codecs import Header, metadata
from tpcnet.media.codecs.boxes import Items
from tpcnet.media.codecs.colour import Source, as_stored, photo_of
from tpcnet.media.formats import Format, many_frames
from tpcnet.media.picture import Photo

ERRORS = (RuntimeError,)
_QUALITY, _LOSSLESS = 90, -1


def open_photo(file: BinaryIO, name: object, kind: Format) -> Header:
    heif = pillow_heif.open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    if len(heif) > 1:
        raise many_frames(name, f"a HEIC of {len(heif)} pictures")
    info, items = heif.info, Items(file)
    declared = items.space(name)

    def decode() -> Photo:
        bits = info["bit_depth"]
        pixels = items.in_full_range(np.atleast_3d(np.array(heif[0])), bits)
        fields = metadata.fields_of(info.get("exif"), info.get("xmp"), info.get("icc_profile"))
        return photo_of(Source(name, pixels, fields, bits, declared=declared))

    return Header(heif.size[::-1], decode)


def encode(photo: Photo, kind: Format) -> bytes:
    pixels, _, profile = as_stored(photo, kind)
    mode = ("L", "LA", "RGB", "RGBA")[pixels.shape[2] - 1]
    if pixels.dtype == np.uint16:
        bits = 10 if photo.bits <= 10 else 12
        pixels, mode = _narrowed(pixels, bits), f"{mode};{bits}"
    exif, xmp = photo.blob("exif-data"), photo.blob("xmp-data")
    pillow_heif.encode(
        mode,
        pixels.shape[1::-1],
        pixels.tobytes(),
        content := io.BytesIO(),
        quality=_LOSSLESS if photo.is_transparent else _QUALITY,  # or the alpha would be altered
        exif=exif and metadata.upright_exif(exif).tobytes(),
        xmp=xmp and metadata.upright_xmp(xmp),
        icc_profile=profile,
        enc_params={"preset": "fast"},
    )
    return content.getvalue()


def _narrowed(pixels: Image, bits: int) -> Image:
    """So that white stays white, which a shift would not do."""
    narrowed: Image = np.rint(np.linspace(0, 2**bits - 1, 2**16)).astype(np.uint16)[pixels]
    return narrowed
