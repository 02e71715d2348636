"""A CPU library on disk. It describes itself in plain text, which is read without loading it."""

import json
import struct
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tpcnet.core.stored import as_record, explaining_damage, read_description
from tpcnet.errors import ModelError
from tpcnet.graph import GraphInfo

LIBRARY_FORMAT = 1
REBUILD = "make it again with: tpcnet build --device cpu"

_MARKER = b"tpcnet library description\n"  # then JSON, and a zero byte
_ELF_START = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_SECTION_TABLE = struct.Struct("<40xQ10xHH")  # in the ELF header: its offset, entry size and count


@dataclass(frozen=True)
class Kernels:
    """What a caller must know of one target's code."""

    precision: str
    plan_bytes: int
    stage_count: int


@dataclass(frozen=True)
class Statistics:
    """The fields of `graph.statistics.Parts`, as JSON can hold them."""

    first_scale: tuple[int, int]
    length: int


@dataclass(frozen=True)
class Description:
    graph: GraphInfo  # names the weights
    built_by: str  # a version of tpcnet
    targets: dict[str, Kernels]
    statistics: Statistics
    calling_convention: str  # a digest of all that Python assumes when it calls the code

    def summary(self) -> dict[str, Any]:
        """What concerns a user."""
        targets = {name: kernels.precision for name, kernels in self.targets.items()}
        return {"graph": asdict(self.graph), "built_by": self.built_by, "targets": targets}

    def to_bytes(self) -> bytes:
        text = json.dumps({"format_version": LIBRARY_FORMAT} | asdict(self))
        return _MARKER + text.encode() + b"\0"


@dataclass(frozen=True)
class LibraryFile:
    """Its content is kept, so that what is loaded is what was described."""

    path: Path
    content: bytes
    description: Description

    @property
    def precisions(self) -> set[str]:
        return {kernels.precision for kernels in self.description.targets.values()}


def read_library(path: Path) -> LibraryFile:
    """Runs none of its code."""
    content = path.read_bytes()
    if not content.startswith(_ELF_START) or len(content) < _SECTION_TABLE.size:
        raise ModelError(f"{path} is not a library for 64-bit Linux; {REBUILD}")
    # Loading a truncated one would end the program. Its table of sections comes last.
    offset, entry_bytes, count = _SECTION_TABLE.unpack_from(content)
    if offset + entry_bytes * count > len(content):
        raise ModelError(f"{path} is truncated; {REBUILD}")
    if (start := content.find(_MARKER)) < 0:
        raise ModelError(
            f"{path} does not say which weights it holds, so it is not tpcnet's or is from "
            f"an earlier release; {REBUILD}"
        )
    with explaining_damage(f"the description in {path} is damaged", REBUILD):
        text = content[start + len(_MARKER) : content.index(b"\0", start)]
        fields = read_description(path, text, LIBRARY_FORMAT)
        return LibraryFile(path, content, as_record(Description, fields))
