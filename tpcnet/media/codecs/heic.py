"""HEIC, through libheif. The wheel of libvips has no HEVC codec."""

import io
from typing import BinaryIO

import numpy as np
import pillow_heif

from tpcnet.media.codecs import Header, metadata
from tpcnet.media.codecs.frames import check_colours
from tpcnet.media.formats import Format, many_frames
from tpcnet.media.picture import Photo
from tpcnet.pixels import Image

ERRORS = (RuntimeError,)
_QUALITY, _LOSSLESS = 90, -1


def open_photo(file: BinaryIO, name: object, kind: Format) -> Header:
    heif = pillow_heif.open_heif(file, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    if len(heif) > 1:
        raise many_frames(name, f"a HEIC of {len(heif)} pictures")
    info, codes = heif.info, heif.info.get("nclx_profile")
    primaries = codes and check_colours(
        codes["color_primaries"], codes["transfer_characteristics"], name
    )

    def decode() -> Photo:
        pixels, bits = np.array(heif[0]), info["bit_depth"]
        fields = metadata.fields_of(info.get("exif"), info.get("xmp"), info.get("icc_profile"))
        pixels = pixels if bits == 8 else _rescaled(pixels, bits, 16)
        return Photo.of(pixels, metadata=metadata.with_wide_gamut(fields, primaries), bits=bits)

    return Header(heif.size[::-1], decode)


def encode(photo: Photo, kind: Format) -> bytes:
    pixels = photo.pixels(with_alpha=True, eight_bit=False)
    mode = ("L", "LA", "RGB", "RGBA")[pixels.shape[2] - 1]
    if pixels.dtype == np.uint16:
        bits = 10 if photo.bits <= 10 else 12
        pixels, mode = _rescaled(pixels, 16, bits), f"{mode};{bits}"
    exif, xmp = photo.blob("exif-data"), photo.blob("xmp-data")
    pillow_heif.encode(
        mode,
        pixels.shape[1::-1],
        pixels.tobytes(),
        content := io.BytesIO(),
        quality=_LOSSLESS if photo.is_transparent else _QUALITY,  # or the alpha would be altered
        exif=exif and metadata.upright_exif(exif).tobytes(),
        xmp=xmp and metadata.upright_xmp(xmp),
        icc_profile=photo.blob(metadata.ICC),
        enc_params={"preset": "fast"},
    )
    return content.getvalue()


def _rescaled(pixels: Image, bits: int, new_bits: int) -> Image:
    """So that white stays white, which a shift would not do."""
    table = np.rint(np.linspace(0, 2**new_bits - 1, 2**bits)).astype(np.uint16)
    rescaled: Image = table[pixels]
    return rescaled
