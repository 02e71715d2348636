"""EXIF, XMP, IPTC and the colour profile, as libvips's fields whichever library read them."""

import io
import re
from typing import Any

import pyvips

from tpcnet.media.picture import Metadata

_THUMBNAIL, ICC = "jpeg-thumbnail-data", "icc-profile-data"
_KEPT = ("exif-", _THUMBNAIL, "xmp-data", "iptc-data", ICC, "png-comment-", "image-description")
# Copies in a PNG's text, which would go on giving the old way up.
_STALE = re.compile(r"png-comment-\d+-(Raw profile type (exif|app1|xmp)|\w+:Orientation)", re.I)
_XMP_ORIENTATION = re.compile(rb"""(tiff:Orientation\s*(?:=\s*["']|>)\s*)([2-8])""")
ORIENTATION, SUB_DIRECTORIES = 0x0112, (0x8769, 0x8825)  # the camera's settings, and GPS


def kept_fields(image: pyvips.Image) -> Metadata:
    names = [name for name in image.get_fields() if name.startswith(_KEPT)]
    return {
        name: (image.get_typeof(name), image.get(name)) for name in names if not _STALE.match(name)
    }


def fields_of(
    exif: bytes | None = None, xmp: bytes | None = None, icc: bytes | None = None
) -> Metadata:
    blobs = {"xmp-data": xmp, ICC: icc}
    fields = {name: (pyvips.GValue.blob_type, blob) for name, blob in blobs.items() if blob}
    if exif:
        from PIL import Image

        # libvips saves only the tags that it has parsed, and parses only on loading.
        Image.new("L", (1, 1)).save(carrier := io.BytesIO(), "png", exif=exif)
        fields |= kept_fields(pyvips.Image.pngload_buffer(carrier.getvalue()))
    return fields


def without_profile(fields: Metadata) -> Metadata:
    return {name: field for name, field in fields.items() if name != ICC}


def orientation_of(fields: Metadata) -> int:
    """EXIF's, or else XMP's."""
    if "exif-ifd0-Orientation" in fields:
        found = re.match(r"([1-8]) ", fields["exif-ifd0-Orientation"][1])
        return int(found[1]) if found else 1
    in_xmp = _XMP_ORIENTATION.search(fields.get("xmp-data", (0, b""))[1])
    return int(in_xmp[2]) if in_xmp else 1


def attach(image: pyvips.Image, fields: Metadata) -> None:
    """All of it, corrected where it described the old pixels."""
    corrected = {}
    if _THUMBNAIL in fields:
        corrected[_THUMBNAIL] = image.thumbnail_image(160, size="down").jpegsave_buffer(keep=0)
    if "xmp-data" in fields:
        corrected["xmp-data"] = upright_xmp(fields["xmp-data"][1])
    for name, (kind, value) in fields.items():
        image.set_type(kind, name, corrected.get(name, value))
    image.set_type(pyvips.GValue.gint_type, "orientation", 1)


def upright_xmp(xmp: bytes) -> bytes:
    return _XMP_ORIENTATION.sub(rb"\g<1>1", xmp)


def upright_exif(blob: bytes) -> Any:
    """Parsed by Pillow, which leaves out the thumbnail when it writes."""
    from PIL import Image

    exif = Image.Exif()
    exif.load(blob)
    for tag in set(SUB_DIRECTORIES) & set(exif):
        exif.get_ifd(tag)
    exif[ORIENTATION] = 1
    return exif
