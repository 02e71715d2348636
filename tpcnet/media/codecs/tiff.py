"""What libvips leaves out of TIFF: EXIF, and telling pages from previews."""

import itertools
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

from tpcnet.errors import ImageError
from tpcnet.media.codecs.metadata import ORIENTATION, SUB_DIRECTORIES, upright_exif
from tpcnet.media.formats import many_frames

_SUBFILE_TYPE, _DNG_VERSION, _MOST_PREVIEWS = 254, 50706, 32
# Make, model, software, date, artist and copyright. The other tags lay out the file's pixels.
_ABOUT_THE_PHOTO = (271, 272, 305, 306, 315, 33432, *SUB_DIRECTORIES)
_ENTRY_BYTES = 12


def read_exif(file: BinaryIO, name: object) -> bytes | None:
    """Also refuses a file whose first picture is not its only one."""
    from PIL import Image

    first, *others = itertools.islice(_directories(file), _MOST_PREVIEWS)
    file.seek(8)
    if _is_preview(first) or _DNG_VERSION in first or file.read(2) == b"CR":
        raise ImageError(f"{name} is a camera's raw file; develop it to a 16-bit TIFF first")
    if not all(map(_is_preview, others)):
        raise many_frames(name, "a TIFF of several pages")
    exif = Image.Exif()
    for tag in set(_ABOUT_THE_PHOTO) & set(first):
        exif[tag] = first.get_ifd(tag) if tag in SUB_DIRECTORIES else first[tag]
    return exif.tobytes() if exif else None


def has_orientation(file: BinaryIO) -> bool:
    """libvips gives 1 where there is none."""
    return ORIENTATION in next(_directories(file))


def with_exif(content: bytes, blob: bytes) -> bytes:
    """Appends the tags, and a directory that lists them with the old ones. No pixel moves."""
    exif = upright_exif(blob)
    for tag in set(exif) - set(_ABOUT_THE_PHOTO):
        del exif[tag]
    exif.endian = order = "<" if content.startswith(b"II") else ">"
    content += bytes(len(content) % 2)
    added = exif.tobytes(offset=len(content))[len(b"Exif\0\0") + 8 :]

    def entries(data: bytes, start: int) -> dict[int, bytes]:
        (count,) = struct.unpack_from(f"{order}H", data, start)
        places = (start + 2 + _ENTRY_BYTES * index for index in range(count))
        return {
            struct.unpack_from(f"{order}H", data, at)[0]: data[at : at + _ENTRY_BYTES]
            for at in places
        }

    merged = entries(added, 0) | entries(content, struct.unpack_from(f"{order}I", content, 4)[0])
    added += bytes(len(added) % 2)
    start = struct.pack(f"{order}I", len(content) + len(added))
    directory = [struct.pack(f"{order}H", len(merged)), *(merged[tag] for tag in sorted(merged))]
    return b"".join([content[:4], start, memoryview(content)[8:], added, *directory, bytes(4)])


def _directories(file: BinaryIO) -> Iterator[Any]:
    from PIL import Image

    file.seek(0)
    head = file.read(16)
    endian, big = "<" if head.startswith(b"II") else ">", b"+" in head[2:4]
    count_code, offset_code, entry_bytes = ("Q", "Q", 20) if big else ("H", "I", _ENTRY_BYTES)

    def read(code: str) -> int:
        return int(struct.unpack(endian + code, file.read(struct.calcsize(endian + code)))[0])

    file.seek(8 if big else 4)
    while offset := read(offset_code):
        file.seek(offset)
        following = read(count_code) * entry_bytes + file.tell()
        directory = Image.Exif()
        directory.endian, directory.bigtiff = endian, big
        directory.load_from_fp(file, offset)
        yield directory
        file.seek(following)


def _is_preview(directory: Any) -> bool:
    return bool(directory.get(_SUBFILE_TYPE, 0) & 1)
