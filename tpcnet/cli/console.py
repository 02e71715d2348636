"""Messages, progress bars and tables in a terminal."""

import logging
import shlex
import sys
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def note(message: str) -> None:
    """To standard error, above any progress bar."""
    tqdm.write(message, file=sys.stderr)


def progress_bar(iterable: Any = None, **settings: Any) -> Any:
    """Shown on a terminal only."""
    return tqdm(iterable, disable=None, leave=False, dynamic_ncols=True, **settings)


def print_next(*command: object) -> None:
    print(f"next: {shlex.join(map(str, command))}")


def print_table(rows: Sequence[Sequence[str]], text_columns: int = 1) -> None:
    """The first row is the heading. Columns after `text_columns` are aligned right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.ljust(width) if index < text_columns else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        print("  ".join(cells).rstrip())
