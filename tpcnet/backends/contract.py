"""What every backend's runner does. The layers above know a backend through this alone."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tpcnet.backends import Choice
from tpcnet.backends.model import Model
from tpcnet.core.config import padded_side
from tpcnet.core.hardware import free_memory
from tpcnet.core.pixels import Array, Image, as_input, from_network
from tpcnet.errors import ImageError
from tpcnet.graph.interface import input_shape
from tpcnet.graph.statistics import Parts

if TYPE_CHECKING:
    from tpcnet.backends.nvidia.driver import Context

Pending = Callable[[], list[Array]]  # waits for a run's outputs, which are new arrays


class Task(Enum):
    """What a runner can be asked for. A batch is N×3×H×W floats, padded to multiples of 8.

    The last three take one image, and the vectors that `graph.statistics` describes.
    """

    ENHANCE = auto()  # batch → batch, unclipped
    ENHANCE_BYTES = auto()  # N×H×W×3 bytes of any size → the same
    ENHANCE_FLOATS = auto()  # N×H×W×3 floats of any size → the same, clipped
    MEASURE = auto()  # batch, held, mix → batch, measured
    MEASURE_FIRST_SCALE = auto()  # batch, held, mix → …, measured as far as the first scale
    TILE = auto()  # batch, held, grid → batch


class Memory(NamedTuple):
    """The working memory of a run, in bytes."""

    block: int  # the part that serves every smaller run too
    rest: int
    is_preset: bool = False  # whoever built the model chose this size, so tiles are not preferred

    @property
    def total(self) -> int:
        return self.block + self.rest


@dataclass(frozen=True)
class LastRun:
    """What a runtime can tell of its last run. None where it cannot."""

    kernel_seconds: float | None = None  # on a GPU, without the copies
    device_bytes: int | None = None


class KernelTime(NamedTuple):
    name: str  # of the last ONNX node that it computes
    seconds: float
    bytes: float  # to and from device memory


class Runner(ABC):
    """One model on one backend, at one precision. Its callers take turns."""

    converts_pixels = False  # from and to bytes, faster than NumPy does
    runs_ahead = False  # `submit` returns before the run has finished
    gpu: "Context | None" = None  # where `enqueue` takes arrays, if it does

    def __init__(self, model: Model, choice: Choice) -> None:
        self.model, self.choice = model, choice

    @abstractmethod
    def _submit(self, task: Task, *inputs: Array) -> Pending:
        """The task is one that it has."""

    @abstractmethod
    def release(self) -> None:
        """Gives back all working memory. The next run takes it again."""

    def why_rigid(self) -> str | None:
        """Why it has no task but `stored_task`, and so no tiles. None if it has them all."""
        return self.model.why_rigid()

    def statistics_parts(self) -> Parts:
        """How the vectors `held`, `mix` and `measured` are divided."""
        raise NotImplementedError(self.why_rigid())

    @property
    def stored_task(self) -> Task:
        """The one that the model's file does as it is."""
        return Task.ENHANCE_BYTES if self.model.takes_bytes else Task.ENHANCE

    @property
    def takes_only_bytes(self) -> bool:
        return self.model.takes_bytes

    def task_for(self, height: int, width: int, of_bytes: bool) -> Task:
        """The best one for whole images of this size. Raises `ImageError` if there is none."""
        fixed, uint8 = self.model.info and self.model.info.size, self.model.takes_bytes
        if fixed and input_shape(uint8, 1, (height, width)) != input_shape(uint8, 1, fixed):
            raise ImageError(
                f"{self.model.source.path} is fixed at one image of {fixed[0]}x{fixed[1]}, "
                f"and was given {height}x{width}; export it without --size"
            )
        if of_bytes and self.converts_pixels and not self.why_rigid():
            return Task.ENHANCE_BYTES
        return self.stored_task

    def memory_for(self, task: Task, count: int, height: int, width: int) -> Memory | None:
        """For images of this size, with the caller's copies of them.

        None where it is not known, and the runner itself says when its device is full.
        """
        # The extra row and column are for edges, which thin images feel.
        pixels = count * (padded_side(height) + 1) * (padded_side(width) + 1)
        return Memory(0, pixels * self.choice.bytes_per_pixel)

    def free_memory(self) -> int:
        return free_memory()

    def largest_batch(self, task: Task, height: int, width: int) -> int | None:
        """How many images of this size it can address at once, however much memory is free."""
        return None

    def enqueue(
        self, task: Task, shape: tuple[int, ...], source: int, target: int, stream: int
    ) -> None:
        """From one address on `gpu` to another, in the order of a CUDA stream."""
        raise NotImplementedError(f"{self.choice} takes no arrays on a GPU")

    def last_run(self) -> LastRun:
        return LastRun()

    def profile(self, images: Image) -> list[KernelTime]:
        """Each kernel timed by itself on N×H×W×3 bytes, if the runtime lets it be."""
        return []

    def layers_in_int8(self) -> int | None:
        """How many the runtime really ran in INT8 last time, if it tells."""
        return None

    def submit(self, task: Task, *inputs: Array) -> Pending:
        if task is not self.stored_task and (reason := self.why_rigid()):
            raise ImageError(f"{self.choice} only enhances whole images here: {reason}")
        return self._submit(task, *inputs)

    def run(self, task: Task, *inputs: Array) -> list[Array]:
        return self.submit(task, *inputs)()

    def start(self, images: Image) -> Callable[[], Image]:
        """On N×H×W×3 of any type. The result is N×H×W×3 too: bytes, or unclipped floats."""
        _, height, width, _ = images.shape
        task = self.task_for(height, width, images.dtype == np.uint8)
        outputs = self.submit(task, as_input(images, task is Task.ENHANCE_BYTES))
        if task is Task.ENHANCE_BYTES:
            return lambda: outputs()[0]
        return lambda: from_network(outputs()[0], height, width)

    def __call__(self, batch: Image) -> Image:
        return self.run(self.stored_task, batch)[0]


def finished(outputs: list[Array]) -> Pending:
    return lambda: outputs


@contextmanager
def raising_memory_errors() -> Iterator[None]:
    """The runtimes tell a failed allocation from other failures by their words alone."""
    try:
        yield
    except Exception as error:
        if re.search(r"bad.alloc|(failed to|can.?(no)?t) allocate", str(error), re.IGNORECASE):
            raise MemoryError(str(error)) from error
        raise
