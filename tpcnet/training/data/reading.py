"""Reading many photos on all cores."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")

_MOST_THREADS = 16


def read_each(read: Callable[[Path], Result], paths: list[Path]) -> Iterator[Result]:
    """In order, and never more at once than there are threads, since photos can be large."""
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        for first in range(0, len(paths), threads):
            yield from pool.map(read, paths[first : first + threads])
