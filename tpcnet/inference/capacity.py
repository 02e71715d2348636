"""How much of a job a runtime takes at once: some images, or only tiles of one."""

import logging
import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import NamedTuple, TypeVar

from tpcnet.backends import GraphRunner, backend_named
from tpcnet.core.config import padded_side
from tpcnet.core.hardware import free_memory
from tpcnet.errors import GpuMemoryError, ImageError, TooLargeError, TPCNetError
from tpcnet.graph.interface import input_shape
from tpcnet.inference.runtime import Runtime

log = logging.getLogger(__name__)

MAX_PIXELS = 250_000_000

_WHOLE_BYTES = 6_000_000_000  # a phone's 12 MP; past it, tiles cost little and spare the machine
_TILE_BYTES = 1_500_000_000
_SUNDRY_BYTES = 6_000_000  # the statistics, and the rows that are being finished
_GPU_BUFFERS = 72  # bytes for each pixel: floats in and out, for the engine and two frames
_SMALLEST_TILE = (320, 320)

Fits = Callable[[int, int], bool]  # whether a tile of this height and width is within the limit
Result = TypeVar("Result")


class Copies(IntEnum):
    """The bytes for each pixel that copies of an image take, on its way to a runner and back."""

    BYTES = 3
    FLOATS = 24
    FLOATS_IN_TURN = 48  # the last frame's or tile's are still there


class _Images(NamedTuple):
    height: int  # padded, like the width
    width: int
    copies: Copies
    activation_bytes: int = 0  # of the engine file's profile, where that runs them


class _Need(NamedTuple):
    block: int  # the runner's own figure, for memory that serves every smaller need too
    rest: int

    @property
    def total(self) -> int:
        return self.block + self.rest


class Capacity:
    """Keeps a runtime's working memory within a limit, over all the sizes that it is given."""

    def __init__(self, runtime: Runtime, max_memory: float | None) -> None:
        if max_memory is not None and not 0 < max_memory < math.inf:
            raise TPCNetError(f"max_memory must be above 0, in GB, not {max_memory}")
        self.runtime, self._asked = runtime, max_memory and 1e9 * max_memory
        self._held: dict[tuple[int, _Images], _Need] = {}  # since the last release
        self._last_granted: float = 0
        self._ceiling = math.inf  # lowered for one job, when the system has refused it memory

    def images_at_once(
        self, count: int, height: int, width: int, copies: Copies = Copies.FLOATS
    ) -> int:
        """Makes room for that many. 0 where even one needs tiles. Raises where neither will do."""
        if height * width > MAX_PIXELS:
            raise TooLargeError(
                f"{height}x{width} pixels are over the limit of {MAX_PIXELS // 10**6} megapixels; "
                "scale the image down"
            )
        model = self.runtime.model
        if model.info and model.info.size:
            self._check_fixed_size(height, width)
            count = 1
        if getattr(self.runtime.runner, "reports_full_memory", False):
            return count
        each = _Images(padded_side(height), padded_side(width), copies)
        if model.engine and copies != Copies.FLOATS_IN_TURN:  # those go to another form
            if profile := self.runtime.stored_profile(height, width, copies == Copies.BYTES):
                count, known = min(count, profile.max_batch), profile.activation_bytes
                return (
                    self._make_room(count, each._replace(activation_bytes=known))
                    if known
                    else count
                )
            self._check_engine_can_be_built(height, width)
        if not (count := self._addressable(count, height, width)):
            if reason := self.runtime.why_fixed():
                raise TooLargeError(
                    f"{height}x{width} pixels are more than {self.runtime.choice} takes at once, "
                    f"and cannot be tiled: {reason}; use another backend or graph"
                )
            return 0
        return self._make_room(count, each)

    @contextmanager
    def for_tiles(self, result_bytes: int) -> Iterator[Fits]:
        """The tiles of one image have the working memory to themselves."""
        self.release()
        free = max(0, self._free() - result_bytes)  # the result is not written, so not yet counted
        allowed = min(self._asked or _TILE_BYTES, _TILE_BYTES, free / 2, self._ceiling)

        def needed(height: int, width: int) -> int:
            size = padded_side(height), padded_side(width)
            return self._need(1, _Images(*size, Copies.FLOATS_IN_TURN)).total

        if (least := needed(*_SMALLEST_TILE)) > allowed:
            raise ImageError(
                f"even tiles need {least / 1e9:.2f} GB, and "
                f"{allowed / 1e9:.2f} GB is to be had; free some memory, or allow more"
            )
        self._last_granted = allowed
        try:
            yield lambda *size: needed(*size) <= allowed and self._addressable(1, *size) > 0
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
        self.runtime.release()

    def _addressable(self, count: int, height: int, width: int) -> int:
        runner = self.runtime.runner
        most = runner.largest_batch(height, width) if isinstance(runner, GraphRunner) else None
        return count if most is None else min(count, most)

    def _make_room(self, count: int, each: _Images) -> int:
        if held := self._held.get((count, each)):
            self._last_granted = held.total
            return count

        def needed(count: int) -> int:
            return self._need(count, each).total

        def most_within(allowed: float) -> int:
            if not count or needed(count) <= allowed:
                return count
            return bisect_right(range(1, count), allowed, key=needed)

        reason = self.runtime.why_fixed()
        usual, share_of_free = (math.inf, 1) if reason else (_WHOLE_BYTES, 0.8)
        if each.activation_bytes:  # whoever built the engine chose that size
            usual = math.inf
        allowed = min(self._asked or usual, self._ceiling)
        if (count := most_within(allowed)) and not self._holds(count, each):
            room = allowed - sum(need.total for need in self._held.values())
            if needed(count) > min(room, share_of_free * self._free()):
                self.release()
                count = most_within(allowed := min(allowed, share_of_free * self._free()))
            if count:
                self._held[count, each] = self._need(count, each)
        if reason and not count:
            raise TooLargeError(
                f"the image needs about {needed(1) / 1e9:.1f} GB on {self.runtime.choice}, "
                f"{allowed / 1e9:.1f} GB is to be had, and it cannot be tiled: {reason}; "
                "use another backend or graph, or scale the image down"
            )
        self._last_granted = needed(count or 1)
        return count

    def _holds(self, count: int, each: _Images) -> bool:
        if (count, each) in self._held:
            return True
        block, rest = self._need(count, each)
        return any(0 < block <= held.block and rest <= held.rest for held in self._held.values())

    def _need(self, count: int, each: _Images) -> _Need:
        runner, choice = self.runtime.runner, self.runtime.choice
        height, width, copies, known = each
        if engine_bytes := getattr(runner, "engine_bytes", None):
            block = known or engine_bytes(count, height, width)
            return _Need(block, count * height * width * _GPU_BUFFERS)
        if isinstance(runner, GraphRunner) and (block := runner.working_bytes(height, width)):
            return _Need(block, count * height * width * copies + _SUNDRY_BYTES)
        # Measured with the copies. The extra row and column are for edges, which thin images feel.
        rate = backend_named(choice.backend).BYTES_PER_PIXEL[choice.precision]
        return _Need(0, count * (height + 1) * (width + 1) * rate)

    def _free(self) -> int:
        gpu = getattr(self.runtime.runner, "gpu", None)
        return gpu.free_memory() if gpu else free_memory()

    def _check_fixed_size(self, height: int, width: int) -> None:
        model = self.runtime.model
        assert model.info and model.info.size
        size, uint8 = model.info.size, model.info.uint8
        if input_shape(uint8, 1, (height, width)) != input_shape(uint8, 1, size):
            raise ImageError(
                f"{model.source.path} is fixed at one image of {size[0]}x{size[1]}, "
                f"and was given {height}x{width}; export it without --size"
            )

    def _check_engine_can_be_built(self, height: int, width: int) -> None:
        model = self.runtime.model
        assert model.engine
        if reason := self.runtime.why_fixed():
            smallest = model.engine.profile.smallest
            bound = "min" if height < smallest[0] or width < smallest[1] else "max"
            raise ImageError(
                f"{model.source.path} serves {model.engine.sizes}. {height}x{width} is outside "
                f"that, and no other engine can be built: {reason}; build it again with "
                f"--{bound}-size {height}x{width}"
            )
