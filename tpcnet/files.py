"""Writing files safely, and where cached ones live."""

import hashlib
import json
import math
import os
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import platformdirs

from tpcnet.errors import TPCNetError

StrPath = str | os.PathLike[str]


def write_atomically(path: Path, content: bytes) -> None:
    """A reader, or a kill at any moment, finds the old file or the whole new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".tpcnet-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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


def cache_dir() -> Path:
    return Path(os.environ.get("TPCNET_CACHE") or platformdirs.user_cache_dir("tpcnet"))
