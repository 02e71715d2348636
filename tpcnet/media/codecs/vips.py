"""JPEG, PNG, TIFF, WebP and AVIF, through libvips."""

from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pyvips

from tpcnet.core.pixels import Image
from tpcnet.errors import ImageError
from tpcnet.media.codecs import Header, metadata, png, tiff
from tpcnet.media.codecs.boxes import Items
from tpcnet.media.codecs.colour import Source, as_stored, photo_of
from tpcnet.media.codecs.frames import check_single_jpeg
from tpcnet.media.codecs.tables import INTERPRETATIONS
from tpcnet.media.formats import AVIF, JPEG, PNG, TIFF, WEBP, Format, many_frames
from tpcnet.media.picture import Photo, full_range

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
    if kind is JPEG:
        check_single_jpeg(file, name)
    chunks = png.read_chunks(file, name) if kind is PNG else None
    items = Items(file) if kind is AVIF else None
    declared = items.space(name) if items else chunks.space if chunks else None
    exif = tiff.read_exif(file, name) if kind is TIFF else None
    # A TIFF's tag and an AVIF's boxes overrule any orientation in the metadata.
    is_oriented = kind is AVIF or (kind is TIFF and tiff.has_orientation(file))
    file.seek(0)
    source = pyvips.SourceCustom()
    source.on_read(file.read)
    source.on_seek(file.seek)
    load = getattr(pyvips.Image, f"{_LOADERS[kind]}load_source")
    image = load(source, fail_on="error", access="sequential")
    if kind is not TIFF and image.get_typeof("n-pages") and image.get("n-pages") > 1:
        raise many_frames(name, f"animated or has {image.get('n-pages')} pictures")
    fields = metadata.kept_fields(image) | metadata.fields_of(exif=exif)
    fields = chunks.fields(fields) if chunks else fields
    seen = image.get("orientation") if image.get_typeof("orientation") else 1
    orientation = seen if is_oriented else metadata.orientation_of(fields)
    image = image.copy()
    image.set_type(pyvips.GValue.gint_type, "orientation", orientation)

    def decode(_callbacks: object = source) -> Photo:  # which libvips does not keep alive
        whole, own_fields = image.copy_memory().autorot(), dict(fields)
        if whole.interpretation in ("lab", "labq", "labs"):
            whole = whole.colourspace("srgb" if whole.format == "uchar" else "rgb16")
            own_fields.pop(metadata.ICC, None)
        pixels, bits = _pixels(whole, name), whole.get("bits-per-sample") if items else 16
        if items:  # libvips shifts deep values up, which leaves white short of white
            pixels = items.in_full_range(pixels >> 16 - bits if bits > 8 else pixels, bits)
        if chunks and chunks.is_limited_range:
            colours = pixels[..., : 1 if whole.bands < 3 else 3]
            colours[:] = full_range(colours, 8 * pixels.itemsize, limited=True)
        found = Source(name, pixels, own_fields, bits, whole.interpretation == "cmyk", declared)
        photo = photo_of(found, resolution=(whole.xres, whole.yres))
        photo = replace(photo, misleads_browsers=True) if orientation != seen else photo
        return chunks.kept_with(photo) if chunks else photo

    upright = image.autorot()
    return Header((upright.height, upright.width), decode)


def encode(photo: Photo, kind: Format) -> bytes:
    pixels, model, profile = as_stored(photo, kind)
    image = pyvips.Image.new_from_array(pixels).copy(
        interpretation=INTERPRETATIONS[model][pixels.dtype == np.uint16],
        xres=photo.resolution[0],
        yres=photo.resolution[1],
    )
    chunks = photo.png_chunks if kind is PNG else b""
    profile_field = metadata.fields_of(icc=None if chunks else profile)
    metadata.attach(image, metadata.without_profile(photo.metadata) | profile_field)
    settings = _SETTINGS[kind]
    if kind is AVIF:
        depth = min(photo.bits, AVIF.bits) if image.format == "ushort" else 8
        # Lossy coding would alter the alpha as well.
        settings = settings | {"bitdepth": depth, "lossless": photo.is_transparent}
    content: bytes = getattr(image, f"{_LOADERS[kind]}save_buffer")(**settings)
    if chunks:
        return png.with_chunks(content, chunks)
    exif = photo.blob("exif-data")
    return tiff.with_exif(content, exif) if kind is TIFF and exif else content


def _pixels(image: pyvips.Image, name: object) -> Image:
    most_bands = 5 if image.interpretation == "cmyk" else 4
    if image.format not in ("uchar", "ushort") or image.bands > most_bands:
        raise ImageError(
            f"{name} has {image.bands} channels of {image.format}; save it as 8-bit or 16-bit "
            "grey or RGB, with at most one alpha channel"
        )
    return np.asarray(image.numpy()).reshape(image.height, image.width, image.bands)
