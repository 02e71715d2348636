"""The one cache on disk, for what is slow to make and can always be made again.

It may be missing, read-only, damaged, or shared by many processes. That costs time, nothing more.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

from tpcnet.core.files import remove_abandoned_drafts, sha256, write_atomically

MOST_BYTES = 2_000_000_000  # of each kind: about 60 engines
_CHECKSUM_BYTES = 32


def cache_dir() -> Path:
    return Path(os.environ.get("TPCNET_CACHE") or platformdirs.user_cache_dir("tpcnet"))


class Cached:
    """One entry. `kind` names its folder, and `key` is all that its content depends on."""

    def __init__(self, kind: str, *key: object) -> None:
        self.path = cache_dir() / kind / sha256(repr(key).encode())[:32]

    def read(self) -> bytes | None:
        """None where it is absent or fails its checksum: damaged machine code must never run."""
        try:
            stored = self.path.read_bytes()
        except OSError:
            return None
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(content).digest() != checksum:
            return None
        with suppress(OSError):
            os.utime(self.path)  # what has gone unused for longest is removed first
        return content

    def write(self, content: bytes) -> None:
        with suppress(OSError):
            write_atomically(self.path, hashlib.sha256(content).digest() + content)
            self._make_room()

    def read_json(self) -> Any:
        return json.loads(self.read() or b"null")

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value).encode())

    def read_or_make(self, make: Callable[[], bytes]) -> bytes:
        """Of several processes that ask at once, one makes it and the others wait."""
        if (content := self.read()) is None:
            with self._locked():
                if (content := self.read()) is None:
                    self.write(content := make())
        return content

    @contextmanager
    def _locked(self) -> Iterator[None]:
        import filelock  # slow to import, and a hit needs no lock

        with ExitStack() as held:
            with suppress(OSError):
                held.enter_context(filelock.FileLock(cache_dir() / "locks" / self.path.name))
            yield

    def _make_room(self) -> None:
        entries = []
        for path in self.path.parent.glob("[!.]*"):  # a draft's name starts with a dot
            with suppress(FileNotFoundError):  # another process is making room too
                status = path.stat()
                entries.append((status.st_mtime, status.st_size, path))
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > MOST_BYTES and path != self.path:
                path.unlink(missing_ok=True)
        remove_abandoned_drafts([self.path.parent])
