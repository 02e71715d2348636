"""Data that travels as one file: `data.zip/night` is the folder `night` in that archive."""

import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from tpcnet.errors import TPCNetError


@contextmanager
def unpacking() -> Iterator[Callable[[Path], Path]]:
    """Gives a function from a path to its folder on disk. What it unpacks is removed on exit."""
    with ExitStack() as stack:

        @cache
        def unpacked(archive: Path) -> Path:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()), archive.name)
            try:
                with zipfile.ZipFile(archive) as file:
                    file.extractall(folder)
            except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
                raise TPCNetError(f"cannot unpack {archive} ({error}); pack it again") from error
            return folder

        def on_disk(path: Path) -> Path:
            for archive in (path, *path.parents):
                if archive.suffix.lower() == ".zip" and archive.is_file():
                    return unpacked(archive) / path.relative_to(archive)
            return path

        yield on_disk
