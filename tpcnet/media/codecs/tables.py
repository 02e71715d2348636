"""Profiles that hold tables, as CMYK's and many scanners' do, through Little CMS in libvips.

Such a photo is worked on in `WIDE`, at 16 bits, and goes back to its own profile when written.
"""

import functools

import numpy as np
import pyvips

from tpcnet.core.pixels import Image
from tpcnet.media import icc
from tpcnet.media.codecs.metadata import ICC
from tpcnet.media.gamut import D50, PRIMARIES, SRGB, SRGB_CURVE, Space

WIDE = Space.of(PRIMARIES[9], SRGB_CURVE)  # BT.2020, which holds what inks and screens show
INTERPRETATIONS = {
    icc.GREY: ("b-w", "grey16"),
    icc.RGB: ("srgb", "rgb16"),
    icc.CMYK: ("cmyk", "cmyk"),
}


def into(space: Space, pixels: Image, profile: bytes) -> Image:
    """H×W×C in `profile` to 16-bit RGB in `space`, which has sRGB's curve."""
    image = pyvips.Image.new_from_array(np.ascontiguousarray(pixels))
    if pixels.dtype == np.uint8:  # on 8 bits Little CMS takes a short cut, coarse in the shadows
        image = (image * 257).cast("ushort")
    image = image.copy(interpretation=INTERPRETATIONS[icc.model_of(profile)][1])
    lab = _with(image, profile).icc_import(embedded=True, **_rendering(profile))
    if lab.get(ICC) != profile:  # libvips has put one of its own in its place
        raise icc.BrokenProfileError("damaged")
    # Little CMS would put this half through a coarse grid too.
    light = lab.Lab2XYZ(temp=D50.tolist()).recomb(np.linalg.inv(space.colorants).tolist())
    return np.asarray(light.scRGB2sRGB(depth=16).numpy()).reshape(*pixels.shape[:2], 3)


def out_of(space: Space, rgb: Image, profile: bytes, bits: int) -> Image:
    """The reverse of `into`."""
    image = pyvips.Image.new_from_array(rgb).copy(interpretation="rgb16")
    lab = image.sRGB2scRGB().recomb(np.array(space.colorants).tolist()).XYZ2Lab(temp=D50.tolist())
    image = _with(lab, profile).icc_export(depth=bits, **_rendering(profile))
    return np.asarray(image.numpy()).reshape(*rgb.shape[:2], -1)


def has_way_back(profile: bytes) -> bool:
    """A scanner's profile only says what its values mean, not which values make a colour."""
    return not {b"B2A0", b"kTRC"}.isdisjoint(icc.tags_of(profile))


@functools.lru_cache(8)
def is_srgb(profile: bytes) -> bool:
    """As ICC's own sRGB profiles of version 4 are."""
    if icc.model_of(profile) != icc.RGB:
        return False
    levels = np.array([0, 4, 12, 32, 64, 128, 192, 255], np.uint8)
    probe = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(1, -1, 3)
    errors = into(WIDE, probe, profile).astype(int) - SRGB.convert(probe, WIDE, np.uint16)
    return bool(np.abs(errors).max() < 1.5 * 257)


def _with(image: pyvips.Image, profile: bytes) -> pyvips.Image:
    image = image.copy()
    image.set_type(pyvips.GValue.blob_type, ICC, profile)
    return image


def _rendering(profile: bytes) -> dict[str, object]:
    intent = "relative" if b"A2B1" in icc.tags_of(profile) else "perceptual"
    return {"intent": intent, "black_point_compensation": True}
