"""The front door: an image in, the same image well lit out."""

import functools
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tpcnet.backends import Choice, GraphRunner
from tpcnet.capacity import Capacity
from tpcnet.errors import ImageError, ModelError, TPCNetError
from tpcnet.files import StrPath
from tpcnet.on_device import enhance_on_gpu, is_on_gpu
from tpcnet.pixels import Image, Runner, check_image, from_unit
from tpcnet.runtime import Model, Runtime
from tpcnet.selection import candidates, fastest_within_gate
from tpcnet.sources import locate
from tpcnet.steadiness import Steadier
from tpcnet.strength import apply_strength, check_strength
from tpcnet.tiling import enhance_in_tiles

log = logging.getLogger(__name__)


class Enhancer:
    """Enhances RGB arrays of any size.

    `model` is the shipped default, a checkpoint, an exported graph or an engine. `backend`,
    `precision` and `device` are honoured or refused; `auto` takes the fastest that is within its
    parity gate on this machine, and `choice` says which. An image that needs more than
    `max_memory` GB goes in tiles. `colour_space` and `output_gain` are for the authors'
    checkpoints, which do not record them. Threads may share an instance; their calls take turns.
    """

    def __init__(
        self,
        model: StrPath | None = None,
        backend: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
        *,
        device: str = "auto",
        strength: float = 1.0,
        max_memory: float | None = None,
        colour_space: str | None = None,
        output_gain: float | None = None,
    ) -> None:
        if threads is not None and threads < 1:
            raise TPCNetError(f"threads must be 1 or more, not {threads}")
        self.strength = check_strength(strength)
        self.source = locate(model, colour_space, output_gain)
        opened = Model(self.source)
        options = candidates(self.source, opened.info, backend, device, precision)
        self.choice: Choice = fastest_within_gate(
            self.source, opened.info, options, threads, lambda c: Runtime(opened, c, threads).runner
        )
        self.runtime = Runtime(opened, self.choice, threads)
        self.capacity = Capacity(self.runtime, max_memory)
        self._lock = threading.Lock()
        log.info("using %s", self.choice)

    @property
    def runner(self) -> Runner:
        return self.runtime.runner

    def __call__(
        self, image: Any, strength: float | None = None, *, out: Any = None, stream: Any = None
    ) -> Any:
        """H×W×3 RGB, or a batch N×H×W×3; uint8, uint16, or float in [0, 1].

        Returns a new array of the same shape and type. On TensorRT the array may live on the GPU:
        the call then returns once the work is on `stream`, and `out` may receive the result.
        """
        strength = self._strength(strength)
        if not is_on_gpu(image):
            if out is not None or stream is not None:
                raise ImageError("`out` and `stream` are for arrays on a GPU; leave them out")
            return self._start(image, strength)()
        if strength != 1:
            raise ImageError("an array on the GPU takes no strength but 1; copy it to the host")
        with self._lock:
            return enhance_on_gpu(self.runtime, self.capacity, image, out, stream)

    def frames(
        self, frames: Iterable[Image], strength: float | None = None, *, steady: bool = True
    ) -> Iterator[Image]:
        """A video's H×W×3 frames, one result for each, in order and in constant memory.

        With `steady`, exposure and colour follow the scene smoothly, and jump only at a cut.
        Without it each frame stands alone, and TensorRT copies one while it computes another.
        """
        strength = self._strength(strength)
        return (self._steady if steady and strength else self._overlapped)(frames, strength)

    def _steady(self, frames: Iterable[Image], strength: float) -> Iterator[Image]:
        steadier, shares_statistics = Steadier(self.runtime), not self.runtime.why_fixed()
        for frame in frames:
            check_image(frame, batches=False)
            steadier.look_at(frame)
            with self._lock:
                whole = shares_statistics and self.capacity.images_at_once(1, *frame.shape[:2])
                result = steadier.enhance(frame) if whole else None
            result = self._start(frame, 1.0)() if result is None else result
            yield self._finish(frame, steadier.level(result), strength)

    def _overlapped(self, frames: Iterable[Image], strength: float) -> Iterator[Image]:
        ahead = int(isinstance(self.runner, GraphRunner) and self.runner.runs_ahead)
        started: deque[Callable[[], Image]] = deque()
        for frame in frames:
            # A reader may fill the same array again while this frame is in flight.
            started.append(
                self._start(frame.copy() if ahead and strength != 1 else frame, strength)
            )
            if len(started) > ahead:
                yield started.popleft()()
        yield from (result() for result in started)

    def _start(self, image: Image, strength: float) -> Callable[[], Image]:
        check_image(image)
        if strength == 0:
            return functools.partial(np.asarray, image.copy())
        images = image if image.ndim == 4 else image[None]
        with self._lock:
            step = self.capacity.images_at_once(*images.shape[:3])
            if step == len(images):
                pending = self.runtime.submit(images)
                return lambda: self._finish(images, pending(), strength).reshape(image.shape)
            result = np.empty(images.shape, image.dtype)
            for place, part in self._in_parts(images, step):
                result[place] = self._finish(images[place], part, strength)
        return lambda: result.reshape(image.shape)

    def _in_parts(self, images: Image, step: int) -> Iterator[tuple[Any, Image]]:
        for first in range(0, len(images), step or 1):
            if step:
                yield slice(first, first + step), self.runtime.submit(images[first:][:step])()
                continue
            tiles = enhance_in_tiles(images[first], self.runtime, self.capacity.tile_pixels())
            yield from (((first, *place), tile) for place, tile in tiles)

    def _finish(self, original: Image, result: Image, strength: float) -> Image:
        if result.dtype.kind == "f" and not np.isfinite(result).all():
            raise ModelError(f"{self.choice} gave NaN or infinity for this image; use FP32")
        if strength != 1:
            result = apply_strength(original, result, strength)
        return from_unit(result, original.dtype) if result.dtype.kind == "f" else result

    def _strength(self, strength: float | None) -> float:
        return self.strength if strength is None else check_strength(strength)
