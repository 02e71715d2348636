"""A record, in an output folder, of what each output was made from.

It lets a second run pass over finished work and redo stale work, and it tells our own outputs,
which may be replaced, from anyone else's files, which may not.
"""

import contextlib
import json
from dataclasses import asdict, dataclass
from enum import Enum, auto
from pathlib import Path

from tpcnet.core.files import file_sha256, sha256

_NAME = ".tpcnet-outputs{}.jsonl"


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
        return cls(sha256(bytes(source.resolve())), file_sha256(source), settings)


class Ledger:
    """Each `writer` appends to a file of its own, and reads everyone's."""

    def __init__(self, folder: Path, writer: str = "") -> None:
        self._folder, self._path = folder, folder / _NAME.format(writer and f"-{writer}")
        self._origins: dict[tuple[str, str], list[Origin]] = {}
        self._read_up_to: dict[Path, int] = {}
        self._has_company = bool(writer)
        self._catch_up()

    def status(self, output: Path, origin: Origin) -> Status:
        if not output.exists():
            return Status.TO_DO
        key = self._name(output), file_sha256(output)
        if self._has_company and key not in self._origins:  # a worker that died may have made it
            self._catch_up()
        known = self._origins.get(key, [])
        if any(
            (each.content, each.settings) == (origin.content, origin.settings) for each in known
        ):
            return Status.DONE
        ours = any(each.place == origin.place or each.content == origin.content for each in known)
        return Status.TO_DO if ours else Status.FOREIGN

    def record(self, output: Path, draft: Path, origin: Origin) -> None:
        """Before `draft` becomes `output`: an entry without its file is harmless."""
        entry = {"name": self._name(output), "sha256": file_sha256(draft), "origin": asdict(origin)}
        self._append(json.dumps(entry).encode())

    def gather(self) -> None:
        """Moves the other writers' entries into our file, once they have finished."""
        for path in self._folder.glob(_NAME.format("-*")):
            self._append(path.read_bytes())
            path.unlink()

    def _append(self, content: bytes) -> None:
        with self._path.open("ab") as file:
            file.write(b"\n" + content)

    def _catch_up(self) -> None:
        for path in self._folder.glob(_NAME.format("*")):
            with path.open("rb") as file:
                start = file.seek(self._read_up_to.get(path, 0))
                content = file.read()
            # The last line may still be growing, so it is read again next time.
            self._read_up_to[path] = start + max(0, content.rfind(b"\n"))
            for line in content.splitlines():
                with contextlib.suppress(ValueError, KeyError, TypeError):  # cut short by a kill
                    entry = json.loads(line)
                    origins = self._origins.setdefault((entry["name"], entry["sha256"]), [])
                    origins.append(Origin(**entry["origin"]))

    def _name(self, output: Path) -> str:
        return output.relative_to(self._folder).as_posix()
