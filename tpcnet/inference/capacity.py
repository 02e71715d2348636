"""How much of a job a runner takes at once: some images, or only tiles of one."""

import logging
import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from tpcnet.backends.contract import Memory, Runner, Task
from tpcnet.core.config import padded_side
from tpcnet.errors import GpuMemoryError, ImageError, TooLargeError, TPCNetError

log = logging.getLogger(__name__)

MAX_PIXELS = 250_000_000

_WHOLE_BYTES = 6_000_000_000  # a phone's 12 MP; past it, tiles cost little and spare the machine
_TILE_BYTES = 1_500_000_000
_SMALLEST_TILE = (320, 320)

Fits = Callable[[int, int], bool]  # whether a tile of this height and width is within the limit
Result = TypeVar("Result")


class _Images(NamedTuple):
    task: Task
    height: int
    width: int

    @property
    def padded(self) -> "_Images":
        """Sizes that are padded alike take the same memory."""
        return _Images(self.task, padded_side(self.height), padded_side(self.width))


class Capacity:
    """Keeps a runner's working memory within a limit, over all the sizes that it is given."""

    def __init__(self, runner: Runner, max_memory: float | None) -> None:
        if max_memory is not None and not 0 < max_memory < math.inf:
            raise TPCNetError(f"max_memory must be above 0, in GB, not {max_memory}")
        self.runner, self._asked = runner, max_memory and 1e9 * max_memory
        self._held: dict[tuple[int, _Images], Memory] = {}  # since the last release
        self._last_granted: float = 0
        self._ceiling = math.inf  # lowered for one job, when the system has refused it memory

    def images_at_once(self, count: int, height: int, width: int, task: Task = Task.ENHANCE) -> int:
        """Makes room for that many. 0 where even one needs tiles. Raises where neither will do."""
        if height * width > MAX_PIXELS:
            raise TooLargeError(
                f"{height}x{width} pixels are over the limit of {MAX_PIXELS // 10**6} megapixels; "
                "scale the image down"
            )
        runner, each = self.runner, _Images(task, height, width)
        if runner.model.info and runner.model.info.size:
            count = 1
        if not (count := self._addressable(count, each)):
            if reason := self.runner.why_rigid():
                raise TooLargeError(
                    f"{height}x{width} pixels are more than {self.runner.choice} takes at once, "
                    f"and cannot be tiled: {reason}; use another backend or graph"
                )
            return 0
        return self._make_room(count, each)

    @contextmanager
    def for_tiles(self, result_bytes: int) -> Iterator[Fits]:
        """The tiles of one image have the working memory to themselves."""
        self.release()
        free = max(
            0, self.runner.free_memory() - result_bytes
        )  # the result is not written, so not yet counted
        allowed = min(self._asked or _TILE_BYTES, _TILE_BYTES, free / 2, self._ceiling)

        def fits(height: int, width: int) -> bool:
            tile = _Images(Task.TILE, height, width)
            return self._need(1, tile).total <= allowed and self._addressable(1, tile) > 0

        if (least := self._need(1, _Images(Task.TILE, *_SMALLEST_TILE)).total) > allowed:
            raise ImageError(
                f"even tiles need {least / 1e9:.2f} GB, and "
                f"{allowed / 1e9:.2f} GB is to be had; free some memory, or allow more"
            )
        self._last_granted = allowed
        try:
            yield fits
        finally:
            self.release()

    def retrying(self, job: Callable[[], Result]) -> Result:
        """Each time that the system refuses it memory, the job starts again with half as much."""
        try:
            while True:
                self._last_granted = 0
                try:
                    return job()
                except (MemoryError, GpuMemoryError):
                    if not self._last_granted:
                        raise
                log.debug("the system refused %.2f GB", self._last_granted / 1e9)
                self._ceiling = self._last_granted / 2
                self.release()
        finally:
            self._ceiling = math.inf

    def release(self) -> None:
        self._held.clear()
        self.runner.release()

    def _addressable(self, count: int, each: _Images) -> int:
        most = self.runner.largest_batch(*each)
        return count if most is None else min(count, most)

    def _make_room(self, count: int, each: _Images) -> int:
        if held := self._held.get((count, each.padded)):
            self._last_granted = held.total
            return count
        if not self._need(count, each).total:  # not known, and the runner says when it is full
            return count

        def needed(count: int) -> int:
            return self._need(count, each).total

        def most_within(allowed: float) -> int:
            if not count or needed(count) <= allowed:
                return count
            return bisect_right(range(1, count), allowed, key=needed)

        reason = self.runner.why_rigid()
        usual, share_of_free = (math.inf, 1) if reason else (_WHOLE_BYTES, 0.8)
        if self._need(1, each).is_preset:
            usual = math.inf
        allowed = min(self._asked or usual, self._ceiling)
        if (count := most_within(allowed)) and not self._holds(count, each):
            room = allowed - sum(need.total for need in self._held.values())
            if needed(count) > min(room, share_of_free * self.runner.free_memory()):
                self.release()
                count = most_within(
                    allowed := min(allowed, share_of_free * self.runner.free_memory())
                )
            if count:
                self._held[count, each.padded] = self._need(count, each)
        if reason and not count:
            raise TooLargeError(
                f"the image needs about {needed(1) / 1e9:.1f} GB on {self.runner.choice}, "
                f"{allowed / 1e9:.1f} GB is to be had, and it cannot be tiled: {reason}; "
                "use another backend or graph, or scale the image down"
            )
        self._last_granted = needed(count or 1)
        return count

    def _holds(self, count: int, each: _Images) -> bool:
        if (count, each.padded) in self._held:
            return True
        block, rest, _ = self._need(count, each)
        return any(0 < block <= held.block and rest <= held.rest for held in self._held.values())

    def _need(self, count: int, each: _Images) -> Memory:
        return self.runner.memory_for(each.task, count, each.height, each.width) or Memory(0, 0)
