"""Small answers that are kept in the cache, each under the question that it answers."""

import contextlib
import json
from typing import Any

from tpcnet.core.files import cache_dir, sha256, write_json


class Memo:
    def __init__(self, *question: object) -> None:
        self._path = cache_dir() / "choices" / f"{sha256(repr(question).encode())[:32]}.json"

    def read(self) -> Any:
        """None where there is no answer, or a damaged one."""
        try:
            return json.loads(self._path.read_text())
        except (OSError, ValueError):
            return None

    def write(self, answer: Any) -> None:
        with contextlib.suppress(OSError):  # a read-only cache costs time, nothing more
            write_json(self._path, answer)
