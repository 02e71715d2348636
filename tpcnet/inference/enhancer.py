"""The front door: an image in, the same image well lit out."""

import functools
import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from tpcnet.backends import BACKENDS, Choice
from tpcnet.backends.contract import Runner, Task
from tpcnet.backends.model import Model
from tpcnet.core.files import StrPath
from tpcnet.core.hardware import may_have_gpu
from tpcnet.core.pixels import Image, check_image
from tpcnet.core.sources import DEFAULT_CHECKPOINT, locate
from tpcnet.core.turns import lock_across_forks
from tpcnet.errors import ImageError, TPCNetError, UnavailableError
from tpcnet.inference import parts
from tpcnet.inference.capacity import Capacity
from tpcnet.inference.on_device import enhance_on_gpu, is_on_gpu
from tpcnet.inference.placement import Placement
from tpcnet.inference.selection import Request
from tpcnet.inference.steadiness import Steadier
from tpcnet.inference.strength import check_strength
from tpcnet.inference.takeover import Takeover

log = logging.getLogger(__name__)

Result = TypeVar("Result")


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

    `model` is the shipped default, a checkpoint, an exported graph, an engine or a CPU library,
    whose code is run: open only one that you trust. `backend`, `precision` and `device` are
    honoured or refused; `auto` takes the fastest that is within its parity gate on this machine,
    and `choice` says which. It starts on the CPU, and moves to a GPU once the work repays that.
    Pixels of more than 8 bits run in FP32. An image that needs more than `max_memory` GB goes in
    tiles. `colour_space` and `output_gain` are for the authors' checkpoints, which do not record
    them. Threads may share an instance; their calls take turns.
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
        self.request = request = Request(backend, device, precision, threads)
        self.strength = check_strength(strength)
        self.source = locate(model, colour_space, output_gain)
        self._absolute_path = self.source.path.absolute()
        self._place = functools.partial(Placement, Model(self.source), max_memory=max_memory)
        self._takeover: Takeover | None = None
        self._first = self._first_placement(request)
        self._lock = lock_across_forks()
        log.info("using %s", self.choice)

    def __reduce__(self) -> tuple[Callable[[], "Enhancer"], tuple[()]]:
        """A pickle holds the settings, and the other process loads the model from its file."""
        source, request = self.source, self.request
        settings = {
            "device": request.device,
            "strength": self.strength,
            "max_memory": self._first.max_memory,
            "colour_space": source.colour_space,
            "output_gain": source.output_gain,
        }
        model = None if source.path == DEFAULT_CHECKPOINT else self._absolute_path
        named = model, request.backend, request.precision, request.threads
        return functools.partial(type(self), *named, **settings), ()  # type: ignore[arg-type]

    @property
    def choice(self) -> Choice:
        """For 8-bit pixels. It changes when `auto` moves the work to a GPU."""
        return self.runner.choice

    @property
    def capacity(self) -> Capacity:
        return (self._takeover.current if self._takeover else self._first).capacity

    @property
    def runner(self) -> Runner:
        return self.capacity.runner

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
        type overstates it. With `cuda` or `tensorrt` the array may live on the GPU: the call then
        returns once the work is on `stream`, and `out` may receive the result.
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
            placement = self._for_gpu_arrays

            def capacity_for(dtype: DTypeLike) -> Capacity:
                return placement.capacity_for(_is_shallow(dtype, bits))

            return enhance_on_gpu(placement.capacity.runner, capacity_for, image, out, stream)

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
        Without it each frame stands alone, and a GPU computes one while the next is prepared.
        """
        strength = self._strength(strength)
        _check_bits(bits)
        if not steady:
            return self._overlapped(frames, strength, bits)
        stream = self.stream(strength)
        return (stream(frame, bits=bits) for frame in frames)

    def stream(self, strength: float | None = None) -> "Stream":
        """For one camera, whose frames come one at a time. Streams share the model and memory."""
        return Stream(self, self._strength(strength))

    def _first_placement(self, request: Request) -> Placement:
        if request.backend != "auto" or request.device != "auto":
            return self._place(request)
        try:
            cpu = self._place(replace(request, device="cpu"))
        except UnavailableError:  # an engine, or a precision that only a GPU has
            return self._place(request)
        self._takeover = Takeover(cpu) if may_have_gpu() and not self.source.is_built else None
        return cpu

    @functools.cached_property
    def _for_gpu_arrays(self) -> Placement:
        request, backend = self.request, self._first.choice.backend
        able = [entry.name for entry in BACKENDS.values() if entry.takes_gpu_arrays]
        if request.backend != "auto" or request.device == "cpu" or backend in able:
            return self._first
        reasons = []
        for name in able:
            try:
                return self._place(replace(request, backend=name))
            except UnavailableError as error:
                reasons.append(str(error))
        raise UnavailableError("\n".join(reasons))

    def _run(
        self, shape: tuple[int, ...], shallow: bool, job: Callable[[Capacity], Result]
    ) -> Result:
        """Wherever N×H×W×3 pixels of this depth are best done."""

        def run_on(placement: Placement) -> Result:
            capacity = placement.capacity_for(shallow)
            return capacity.retrying(lambda: job(capacity))

        with self._lock:
            return self._takeover.run(shape, run_on) if self._takeover else run_on(self._first)

    def _overlapped(
        self, frames: Iterable[Image], strength: float, bits: int | None
    ) -> Iterator[Image]:
        started: deque[Callable[[], Image]] = deque()
        for frame in frames:
            ahead = int(self.runner.runs_ahead)
            # A reader may fill the same array again while this frame is in flight.
            started.append(
                self._start(frame.copy() if ahead and strength != 1 else frame, strength, bits)
            )
            while len(started) > ahead:
                yield started.popleft()()
        yield from (result() for result in started)

    @_explaining_lack_of_memory()
    def _start(self, image: Image, strength: float, bits: int | None) -> Callable[[], Image]:
        check_image(image)
        if strength == 0:
            return functools.partial(np.asarray, image.copy())
        images, shallow = image if image.ndim == 4 else image[None], _is_shallow(image.dtype, bits)
        pending = self._run(
            images.shape, shallow, lambda capacity: parts.start(images, capacity, strength, shallow)
        )
        return _explaining_lack_of_memory()(lambda: pending().reshape(image.shape))

    def _strength(self, strength: float | None) -> float:
        return self.strength if strength is None else check_strength(strength)


class Stream:
    """One camera's state, which keeps its exposure and colour steady. It never looks ahead.

    Streams may be on different threads, but each takes its frames in order.
    """

    def __init__(self, enhancer: Enhancer, strength: float) -> None:
        self._enhancer, self._strength, self._steadier = enhancer, strength, Steadier()

    @_explaining_lack_of_memory()
    def __call__(self, frame: Image, *, bits: int | None = None) -> Image:
        """H×W×3 RGB, as `Enhancer` takes it. A frame of another size starts afresh."""
        check_image(frame, batches=False)
        _check_bits(bits)
        if self._strength == 0:
            return frame.copy()
        shallow, steadier = _is_shallow(frame.dtype, bits), self._steadier

        def enhance(capacity: Capacity) -> tuple[Image, Choice]:
            runner, (height, width) = capacity.runner, frame.shape[:2]
            if not runner.why_rigid() and capacity.images_at_once(1, height, width, Task.MEASURE):
                return steadier.enhance(frame, runner), runner.choice
            return parts.start(frame[None], capacity, 1, shallow)()[0], runner.choice

        steadier.look_at(frame)
        result, choice = self._enhancer._run((1, *frame.shape), shallow, enhance)
        return parts.finish(frame[None], steadier.level(result)[None], self._strength, choice)[0]


def _check_bits(bits: int | None) -> None:
    if bits is not None and not (isinstance(bits, Integral) and bits >= 1):
        raise TPCNetError(f"bits must be the depth of one channel, such as 8 or 10, not {bits!r}")


def _is_shallow(dtype: DTypeLike, bits: int | None) -> bool:
    return np.dtype(dtype) == np.uint8 or (bits is not None and bits <= 8)
