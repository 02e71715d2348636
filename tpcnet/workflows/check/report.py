"""What a check found, and that as a record which names neither the user nor the machine."""

import contextlib
import getpass
import platform
import re
import sys
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from tpcnet.core.cache import cache_dir
from tpcnet.core.files import json_number
from tpcnet.parity.gates import Parity
from tpcnet.workflows.isolation import Failure

Outcome = Literal["ok", "unusable", "skipped", "wrong", Failure]


@dataclass(frozen=True)
class Frame:
    size: tuple[int, int]
    in_floats: bool  # else in bytes

    def __str__(self) -> str:
        return f"{self.size[0]}x{self.size[1]} {'float32' if self.in_floats else 'uint8'}"


@dataclass(frozen=True)
class Times:
    start_up_seconds: float  # loading, building or compiling, and the first call
    median_ms: float
    calls: int


@dataclass(frozen=True)
class Row:
    subject: str  # such as "torch fp16 on cuda"
    outcome: Outcome
    frame: Frame | None = None
    reason: str = ""
    output: str = ""  # what its process printed last, if it failed
    parity: Parity | None = None
    times: Times | None = None

    @property
    def is_failure(self) -> bool:
        return self.outcome in ("wrong", *get_args(Failure))


@dataclass
class Report:
    versions: dict[str, str]
    machine: dict[str, Any]
    rows: list[Row] = field(default_factory=list)
    seconds: float = 0.0
    finished: bool = False

    @property
    def passed(self) -> bool:
        """A check that could try nothing has not passed."""
        tried = any(row.outcome == "ok" for row in self.rows)
        return self.finished and tried and not any(row.is_failure for row in self.rows)

    def record(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "finished": self.finished,
            "seconds": round(self.seconds, 1),
            "machine": self.machine,
            "versions": self.versions,
            "rows": list(map(_record, self.rows)),
        }


def _record(row: Row) -> dict[str, Any]:
    parity = row.parity and {name: json_number(value) for name, value in asdict(row.parity).items()}
    return {
        "subject": row.subject,
        "frame": row.frame and str(row.frame),
        "outcome": row.outcome,
        "parity": parity,
        "times": row.times and asdict(row.times),
        "reason": anonymised(row.reason),
        "output": anonymised(row.output).splitlines(),
    }


def anonymised(text: str) -> str:
    """With a label for each of the user's folders, for their name, and for the machine's."""
    folders = {
        Path.cwd(): "<here>",
        Path(tempfile.gettempdir()): "<temporary>",
        Path(sys.base_prefix): "<python>",
        Path(sys.prefix): "<python>",
        Path(__file__).parents[2]: "<tpcnet>",
        cache_dir().absolute(): "<cache>",
    }
    labels = {platform.node(): "<host>"}
    with contextlib.suppress(KeyError, OSError, RuntimeError):  # a container's user may have none
        labels[getpass.getuser()] = "<user>"
    with contextlib.suppress(RuntimeError):
        folders[Path.home()] = "<home>"
    for folder, label in folders.items():
        for path in {folder, folder.resolve()} - {Path(folder.anchor)}:
            labels |= dict.fromkeys((str(path), path.as_posix(), repr(str(path))[1:-1]), label)
    longest_first = sorted(filter(None, labels), key=len, reverse=True)
    names = "|".join(map(re.escape, longest_first))
    return re.sub(rf"(?<![^\W_])(?:{names})(?![^\W_])", lambda found: labels[found[0]], text)
