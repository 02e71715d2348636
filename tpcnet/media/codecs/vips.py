"""JPEG, PNG, TIFF, WebP and AVIF, through libvips."""

from typing import Any, BinaryIO

import numpy as np
import pyvips

from tpcnet.errors import ImageError
from tpcnet.media.codecs import Header, metadata, tiff
from tpcnet.media.codecs.frames import check_code_points, check_single_frame
from tpcnet.media.formats import AVIF, JPEG, PNG, TIFF, WEBP, Format, many_frames
from tpcnet.media.picture import Photo
from tpcnet.pixels import Image

ERRORS = (pyvips.Error,)
_LOADERS = {JPEG: "jpeg", PNG: "png", TIFF: "tiff", WEBP: "webp", AVIF: "heif"}
_SETTINGS: dict[Format, dict[str, Any]] = {
    JPEG: {"Q": 95},  # from 90 up, chroma is not subsampled
    PNG: {"compression": 3},  # on photos, higher levels take far longer to save a few percent
    TIFF: {"compression": "deflate", "predictor": "horizontal", "level": 3},
    WEBP: {"Q": 95, "smart_subsample": True},
    AVIF: {"Q": 90, "compression": "av1", "effort": 1},
}

pyvips.cache_set_max(0)  # no file is read twice, so a cache would only hold memory


def open_photo(file: BinaryIO, name: object, kind: Format) -> Header:
    check_single_frame(file, name, kind)
    if kind is AVIF:
        check_code_points(file, name)
    exif = tiff.read_exif(file, name) if kind is TIFF else None
    file.seek(0)
    source = pyvips.SourceCustom()
    source.on_read(file.read)
    source.on_seek(file.seek)
    load = getattr(pyvips.Image, f"{_LOADERS[kind]}load_source")
    image = load(source, fail_on="error", access="sequential")
    if kind is not TIFF and image.get_typeof("n-pages") and image.get("n-pages") > 1:
        raise many_frames(name, f"animated or has {image.get('n-pages')} pictures")

    def decode(_callbacks: object = source) -> Photo:  # which libvips does not keep alive
        whole = _as_grey_or_rgb(image.copy_memory().autorot(), name)
        fields = metadata.kept_fields(whole) | metadata.fields_of(exif=exif)
        fields = (
            metadata.with_wide_gamut(fields, check_code_points(file, name))
            if kind is AVIF
            else fields
        )
        bits = whole.get("bits-per-sample") if kind is AVIF else 16
        pixels = whole.numpy().reshape(whole.height, whole.width, whole.bands)
        return Photo.of(pixels, metadata=fields, resolution=(whole.xres, whole.yres), bits=bits)

    upright = image.autorot()
    return Header((upright.height, upright.width), decode)


def encode(photo: Photo, kind: Format) -> bytes:
    image = image_of(photo.pixels(kind.alpha, kind.bits == 8), photo)
    settings = _SETTINGS[kind]
    if kind is AVIF:
        depth = min(photo.bits, AVIF.bits) if image.format == "ushort" else 8
        # Lossy coding would alter the alpha as well.
        settings = settings | {"bitdepth": depth, "lossless": photo.is_transparent}
    content: bytes = getattr(image, f"{_LOADERS[kind]}save_buffer")(**settings)
    exif = photo.blob("exif-data")
    return tiff.with_exif(content, exif) if kind is TIFF and exif else content


def image_of(pixels: Image, photo: Photo) -> pyvips.Image:
    kinds = ("grey16", "rgb16") if pixels.dtype == np.uint16 else ("b-w", "srgb")
    image = pyvips.Image.new_from_array(pixels).copy(
        interpretation=kinds[not photo.grey], xres=photo.resolution[0], yres=photo.resolution[1]
    )
    metadata.attach(image, photo.metadata)
    return image


def _as_grey_or_rgb(image: pyvips.Image, name: object) -> pyvips.Image:
    deep = image.format != "uchar"
    if image.interpretation == "cmyk":
        depth = 16 if deep else 8
        image = image.icc_transform("srgb", embedded=True, input_profile="cmyk", depth=depth)
    elif image.interpretation in ("lab", "labq", "labs"):
        image = image.colourspace("rgb16" if deep else "srgb").copy()
        image.remove("icc-profile-data")
    if image.format not in ("uchar", "ushort") or image.bands > 4:
        raise ImageError(
            f"{name} has {image.bands} channels of {image.format}; save it as 8-bit or 16-bit "
            "grey or RGB, with at most one alpha channel"
        )
    return image
