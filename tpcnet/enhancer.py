"""The front door: an image in, the same image well lit out."""

import functools
import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tpcnet import parts
from tpcnet.backends import Choice, GraphRunner
from tpcnet.capacity import Capacity, Copies
from tpcnet.errors import ImageError, TPCNetError
from tpcnet.files import StrPath
from tpcnet.on_device import enhance_on_gpu, is_on_gpu
from tpcnet.pixels import Image, Runner, check_image
from tpcnet.runtime import Model, Runtime
from tpcnet.selection import candidates, fastest_within_gate
from tpcnet.sources import locate
from tpcnet.steadiness import Steadier
from tpcnet.strength import check_strength

log = logging.getLogger(__name__)


@contextmanager
def _explaining_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise ImageError(
            "there is too little memory for this image; free some, or scale the image down"
        ) from error


class Enhancer:
    """Enhances RGB arrays of any size.

    `model` is the shipped default, a checkpoint, an exported graph or an engine. `backend`,
    `precision` and `device` are honoured or refused; `auto` takes the fastest that is within its
    parity gate on this machine, and `choice` says which. Pixels of more than 8 bits then run in
    FP32. An image that needs more than `max_memory` GB goes in tiles. `colour_space` and
    `output_gain` are for the authors' checkpoints, which do not record them. Threads may share an
    instance; their calls take turns.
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
        self._model, self._threads, self._max_memory = Model(self.source), threads, max_memory
        self.capacity = self._last_used = self._load(backend, device, precision)
        self.runtime = self.capacity.runtime
        self.choice: Choice = self.runtime.choice
        self._backend = backend if self.choice.device == "cpu" else self.choice.backend
        self._chooses_by_depth = (
            precision == "auto" and self.choice.precision != "fp32" and self._model.runs_in_fp32
        )
        self._lock = threading.Lock()
        log.info("using %s", self.choice)

    @property
    def runner(self) -> Runner:
        return self.runtime.runner

    def __call__(
        self,
        image: Any,
        strength: float | None = None,
        *,
        bits: int | None = None,
        out: Any = None,
        stream: Any = None,
    ) -> Any:
        """H×W×3 RGB, or a batch N×H×W×3; uint8, uint16, or float in [0, 1].

        Returns a new array of the same shape and type. `bits` is the source's depth, where the
        type overstates it. On TensorRT the array may live on the GPU: the call then returns once
        the work is on `stream`, and `out` may receive the result.
        """
        strength = self._strength(strength)
        _check_bits(bits)
        if not is_on_gpu(image):
            if out is not None or stream is not None:
                raise ImageError("`out` and `stream` are for arrays on a GPU; leave them out")
            return self._start(image, strength, bits)()
        if strength != 1:
            raise ImageError("an array on the GPU takes no strength but 1; copy it to the host")
        with self._lock:
            capacity_for = functools.partial(self._capacity_for, bits=bits)
            return enhance_on_gpu(self.runtime, capacity_for, image, out, stream)

    def frames(
        self,
        frames: Iterable[Image],
        strength: float | None = None,
        *,
        steady: bool = True,
        bits: int | None = None,
    ) -> Iterator[Image]:
        """A video's H×W×3 frames, one result for each, in order and in constant memory.

        With `steady`, exposure and colour follow the scene smoothly, and jump only at a cut.
        Without it each frame stands alone, and TensorRT copies one while it computes another.
        """
        strength = self._strength(strength)
        _check_bits(bits)
        return (self._steady if steady and strength else self._overlapped)(frames, strength, bits)

    def _load(self, backend: str, device: str, precision: str) -> Capacity:
        model, threads = self._model, self._threads
        options = candidates(self.source, model.info, backend, device, precision)
        choice = fastest_within_gate(
            self.source, model.info, options, threads, lambda c: Runtime(model, c, threads).runner
        )
        return Capacity(Runtime(model, choice, threads), self._max_memory)

    @functools.cached_property
    def _in_fp32(self) -> Capacity:
        capacity = self._load(self._backend, self.choice.device, "fp32")
        log.info("using %s for pixels of more than 8 bits", capacity.runtime.choice)
        return capacity

    def _capacity_for(self, dtype: DTypeLike, bits: int | None) -> Capacity:
        """That of the runtime for such pixels. The other one gives back its working memory."""
        deep = self._chooses_by_depth and not _is_shallow(dtype, bits)
        capacity = self._in_fp32 if deep else self.capacity
        if capacity is not self._last_used:
            self._last_used.release()
            self._last_used = capacity
        return capacity

    def _steady(
        self, frames: Iterable[Image], strength: float, bits: int | None
    ) -> Iterator[Image]:
        steadiers = functools.cache(Steadier)  # one, unless the frames' depth changes

        def enhance(frame: Image, capacity: Capacity, steadier: Steadier) -> Image:
            height, width = frame.shape[:2]
            shares_statistics = not capacity.runtime.why_fixed()
            copies = Copies.FLOATS_IN_TURN
            if shares_statistics and capacity.images_at_once(1, height, width, copies):
                return steadier.enhance(frame)
            return parts.start(frame[None], capacity, 1, _is_shallow(frame.dtype, bits))()[0]

        for frame in frames:
            check_image(frame, batches=False)
            with _explaining_lack_of_memory():
                with self._lock:
                    capacity = self._capacity_for(frame.dtype, bits)
                    steadier, choice = steadiers(capacity.runtime), capacity.runtime.choice
                    steadier.look_at(frame)
                    result = capacity.retrying(
                        functools.partial(enhance, frame, capacity, steadier)
                    )
                result = parts.finish(frame[None], steadier.level(result)[None], strength, choice)
            yield result[0]

    def _overlapped(
        self, frames: Iterable[Image], strength: float, bits: int | None
    ) -> Iterator[Image]:
        ahead = int(isinstance(self.runner, GraphRunner) and self.runner.runs_ahead)
        started: deque[Callable[[], Image]] = deque()
        for frame in frames:
            # A reader may fill the same array again while this frame is in flight.
            started.append(
                self._start(frame.copy() if ahead and strength != 1 else frame, strength, bits)
            )
            if len(started) > ahead:
                yield started.popleft()()
        yield from (result() for result in started)

    @_explaining_lack_of_memory()
    def _start(self, image: Image, strength: float, bits: int | None) -> Callable[[], Image]:
        check_image(image)
        if strength == 0:
            return functools.partial(np.asarray, image.copy())
        images, shallow = image if image.ndim == 4 else image[None], _is_shallow(image.dtype, bits)
        with self._lock:
            capacity = self._capacity_for(image.dtype, bits)
            pending = capacity.retrying(lambda: parts.start(images, capacity, strength, shallow))
        return _explaining_lack_of_memory()(lambda: pending().reshape(image.shape))

    def _strength(self, strength: float | None) -> float:
        return self.strength if strength is None else check_strength(strength)


def _check_bits(bits: int | None) -> None:
    if bits is not None and not (isinstance(bits, Integral) and bits >= 1):
        raise TPCNetError(f"bits must be the depth of one channel, such as 8 or 10, not {bits!r}")


def _is_shallow(dtype: DTypeLike, bits: int | None) -> bool:
    return np.dtype(dtype) == np.uint8 or (bits is not None and bits <= 8)
