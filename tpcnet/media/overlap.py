"""Reading ahead and writing behind, so that the network never waits for a codec."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")


@contextmanager
def read_ahead(items: Iterator[Item]) -> Iterator[Iterator[Item]]:
    """Each item is made, on another thread, while the one before it is used. None is no item."""

    def fetched() -> Iterator[Item]:
        coming = reader.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(next, items, None)
            yield item

    with ThreadPoolExecutor(1) as reader:
        yield fetched()


class WriteBehind(ThreadPoolExecutor):
    """Runs one job at a time on another thread. At most one is unfinished, which bounds memory."""

    def __init__(self) -> None:
        super().__init__(1)
        self._last: Future[Any] | None = None

    def put(self, job: Callable[..., Any], *arguments: Any) -> Any:
        """Gives the result of the job before, or None."""
        before = self.finish()
        self._last = self.submit(job, *arguments)
        return before

    def finish(self) -> Any:
        last, self._last = self._last, None
        return last and last.result()
