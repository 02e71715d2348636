"""Photo files in and out, with their depth, transparency and metadata kept."""

import importlib
import logging
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from tpcnet.core.files import write_atomically
from tpcnet.errors import ImageError, TooLargeError, TPCNetError
from tpcnet.inference.capacity import MAX_PIXELS
from tpcnet.media.codecs import Header, is_out_of_memory
from tpcnet.media.formats import BMP, BY_SUFFIX, HEIC, Format, format_of_content, format_of_name
from tpcnet.media.picture import Photo as Photo

log = logging.getLogger(__name__)

_DAMAGE = (OSError, EOFError, SyntaxError, ValueError, TypeError, OverflowError, struct.error)

# Pillow warns of each odd tag in the EXIF that cameras really write.
warnings.filterwarnings("ignore", module=r"PIL\.(Tiff|Jpeg)ImagePlugin")


def is_photo(path: Path) -> bool:
    return path.suffix.lower() in BY_SUFFIX and not path.name.startswith(".") and path.is_file()


def photo_size(path: Path) -> tuple[int, int]:
    """Upright height and width, without decoding."""
    with open_file(path) as file:
        return open_photo(file, path)[0].size


def read_photo(path: Path) -> Photo:
    with open_file(path) as file:
        return with_notes_logged(open_photo(file, path)[0].decode())


def with_notes_logged(photo: Photo) -> Photo:
    for note in photo.notes:
        log.warning("%s", note)
    return photo


def open_file(path: Path) -> BinaryIO:
    if path.is_fifo():  # opening it would wait for a writer
        raise ImageError(f"{path} is a named pipe; give it as the only input, for a video")
    try:
        return path.open("rb")
    except OSError as error:
        raise ImageError(f"cannot read {path}: {error.strerror}; check the path") from error


def open_photo(file: BinaryIO, name: object, max_pixels: int = MAX_PIXELS) -> tuple[Header, Format]:
    """The content decides the format, not the name."""
    kind = format_of_content(file.read(256), name)
    file.seek(0)
    damaged = f"{name} is truncated or damaged ({{}}); copy it again"
    with _explained(kind, damaged):
        header = _codec(kind).open_photo(file, name, kind)
    height, width = header.size
    if height * width > max_pixels:
        raise TooLargeError(
            f"{name} is {width} by {height} pixels, over the limit of "
            f"{max_pixels / 1e6:g} megapixels; scale it down"
        )
    return Header(header.size, _explained(kind, damaged)(header.decode)), kind


def check_holds(kind: Format, photo: Photo, name: object) -> None:
    if not kind.alpha and photo.is_transparent:
        raise ImageError(
            f"cannot write {name}: {kind.name.upper()} has no transparency; ask for PNG"
        )


def encode_photo(photo: Photo, kind: Format, name: object) -> bytes:
    check_holds(kind, photo, name)
    with _explained(kind, f"cannot encode {name} ({{}}); ask for PNG"):
        return _codec(kind).encode(photo, kind)


def write_photo(photo: Photo, path: Path) -> None:
    write_atomically(path, encode_photo(photo, format_of_name(path), path))


def _codec(kind: Format) -> Any:
    name = {HEIC: "heic", BMP: "bmp"}.get(kind, "vips")
    return importlib.import_module(f"tpcnet.media.codecs.{name}")


@contextmanager
def _explained(kind: Format, message: str) -> Iterator[None]:
    """The library's own reason goes in place of the last `{}`."""
    try:
        yield
    except TPCNetError:
        raise
    except (*_DAMAGE, *_codec(kind).ERRORS) as error:
        if is_out_of_memory(error):
            raise MemoryError from error
        reason = str(getattr(error, "detail", "") or error).strip().partition("\n")[0]
        before, _, after = message.rpartition("{}")
        raise ImageError(before + reason + after) from error
