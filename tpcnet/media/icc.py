"""ICC profiles to colour spaces, and back. Those that hold tables are left to Little CMS."""

import functools
import struct

import numpy as np

from tpcnet.media.gamut import D50, SRGB, Curve, Space

GREY, RGB, CMYK = "GRAY", "RGB", "CMYK"

_HEADER_BYTES, _ENTRY = 128, struct.Struct(">4sII")
_COLORANTS, _CURVES = (b"rXYZ", b"gXYZ", b"bXYZ"), (b"rTRC", b"gTRC", b"bTRC")
_PARAMETER_COUNTS = (1, 3, 4, 5, 7)  # of each type of parametric curve
_ONE = 65536  # in fixed point


class BrokenProfileError(Exception):
    """Its text ends the sentence "The profile is …"."""


def model_of(profile: bytes) -> str:
    """What kind of pixels it describes."""
    return profile[16:20].decode("ascii", "replace").strip()


def tags_of(profile: bytes) -> dict[bytes, bytes]:
    count, first = int.from_bytes(profile[_HEADER_BYTES:][:4]), _HEADER_BYTES + 4
    if profile[36:40] != b"acsp" or count > 100 or first + count * _ENTRY.size > len(profile):
        raise BrokenProfileError("damaged")
    entries = _ENTRY.iter_unpack(profile[first : first + count * _ENTRY.size])
    whole = (entry for entry in entries if entry[1] + entry[2] <= len(profile))
    return {name: profile[start : start + size] for name, start, size in whole}


def transfer_of(profile: bytes) -> int:
    """ITU-T H.273's number, by which the profile of an HDR photo says so; else 0."""
    return int.from_bytes(tags_of(profile).get(b"cicp", b"")[9:10])


@functools.lru_cache(8)  # the photos of a folder share a profile
def space_of(profile: bytes) -> Space | None:
    """None if it takes more than curves and a matrix."""
    tags = tags_of(profile)
    if b"A2B0" in tags or b"A2B1" in tags or profile[20:24] != b"XYZ ":
        return None
    try:
        if model_of(profile) == GREY:
            space = Space(SRGB.colorants, (_curve(tags[b"kTRC"]),) * 3)
        else:
            columns = [_numbers(tags[name], 8, 3) for name in _COLORANTS]
            curves = tuple(_curve(tags[name]) for name in _CURVES)
            space = Space(tuple(zip(*columns, strict=True)), curves)
    except (LookupError, ValueError, ZeroDivisionError, struct.error) as error:
        raise BrokenProfileError("damaged") from error
    if not space.is_sound:
        raise BrokenProfileError("damaged")
    return space


def _numbers(tag: bytes, start: int, count: int) -> list[float]:
    return [number / _ONE for number in struct.unpack_from(f">{count}i", tag, start)]


def _curve(tag: bytes) -> Curve:
    if tag.startswith(b"curv"):
        samples = np.frombuffer(tag, ">u2", int.from_bytes(tag[8:12]), 12)
        if len(samples) < 2:
            return Curve(int(samples[0]) / 256 if len(samples) else 1.0)
        return Curve(samples=(samples / 65535).astype(np.float32).tobytes())
    if not tag.startswith(b"para"):
        raise ValueError("not a curve")
    kind = int.from_bytes(tag[8:10])
    gamma, a, b, c, d, e, f = (*_numbers(tag, 12, _PARAMETER_COUNTS[kind]), *[0.0] * 6)[:7]
    if kind in (1, 2):  # flat up to where the power starts
        return Curve(gamma, a, b, 0, -b / a, c, c)
    return Curve(gamma, a, b, c, d, e, f) if kind else Curve(gamma)


def profile_of(space: Space, model: str = RGB) -> bytes:
    """A display profile of ICC version 4."""

    def fixed(*numbers: float) -> bytes:
        return struct.pack(f">{len(numbers)}i", *(round(number * _ONE) for number in numbers))

    def text(words: str) -> tuple[bytes, bytes]:
        letters = words.encode("utf-16-be")
        return b"mluc", struct.pack(">II4sII", 1, 12, b"enUS", len(letters), 28) + letters

    def curve(own: Curve) -> tuple[bytes, bytes]:
        if own.samples:
            samples = np.rint(np.frombuffer(own.samples, np.float32) * 65535).astype(">u2")
            return b"curv", len(samples).to_bytes(4) + samples.tobytes()
        if own == Curve(own.gamma):
            return b"para", bytes(4) + fixed(own.gamma)
        numbers = [own.gamma, own.a, own.b, own.c, own.d] + [own.e, own.f] * bool(own.e or own.f)
        return b"para", struct.pack(">HH", _PARAMETER_COUNTS.index(len(numbers)), 0) + fixed(
            *numbers
        )

    tags = {b"desc": text(f"The photo's own {model}"), b"cprt": text("No copyright")}
    tags[b"wtpt"] = b"XYZ ", fixed(*D50)
    if model == GREY:
        tags[b"kTRC"] = curve(space.curves[1])
    else:
        columns = ((b"XYZ ", fixed(*column)) for column in np.transpose(space.colorants))
        tags |= zip(_COLORANTS + _CURVES, [*columns, *map(curve, space.curves)], strict=True)
    table, body = len(tags).to_bytes(4), b""
    first = _HEADER_BYTES + 4 + _ENTRY.size * len(tags)
    for name, (kind, content) in tags.items():
        tag = kind + bytes(4) + content
        table += _ENTRY.pack(name, first + len(body), len(tag))
        body += tag + bytes(-len(tag) % 4)
    kinds, date = f"mntr{model:4}XYZ ".encode(), (2025, 1, 1, 0, 0, 0)
    header = struct.pack(
        ">I4xI12s6H4s28x12s48x", first + len(body), 0x04300000, kinds, *date, b"acsp", fixed(*D50)
    )
    return header + table + body
