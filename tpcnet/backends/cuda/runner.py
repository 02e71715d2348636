"""Running the fused kernels: one CUDA graph for each shape, which serves every task."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tpcnet.backends import Choice
from tpcnet.backends.contract import KernelTime, LastRun, Memory, Pending, Runner, Task
from tpcnet.backends.cuda import is_interpreted, tuning
from tpcnet.backends.cuda.launches import Launch, Uploaded, Workspace
from tpcnet.backends.model import Model
from tpcnet.backends.recent import RecentShapes, Shape
from tpcnet.compiler.gpu.frame import Word
from tpcnet.compiler.gpu.plan import Plan
from tpcnet.compiler.program import Program
from tpcnet.core.config import padded_side
from tpcnet.core.pixels import Array, Image
from tpcnet.errors import GpuMemoryError, ModelError
from tpcnet.graph.grid import grid_of
from tpcnet.graph.interface import size_in
from tpcnet.graph.statistics import Parts

log = logging.getLogger(__name__)

_INTERLEAVED = (Task.ENHANCE_BYTES, Task.ENHANCE_FLOATS)
_MOST_PIXELS, _MOST_IMAGES = 1 << 30, 65_535  # pixels are counted in 32 bits; a launch's limit
_BYTES_FOR_AN_IMAGE = 400_000  # its attention weights


@dataclass(frozen=True)
class _Prepared:
    launches: list[list[Launch]]  # of each kernel; they keep the memory that the graph uses
    run: Callable[[], None]


class CudaRunner(Runner):
    converts_pixels = runs_ahead = True

    def __init__(self, model: Model, choice: Choice) -> None:
        super().__init__(model, choice)
        self.plan = Plan(Program(model.graph), choice.precision)
        self._on_gpu = not is_interpreted()
        self._prepared = RecentShapes[_Prepared]()
        if not self._on_gpu:
            log.warning("the cuda backend is interpreted on the CPU, as TRITON_INTERPRET asks")
            self._device = torch.device("cpu")
            self._codes = len(tuning.SIZES) * [tuning.untuned(self.plan)]
        else:
            from tpcnet.backends.nvidia.driver import Context

            self._device = torch.device("cuda", torch.cuda.current_device())
            self._stream = torch.cuda.Stream()
            self._started, self._ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            with self._in_turn():
                self._codes = tuning.tuned(self.plan, self._device)
            self.gpu = Context()
        with self._in_turn():
            self._uploaded = Uploaded(self.plan, self._device)
            self._block = torch.empty(0, dtype=torch.uint8, device=self._device)

    def statistics_parts(self) -> Parts:
        return self.plan.parts

    def memory_for(self, task: Task, count: int, height: int, width: int) -> Memory:
        pixels = count * padded_side(height) * padded_side(width)
        # Two frames may be in flight, each with its image and its result.
        copies = pixels * 12 * (1 if task is Task.ENHANCE_BYTES else 4)
        return Memory(self.plan.working_bytes(pixels), copies + count * _BYTES_FOR_AN_IMAGE)

    def free_memory(self) -> int:
        if not self._on_gpu:
            return super().free_memory()
        cached = torch.cuda.memory_reserved(self._device) - torch.cuda.memory_allocated(
            self._device
        )
        return torch.cuda.mem_get_info(self._device)[0] + cached

    def largest_batch(self, task: Task, height: int, width: int) -> int:
        return min(_MOST_IMAGES, _MOST_PIXELS // (padded_side(height) * padded_side(width)))

    def release(self) -> None:
        if self._on_gpu:
            self._stream.synchronize()
        self._prepared.clear()
        self._block = self._block.new_empty(0)

    def last_run(self) -> LastRun:
        if not self._on_gpu:
            return LastRun()
        self._ended.synchronize()
        return LastRun(self._started.elapsed_time(self._ended) / 1000, len(self._block))

    def profile(self, images: Image) -> list[KernelTime]:
        if not self._on_gpu:
            return []
        with self._in_turn():
            source = torch.tensor(images, device=self._device)
            target = torch.empty_like(source)
            self._run(Task.ENHANCE_BYTES, images.shape, source.data_ptr(), target.data_ptr())
            seconds = map(tuning.seconds_of, self._prepared.newest.launches)
            return [
                KernelTime(
                    self.plan.name_of(kernel), each, self.plan.traffic(kernel) * images.size / 3
                )
                for kernel, each in zip(self.plan.kernels, seconds, strict=True)
            ]

    def enqueue(
        self, task: Task, shape: tuple[int, ...], source: int, target: int, stream: int
    ) -> None:
        theirs = torch.cuda.default_stream(self._device)
        if stream > 1:
            theirs = torch.cuda.ExternalStream(stream, self._device)
        self._stream.wait_stream(theirs)
        with self._in_turn():
            self._run(task, shape, source, target)
        theirs.wait_stream(self._stream)

    def _submit(self, task: Task, *inputs: Array) -> Pending:
        given, *sharing = inputs
        dtype, uploaded = np.uint8 if task is Task.ENHANCE_BYTES else np.float32, self._uploaded
        with self._in_turn():
            image = self._staged(given, dtype).to(self._device, non_blocking=True)
            result, grid = torch.empty_like(image), None
            if task is Task.TILE:
                sharing, grid = [sharing[0], np.zeros_like(sharing[0])], sharing[1]
            for row, vector in zip(uploaded.shared, sharing, strict=False):
                row.copy_(self._staged(vector, np.float32), non_blocking=True)
            self._run(task, given.shape, image.data_ptr(), result.data_ptr(), bool(sharing), grid)
            outputs = [uploaded.frame, result]
            outputs += [uploaded.shared[2]] if sharing and task is not Task.TILE else []
            frame, *copies = (each.to("cpu", non_blocking=True, copy=True) for each in outputs)
            done = self._stream.record_event() if self._on_gpu else None

        def finish() -> list[Array]:
            if done:
                done.synchronize()
            if task in _INTERLEAVED and frame[Word.NOT_FINITE]:
                raise ModelError("the network gave NaN or infinity for this image; use FP32")
            return [each.numpy().copy() for each in copies]  # pinned memory is scarce

        return finish

    def _staged(self, array: Array, dtype: type[np.generic]) -> Tensor:
        """A copy in pinned memory, so the caller may change its array at once."""
        kind = torch.uint8 if dtype is np.uint8 else torch.float32
        staged = torch.empty(array.shape, dtype=kind, pin_memory=self._on_gpu)
        np.copyto(staged.numpy(), array)
        return staged

    def _run(
        self,
        task: Task,
        shape: tuple[int, ...],
        source: int,
        target: int,
        shares_statistics: bool = False,
        grid: Array | None = None,
    ) -> None:
        height, width = size_in(task in _INTERLEAVED, shape)
        sides = padded_side(height), padded_side(width)
        prepared = self._prepared.use((shape[0], *sides), self._prepare)
        words = dict.fromkeys(Word, 0) | {
            Word.SOURCE: source,
            Word.TARGET: target,
            Word.HEIGHT: height,
            Word.WIDTH: width,
            Word.IS_BYTES: task is Task.ENHANCE_BYTES,
            Word.IS_INTERLEAVED: task in _INTERLEAVED,
            Word.SHARES_STATISTICS: shares_statistics,
        }
        self._uploaded.frame.copy_(torch.tensor(list(words.values())), non_blocking=True)
        grid = grid_of((0, 0), sides) if grid is None else grid
        self._uploaded.grid.copy_(torch.tensor(grid), non_blocking=True)
        prepared.run()

    def _prepare(self, shape: Shape) -> _Prepared:
        if (needed := self.plan.working_bytes(math.prod(shape))) > len(self._block):
            self.release()
            self._block = self._block.new_empty(needed)
        space = Workspace(self._uploaded, shape, self._block)
        by_kernel = list(map(space.launches, self._codes[tuning.size_class(math.prod(shape))]))
        launches = [launch for each in by_kernel for launch in each]
        if not self._on_gpu:
            return _Prepared(by_kernel, lambda: _interpret(launches))
        self._uploaded.frame.zero_()  # so that the run before the capture touches no image
        tuning.compile_all(launches, self._device)
        graph, started, ended = tuning.captured(launches), self._started, self._ended

        def run() -> None:
            started.record()
            graph.replay()
            ended.record()

        return _Prepared(by_kernel, run)

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        """All work is on one stream, since all shapes share their memory."""
        if not self._on_gpu:
            yield
            return
        try:
            with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
                yield
        except torch.OutOfMemoryError as error:
            raise GpuMemoryError from error


def _interpret(launches: list[Launch]) -> None:
    with np.errstate(all="ignore"):  # lanes outside the image, and branches that are dropped
        for launch in launches:
            launch()
