"""What libvips leaves out of PNG: the colour chunks, and metadata in text or after the pixels."""

import contextlib
import struct
import zlib
from dataclasses import dataclass, field, replace
from typing import BinaryIO

from tpcnet.errors import ImageError
from tpcnet.media.codecs import metadata
from tpcnet.media.codecs.tables import WIDE
from tpcnet.media.formats import many_frames
from tpcnet.media.gamut import PRIMARIES, SRGB, SRGB_CURVE, Curve, Space, space_of_codes
from tpcnet.media.picture import Metadata, Photo

_SIGNATURE_BYTES, _HEADER_END = 8, 33
_COLOUR, _TEXT = (b"cICP", b"iCCP", b"sRGB", b"gAMA", b"cHRM"), (b"tEXt", b"zTXt", b"iTXt")
_MOST_BYTES = 1 << 25  # of one chunk, packed or not
# The standard's gAMA for sRGB, which ImageMagick and others write with no sRGB chunk.
_SRGB_GAMMAS = range(45450, 45461)


@dataclass
class Chunks:
    colour: dict[bytes, bytes] = field(default_factory=dict)
    exif: bytes | None = None
    xmp: bytes | None = None
    notes: list[str] = field(default_factory=list)
    space: Space | None = None
    profile: bytes | None = None  # unless cICP overrides it
    is_limited_range: bool = False

    def fields(self, found: Metadata) -> Metadata:
        """What libvips has `found`, corrected."""
        fields = metadata.fields_of(self.exif, self.xmp, self.profile)
        return fields | metadata.without_profile(found)

    def kept_with(self, photo: Photo) -> Photo:
        """Its result gets the same chunks, unless a profile decided: that is written as ever."""
        by_profile = photo.blob(metadata.ICC) or photo.space is WIDE
        unusable = () if b"cICP" in self.colour else (b"iCCP",)
        kinds = [kind for kind in self.colour if kind not in unusable and not by_profile]
        kept = b"".join(_chunk(kind, self.colour[kind]) for kind in kinds)
        return replace(photo, png_chunks=kept, notes=(*self.notes, *photo.notes))


def read_chunks(file: BinaryIO, name: object) -> Chunks:
    """Also refuses an animation."""
    chunks, before_pixels = Chunks(), True
    file.seek(_SIGNATURE_BYTES)
    while len(head := file.read(8)) == 8 and (kind := head[4:]) != b"IEND":
        size = int.from_bytes(head[:4])
        before_pixels &= kind != b"IDAT"
        if kind == b"acTL" and before_pixels:
            raise many_frames(name, "an animated PNG")
        is_colour = kind in _COLOUR and before_pixels
        if size > _MOST_BYTES or not (is_colour or kind in (*_TEXT, b"eXIf")):
            file.seek(size + 4, 1)
            continue
        content = file.read(size)
        if file.read(4) != _chunk(kind, content)[-4:]:
            chunks.notes += [_ignored(name, kind)] * is_colour
        elif is_colour:
            chunks.colour.setdefault(kind, content)
        elif kind == b"eXIf":
            chunks.exif = content
        else:
            with contextlib.suppress(ValueError, zlib.error):
                _read_text(chunks, kind, content)
    _read_colour(chunks, name)
    return chunks


def with_chunks(content: bytes, chunks: bytes) -> bytes:
    return b"".join([content[:_HEADER_END], chunks, memoryview(content)[_HEADER_END:]])


def _read_colour(chunks: Chunks, name: object) -> None:
    """By the standard's precedence: cICP, iCCP, sRGB, and then cHRM with gAMA."""
    colour, primaries, curve = chunks.colour, PRIMARIES[1], SRGB_CURVE
    for kind in (kind for kind in _COLOUR if kind in colour):
        content = colour[kind]
        try:
            if kind == b"cICP":
                codes = struct.unpack("4B", content)
                chunks.space = space_of_codes(codes[0], codes[1], name)
                chunks.is_limited_range, colour[kind] = not codes[3], content[:3] + b"\1"
                return
            if kind == b"iCCP":
                chunks.profile = _unpacked(content.partition(b"\0")[2][1:])
                continue
            if kind == b"sRGB":
                chunks.space = SRGB
                return
            if kind == b"gAMA":
                (gamma,) = struct.unpack(">I", content)
                found = primaries, SRGB_CURVE if gamma in _SRGB_GAMMAS else Curve(1e5 / gamma)
            else:
                points = [number / 1e5 for number in struct.unpack(">8I", content)]
                found = (*points[2:], *points[:2]), curve  # white comes first here
            if not (space := Space.of(*found)).is_sound:
                raise ValueError("no colour space")
            chunks.space, (primaries, curve) = space, found
        except ImageError:
            raise
        except (ValueError, ArithmeticError, struct.error, zlib.error):
            chunks.notes.append(_ignored(name, kind))
            del colour[kind]


def _read_text(chunks: Chunks, kind: bytes, content: bytes) -> None:
    key, _, text = content.partition(b"\0")
    if not key.startswith((b"Raw profile type ", b"XML:com.adobe.xmp")):
        return
    if kind == b"zTXt":
        text = _unpacked(text[1:])
    elif kind == b"iTXt":
        _, _, words = text[2:].split(b"\0", 2)
        text = _unpacked(words) if text[0] else words
    if key.startswith(b"Raw"):  # a name, a length, and then hexadecimal
        text = bytes.fromhex(text.split(maxsplit=2)[-1].decode() if text.strip() else "")
    if key.lower().endswith(b"xmp"):
        chunks.xmp = chunks.xmp or text
    elif text.startswith((b"Exif\0\0", b"II*\0", b"MM\0*")):
        chunks.exif = chunks.exif or text


def _unpacked(content: bytes) -> bytes:
    return zlib.decompressobj().decompress(content, _MOST_BYTES)


def _chunk(kind: bytes, content: bytes) -> bytes:
    return len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)


def _ignored(name: object, kind: bytes) -> str:
    return f"{name} has a colour chunk, {kind.decode()}, that is damaged; it was ignored"
