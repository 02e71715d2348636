"""Files that say which colours they mean, and a viewer to see them through: Little CMS."""

import io
import itertools
import struct
import zlib

import numpy as np
import pyvips
from PIL import Image

from tpcnet.media import icc
from tpcnet.media.gamut import D50, PRIMARIES, SRGB_CURVE, Curve, Space

ADOBE_POINTS = (0.64, 0.33, 0.21, 0.71, 0.15, 0.06, 0.3127, 0.329)
ADOBE = Space.of(ADOBE_POINTS, Curve(2.2))
P3 = Space.of(PRIMARIES[12], SRGB_CURVE)
LINEAR = Space.of(PRIMARIES[1], Curve(1))
PROPHOTO = Space.of((0.7347, 0.2653, 0.1596, 0.8404, 0.0366, 0.0001, 0.3457, 0.3585), Curve(1.8))
P3_PROFILE = pyvips.Image.profile_load("p3")


def saved(pixels, suffix, profile=None, **settings):
    pixels = np.atleast_3d(pixels)
    kinds = {1: ("b-w", "grey16"), 3: ("srgb", "rgb16"), 4: ("cmyk", "cmyk")}[pixels.shape[2]]
    image = pyvips.Image.new_from_array(pixels).copy(interpretation=kinds[pixels.itemsize - 1])
    if profile:
        image.set_type(pyvips.GValue.blob_type, "icc-profile-data", profile)
    return image.write_to_buffer(suffix, **settings)


def by_pillow(pixels, kind, **settings):
    Image.fromarray(pixels).save(content := io.BytesIO(), kind, **settings)
    return content.getvalue()


def viewed(content):
    """sRGB levels, by the embedded profile alone."""
    if b"ftyphei" in content[:16]:
        image = Image.open(io.BytesIO(content))
        content = saved(np.asarray(image), ".tif", image.info.get("icc_profile"))
    elif content.startswith(b"BM"):
        return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"), float)
    image = pyvips.Image.new_from_buffer(content, "")
    if image.get_typeof("icc-profile-data"):
        image = image.icc_transform("srgb", embedded=True, depth=16, black_point_compensation=True)
    return np.atleast_3d(image.numpy()) / (257 if image.format == "ushort" else 1)


def png(pixels, *chunks, last=False):
    """With these chunks before the pixels, or after them."""
    content = saved(pixels, ".png", keep=0)
    added = b"".join(
        len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)
        for kind, body in chunks
    )
    place = -12 if last else 33
    return content[:place] + added + content[place:]


def gamma(value):
    return b"gAMA", round(1e5 / value).to_bytes(4)


def chromaticities(points):
    return b"cHRM", struct.pack(">8I", *(round(1e5 * each) for each in (*points[6:], *points[:6])))


def embedded(profile):
    return b"iCCP", b"a\0\0" + zlib.compress(profile)


def with_tags(header, tags):
    table, body = len(tags).to_bytes(4), b""
    for name, tag in tags.items():
        table += struct.pack(">4sII", name, 132 + 12 * len(tags) + len(body), len(tag))
        body += tag + bytes(-len(tag) % 4)
    return (128 + len(table + body)).to_bytes(4) + header[4:128] + table + body


def table_profile(space, way_back=True):
    """`space` as lookup tables, in a profile of version 2."""

    def table(before, matrix, grid, after):
        numbers = np.concatenate([*[before] * 3, grid.ravel(), *[after] * 3])
        head = struct.pack(">9i2H", *np.rint(matrix.ravel() * 65536).astype(int), *[4096] * 2)
        return b"mft2\0\0\0\0\3\3\2\0" + head + np.rint(numbers * 65535).astype(">u2").tobytes()

    ramp, corners = np.linspace(0, 1, 4096), np.array(list(itertools.product((0, 1), repeat=3)))
    to_xyz = np.abs(space.colorants) * 32768 / 65535
    light = space.curves[0].light(ramp)
    tags = {b"wtpt": b"XYZ \0\0\0\0" + np.rint(D50 * 65536).astype(">i4").tobytes()}
    tags[b"A2B0"] = table(light, np.eye(3), corners @ to_xyz.T, ramp)
    if way_back:
        tags[b"B2A0"] = table(ramp, np.linalg.inv(to_xyz), corners, np.interp(ramp, light, ramp))
    header = icc.profile_of(space)
    return with_tags(header[:8] + b"\2\x40" + header[10:], tags)
