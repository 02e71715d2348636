"""How long a job may wait for a one-off cost, such as an engine's build.

Only the code that is about to pay knows the cost: it depends on the size, the task and
what is cached. So that code asks, and whoever set a limit gets `TooLongAWait` and does without.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class TooLongAWait(Exception):  # not a `TPCNetError`, which callers in between would handle
    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.seconds = seconds


@dataclass
class Patience:
    seconds_left: float


_CURRENT: ContextVar[Patience | None] = ContextVar("patience", default=None)


@contextmanager
def within(patience: Patience) -> Iterator[None]:
    token = _CURRENT.set(patience)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def ask_to_wait(seconds: float) -> None:
    """Call it before the wait. Outside `within`, any wait is granted."""
    if patience := _CURRENT.get():
        if seconds > patience.seconds_left:
            raise TooLongAWait(seconds)
        patience.seconds_left -= seconds
