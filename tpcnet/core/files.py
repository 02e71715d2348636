"""Writing files safely."""

import hashlib
import json
import math
import os
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tpcnet.errors import TPCNetError

StrPath = str | os.PathLike[str]

_DRAFT, _ABANDONED_SECONDS = ".tpcnet-*.partial", 3600


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write. A reader, or a kill, finds the old file or the whole new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(_DRAFT.replace("*", secrets.token_hex(8)))
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def remove_abandoned_drafts(folders: Iterable[Path]) -> None:
    """Those that a kill left. A recent one may belong to another run."""
    for draft in (draft for folder in folders for draft in folder.glob(_DRAFT)):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > _ABANDONED_SECONDS:
                draft.unlink()


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")


def json_number(value: float) -> float | None:
    """JSON has no infinity, which is the PSNR of identical images."""
    return value if math.isfinite(value) else None


def check_output(output: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work, an output that is a folder or one of the inputs."""
    if output.is_dir():
        raise TPCNetError(f"{output} is a folder; name a file to write")
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise TPCNetError(f"{output} is also an input, which is never overwritten; choose another")


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
