"""How much of a job a runtime takes at once: some images, or only tiles of one."""

import math

from tpcnet.backends import backend_named
from tpcnet.config import padded_side
from tpcnet.deploy.interface import input_shape
from tpcnet.errors import ImageError, TooLargeError, TPCNetError
from tpcnet.hardware import free_memory
from tpcnet.runtime import Runtime

MAX_PIXELS = 250_000_000

_WHOLE_BYTES = 6_000_000_000  # a phone's 12 MP; past it, tiles cost little and spare the machine
_TILE_BYTES = 1_500_000_000
_SMALLEST_TILE = 320 * 320


class Capacity:
    def __init__(self, runtime: Runtime, max_memory: float | None) -> None:
        if max_memory is not None and not 0 < max_memory < math.inf:
            raise TPCNetError(f"max_memory must be above 0, in GB, not {max_memory}")
        choice = runtime.choice
        self.runtime, self._asked = runtime, max_memory and int(1e9 * max_memory)
        self._rate = backend_named(choice.backend).BYTES_PER_PIXEL[choice.precision]
        self._pixels_held = 0  # memory that we hold already does not show as free

    def images_at_once(self, count: int, height: int, width: int) -> int:
        """0 where even one needs tiles. Raises where neither will do."""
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
        if model.engine:
            return min(count, self._engine_batch(height, width))
        pixels = padded_side(height) * padded_side(width)
        if count * pixels > self._pixels_held:
            count = min(count, max(self._pixels_held, self._whole_pixels(pixels)) // pixels)
            self._pixels_held = max(self._pixels_held, count * pixels)
        return count

    def tile_pixels(self) -> int:
        allowed = min(self._asked or _TILE_BYTES, _TILE_BYTES, self._free() // 2)
        if allowed < _SMALLEST_TILE * self._rate:
            raise ImageError(
                f"even tiles need {_SMALLEST_TILE * self._rate / 1e9:.2f} GB, and "
                f"{allowed / 1e9:.2f} GB is to be had; free some memory, or allow more"
            )
        return allowed // self._rate

    def release(self) -> None:
        self.runtime.release()
        self._pixels_held = 0

    def _whole_pixels(self, pixels: int) -> int:
        runtime, free = self.runtime, self._free()
        if (reason := runtime.why_fixed()) is None:
            return min(self._asked or _WHOLE_BYTES, int(0.8 * free)) // self._rate
        allowed = min(self._asked or free, free)
        if pixels * self._rate > allowed:
            raise TooLargeError(
                f"the image needs about {pixels * self._rate / 1e9:.1f} GB on {runtime.choice}, "
                f"{allowed / 1e9:.1f} GB is to be had, and it cannot be tiled: {reason}; "
                "use another backend or graph, or scale the image down"
            )
        return allowed // self._rate

    def _free(self) -> int:
        gpu = getattr(self.runtime.runner, "gpu", None)
        return (gpu.free_memory() if gpu else free_memory()) + self._pixels_held * self._rate

    def _check_fixed_size(self, height: int, width: int) -> None:
        model = self.runtime.model
        assert model.info and model.info.size
        size, uint8 = model.info.size, model.info.uint8
        if input_shape(uint8, 1, (height, width)) != input_shape(uint8, 1, size):
            raise ImageError(
                f"{model.source.path} is fixed at one image of {size[0]}x{size[1]}, "
                f"and was given {height}x{width}; export it without --size"
            )

    def _engine_batch(self, height: int, width: int) -> int:
        model = self.runtime.model
        assert model.engine
        profile = model.engine.profile
        size = (height, width) if model.takes_bytes else (padded_side(height), padded_side(width))
        if profile.serves(size):
            return profile.max_batch
        too_large = size[0] > profile.largest[0] or size[1] > profile.largest[1]
        reason = self.runtime.why_fixed() if too_large else "it is too small"
        if reason is None:
            return 0
        raise ImageError(
            f"{model.source.path} serves {profile}. {height}x{width} is outside that, and cannot "
            f"be tiled: {reason}; build it again with --{'max' if too_large else 'min'}-size "
            f"{height}x{width}"
        )
