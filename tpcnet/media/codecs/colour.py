"""Which colours a file's values mean, and how a result says the same in any format."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyvips

from tpcnet.core.pixels import Image
from tpcnet.media import icc
from tpcnet.media.codecs import is_out_of_memory, metadata, tables
from tpcnet.media.codecs.metadata import ICC
from tpcnet.media.formats import Format
from tpcnet.media.gamut import SRGB, SRGB_CURVE, Curve, Space, check_transfer
from tpcnet.media.picture import Metadata, Photo, Tabled

ADOBE_RGB = Space.of((0.64, 0.33, 0.21, 0.71, 0.15, 0.06, 0.3127, 0.3290), Curve(563 / 256))

_NEARLY_LINEAR = 0.35  # a curve's light at half its range; sRGB has 0.21


@dataclass(frozen=True)
class Source:
    """What a decoder found."""

    name: object
    pixels: Image  # grey, RGB or CMYK, each with or without alpha
    fields: Metadata
    bits: int = 16
    is_cmyk: bool = False
    declared: Space | None = None  # by the format's own means, which a usable profile overrides

    @property
    def model(self) -> str:
        return icc.CMYK if self.is_cmyk else icc.GREY if self.pixels.shape[2] < 3 else icc.RGB


def photo_of(source: Source, **rest: Any) -> Photo:
    """A profile that cannot be used is ignored, as viewers ignore it."""
    fields = dict(source.fields)
    profile, notes = fields.pop(ICC, (0, None))[1], []
    source = replace(source, fields=fields)
    if profile:
        try:
            return replace(_by_profile(source, profile), **rest)
        except icc.BrokenProfileError as error:
            notes.append(f"{source.name} has a colour profile that is {error}; it was ignored")
    if source.is_cmyk:
        press = pyvips.Image.profile_load("cmyk")
        photo = _through_tables(source, press, SRGB)
    elif source.declared is None and _exif_says_adobe_rgb(fields):
        photo = replace(_in_space(source, ADOBE_RGB), misleads_browsers=True)
    else:
        photo = _in_space(source, source.declared or SRGB)
    return replace(photo, notes=tuple(notes), **rest)


def _by_profile(source: Source, profile: bytes) -> Photo:
    check_transfer(icc.transfer_of(profile), source.name)
    model = icc.model_of(profile)
    # Browsers show grey pixels through an RGB profile too.
    if model != source.model and (model, source.model) != (icc.RGB, icc.GREY):
        raise icc.BrokenProfileError(f"for {model} pixels, not {source.model}")
    space = None if model == icc.CMYK else icc.space_of(profile)
    try:
        if space is None and not tables.is_srgb(profile):
            return _through_tables(source, profile, tables.WIDE)
    except pyvips.Error as error:
        if is_out_of_memory(error):
            raise
        raise icc.BrokenProfileError("damaged") from error
    fields = source.fields | metadata.fields_of(icc=profile)
    return _in_space(replace(source, fields=fields), space or SRGB)


def _in_space(source: Source, space: Space) -> Photo:
    if source.model == icc.GREY:
        space = Space(SRGB.colorants, space.curves[1:2] * 3)
    return Photo.of(source.pixels, metadata=source.fields, bits=source.bits, space=space)


def _through_tables(source: Source, profile: bytes, space: Space) -> Photo:
    count = {icc.GREY: 1, icc.RGB: 3, icc.CMYK: 4}
    own, rest = np.split(source.pixels, [count[source.model]], 2)
    expanded = np.broadcast_to(own, (*own.shape[:2], count[icc.model_of(profile)]))
    rgb = tables.into(space, expanded, profile)
    eight_bit = own.dtype == np.uint8
    alpha = rest[..., 0] * np.uint16(257 if eight_bit else 1) if rest.size else None
    goes_back = space is tables.WIDE and icc.model_of(profile) == source.model
    one_way = goes_back and not tables.has_way_back(profile)
    note = f"{source.name} has a colour profile that only reads colours; its result is in BT.2020"
    return Photo(
        rgb,
        alpha,
        grey=source.model == icc.GREY,
        metadata=source.fields,
        bits=8 if eight_bit else source.bits,
        space=space,
        tabled=Tabled(profile, own, rgb) if goes_back else None,
        notes=(note,) * one_way,
    )


def _exif_says_adobe_rgb(fields: Metadata) -> bool:
    """Cameras embed no profile. They call the space uncalibrated, and name the rule R03."""
    space, rule = (
        fields.get(name, (0, ""))[1]
        for name in ("exif-ifd2-ColorSpace", "exif-ifd4-InteroperabilityIndex")
    )
    return bool(space.startswith("2 ") or (rule.startswith("R03") and not space.startswith("1 ")))


def for_eight_bits(photo: Photo) -> Photo:
    """Linear light in 8 bits has no shadows left, so a deeper photo takes sRGB's curve."""
    if photo.depth <= 8 or photo.space.curves[1].light(np.array(0.5)) < _NEARLY_LINEAR:
        return photo
    space = replace(photo.space, curves=(SRGB_CURVE,) * 3)
    fields = metadata.without_profile(photo.metadata)
    rgb = photo.space.convert(photo.rgb, space, np.uint16)
    return replace(photo, rgb=rgb, space=space, metadata=fields, png_chunks=b"")


def as_stored(photo: Photo, kind: Format) -> tuple[Image, str, bytes | None]:
    """H×W×C for a file of this kind, their colour model, and the profile that they need."""
    eight_bit = kind.bits == 8 or photo.depth <= 8
    photo = for_eight_bits(photo) if eight_bit else photo
    if (stored := _in_own_tables(photo, kind, eight_bit)) is not None:
        return stored
    pixels, model = photo.pixels(kind.alpha, eight_bit), icc.GREY if photo.grey else icc.RGB
    if photo.grey and not kind.grey:
        pixels, model = pixels[..., [0, 0, *range(pixels.shape[2])]], icc.RGB
    profile = photo.blob(ICC)
    if not profile or icc.model_of(profile) != model:
        profile = None if photo.space.is_srgb else icc.profile_of(photo.space, model)
    return pixels, model, profile


def _in_own_tables(photo: Photo, kind: Format, eight_bit: bool) -> tuple[Image, str, bytes] | None:
    if photo.tabled is None:
        return None
    profile, pixels = photo.tabled.profile, photo.tabled.pixels
    model = icc.model_of(profile)
    if not {icc.GREY: kind.grey, icc.RGB: True, icc.CMYK: kind.cmyk}[model]:
        return None
    if photo.rgb is not photo.tabled.rgb or eight_bit != (pixels.dtype == np.uint8):
        if not tables.has_way_back(profile):
            return None
        pixels = tables.out_of(photo.space, photo.rgb, profile, 8 if eight_bit else 16)
    if kind.alpha and photo.alpha is not None:
        pixels = np.dstack([pixels, photo.pixels(True, eight_bit)[..., -1]])
    return pixels, model, profile
