"""A record, in an output folder, of what each output was made from.

It lets a second run pass over finished work and redo stale work, and it tells our own outputs,
which may be replaced, from anyone else's files, which may not.
"""

import contextlib
import json
from dataclasses import asdict, dataclass
from enum import Enum, auto
from pathlib import Path

from tpcnet.files import sha256, write_atomically

LEDGER_NAME = ".tpcnet-outputs.jsonl"


class Status(Enum):
    TO_DO = auto()
    DONE = auto()
    FOREIGN = auto()


@dataclass(frozen=True)
class Origin:
    """Checksums only: a folder of results can be shared without giving away any path."""

    place: str
    content: str
    settings: str

    @classmethod
    def of(cls, source: Path, settings: str) -> "Origin":
        return cls(sha256(bytes(source.resolve())), sha256(source.read_bytes()), settings)


class Ledger:
    def __init__(self, folder: Path) -> None:
        self._folder, self._path = folder, folder / LEDGER_NAME
        self._origins: dict[tuple[str, str], Origin] = {}
        for line in self._path.read_bytes().splitlines() if self._path.exists() else []:
            with contextlib.suppress(ValueError, KeyError, TypeError):  # cut short by a kill
                entry = json.loads(line)
                self._origins[entry["name"], entry["sha256"]] = Origin(**entry["origin"])

    def made(self, output: Path) -> Origin | None:
        """What `output` was made from, if it is still as we wrote it."""
        return self._origins.get((self._name(output), sha256(output.read_bytes())))

    def status(self, output: Path, origin: Origin) -> Status:
        if not output.exists():
            return Status.TO_DO
        known = self.made(output)
        if known is None or (known.place != origin.place and known.content != origin.content):
            return Status.FOREIGN
        same = (known.content, known.settings) == (origin.content, origin.settings)
        return Status.DONE if same else Status.TO_DO

    def write(self, output: Path, content: bytes, origin: Origin) -> None:
        """The entry goes first: one without its file is harmless, and the reverse is not."""
        entry = {"name": self._name(output), "sha256": sha256(content), "origin": asdict(origin)}
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._path.open("a") as file:
            file.write("\n" + json.dumps(entry))
        write_atomically(output, content)

    def _name(self, output: Path) -> str:
        return output.relative_to(self._folder).as_posix()
