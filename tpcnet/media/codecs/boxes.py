"""What libheif does not act on in HEIC and AVIF: colour codes, and the range of lone planes."""

import struct
from collections.abc import Iterator
from typing import BinaryIO

from tpcnet.core.pixels import Image
from tpcnet.media.gamut import Space, space_of_codes
from tpcnet.media.picture import full_range

_MOST_BYTES = 1 << 24  # of the box that describes the pictures
_ALPHA_NAMES = (b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha", b"urn:mpeg:hevc:2015:auxid:1")
_LIMITED = 1  # FFmpeg's AVCOL_RANGE_MPEG


class Items:
    """A file's pictures: the primary one, its tiles, its alpha, and any previews and maps."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, meta = file, dict(_boxes(_meta_box(file)[4:]))
        self._primary = int.from_bytes(meta.get(b"pitm", b"")[4:])
        self._links = list(_links(meta.get(b"iref", b"")))
        self._properties = _properties(dict(_boxes(meta.get(b"iprp", b""))))

    def space(self, name: object) -> Space | None:
        codes = self._codes(self._primary)
        return space_of_codes(codes[0], codes[1], name) if codes else None

    @property
    def _is_grey(self) -> bool:
        coded = self._coded(self._primary)
        av1, hevc = self._property(coded, b"av1C"), self._property(coded, b"hvcC")
        return bool(av1[2] & 0x10) if len(av1) > 2 else len(hevc) > 16 and hevc[16] & 3 == 0

    def in_full_range(self, pixels: Image, bits: int) -> Image:
        """H×W×C of `bits` bits, with white at the top of their type.

        libheif expands a limited range as it turns YCbCr into RGB, so never for grey or alpha.
        """
        if self._is_grey and pixels.shape[2] > 2:  # the decoder has made RGB of it
            pixels = pixels[..., ::3].copy()
        limited = [self._is_grey and self._is_limited(self._primary)] * pixels.shape[2]
        if pixels.shape[2] in (2, 4):
            limited[-1] = any(map(self._is_limited, self._alphas()))
        if bits > 8 or any(limited):
            for band, is_limited in enumerate(limited):
                pixels[..., band] = full_range(pixels[..., band], bits, is_limited)
        return pixels

    def _alphas(self) -> Iterator[int]:
        for kind, item, targets in self._links:
            is_alpha = self._property(item, b"auxC")[4:].startswith(_ALPHA_NAMES)
            if kind == b"auxl" and self._primary in targets and is_alpha:
                yield item

    def _is_limited(self, item: int) -> bool:
        """The container's word, or else the codec's."""
        if codes := self._codes(item):
            return not codes[3] & 0x80
        import av

        self._file.seek(0)
        try:
            with av.open(self._file, "r", "mov") as container:
                streams = [each for each in container.streams.video if each.id == self._coded(item)]
                return any(each.codec_context.color_range == _LIMITED for each in streams)
        except av.FFmpegError:  # libheif reads files that FFmpeg does not
            return False

    def _codes(self, item: int) -> tuple[int, ...] | None:
        """Primaries, transfer, matrix and range."""
        found = (self._property(each, b"colr", b"nclx") for each in (item, self._coded(item)))
        return next((struct.unpack_from(">3HB", each, 4) for each in found if each), None)

    def _coded(self, item: int) -> int:
        """Itself, or its first tile."""
        tiles = (to for kind, source, to in self._links if (kind, source) == (b"dimg", item) and to)
        return next(tiles, [item])[0]

    def _property(self, item: int, kind: bytes, start: bytes = b"") -> bytes:
        own = self._properties.get(item, [])
        return next((body for name, body in own if name == kind and body.startswith(start)), b"")


def _meta_box(file: BinaryIO) -> bytes:
    file.seek(0)
    while len(head := file.read(8)) == 8:
        size = int.from_bytes(head[:4])
        size = int.from_bytes(file.read(8)) - 16 if size == 1 else size - 8
        if size < 0:
            break
        if head[4:] == b"meta":
            return file.read(min(size, _MOST_BYTES))
        file.seek(size, 1)
    return b""


def _boxes(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    start = 0
    while (size := int.from_bytes(content[start : start + 4])) >= 8:
        yield content[start + 4 : start + 8], content[start + 8 : start + size]
        start += size


def _links(iref: bytes) -> Iterator[tuple[bytes, int, list[int]]]:
    code = "I" if any(iref[:1]) else "H"
    for kind, body in _boxes(iref[4:]):
        item, count = struct.unpack_from(f">{code}H", body)
        yield kind, item, list(struct.unpack_from(f">{code}H{count}{code}", body)[2:])


def _properties(iprp: dict[bytes, bytes]) -> dict[int, list[tuple[bytes, bytes]]]:
    listed, ipma = dict(enumerate(_boxes(iprp.get(b"ipco", b"")), 1)), iprp.get(b"ipma", bytes(8))
    version, flags, items = struct.unpack_from(">B2xBI", ipma)
    head = struct.Struct(">IB" if version else ">HB")
    code, mask = ("H", 0x7FFF) if flags & 1 else ("B", 0x7F)  # the top bit says "essential"
    properties, start = {}, 8
    for _ in range(items):
        item, count = head.unpack_from(ipma, start)
        places = struct.unpack_from(f">{count}{code}", ipma, start + head.size)
        properties[item] = [listed[place & mask] for place in places if place & mask in listed]
        start += head.size + struct.calcsize(f">{count}{code}")
    return properties
