"""Messages, progress bars and tables in a terminal."""

import logging
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from tqdm import tqdm

from tpcnet.workflows.arguments import OnProgress


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


def note(message: str) -> None:
    """To standard error, above any progress bar."""
    tqdm.write(message, file=sys.stderr)


def progress_bar(iterable: Any = None, **settings: Any) -> Any:
    """Shown on a terminal only."""
    return tqdm(iterable, disable=None, leave=False, dynamic_ncols=True, **settings)


@contextmanager
def showing_progress(unit: str) -> Iterator[OnProgress]:
    """The bar appears with the first report, which may never come."""
    with ExitStack() as stack:
        bars: list[Any] = []

        def show(phase: str, done: int, total: int) -> None:
            if not bars:
                bars.append(stack.enter_context(progress_bar(unit=unit)))
            bars[0].total, bars[0].n = total, done
            bars[0].set_description(phase)

        yield show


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
