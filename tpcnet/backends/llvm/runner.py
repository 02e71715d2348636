"""Running a compiled plan: stage by stage, with a thread for each strip of the image."""

import ctypes
from functools import partial
from typing import Any

import numpy as np

from tpcnet.backends import Choice
from tpcnet.backends.contract import Memory, Pending, Runner, Task, finished
from tpcnet.backends.llvm.code import compile_code, load_code
from tpcnet.backends.model import Model
from tpcnet.compiler.cpu.module import ENTRIES
from tpcnet.compiler.cpu.records import GRID, HEADER_WORDS, Header, Purpose
from tpcnet.compiler.cpu.statistics import NOT_FINITE
from tpcnet.compiler.cpu.target import Target
from tpcnet.compiler.cpu.threads import Threads
from tpcnet.core.config import padded_side
from tpcnet.core.hardware import usable_cores
from tpcnet.core.pixels import Image
from tpcnet.errors import ModelError
from tpcnet.graph.statistics import Parts

_SUNDRY_BYTES = 6_000_000  # the statistics, and the rows that are being finished
# The bytes for each pixel that the caller's copies take, on their way here and back. In video and
# in tiles, those of the last run are still there.
_COPY_BYTES = {Task.ENHANCE_BYTES: 3, Task.ENHANCE: 24}
_COPY_BYTES_IN_TURN = 48


class FusedRunner(Runner):
    """One plan serves every size and every task."""

    converts_pixels = True

    def __init__(self, model: Model, target: Target, threads: int | None) -> None:
        library = model.library
        code = load_code(library, target) if library else compile_code(model.graph, target)
        precision = target.precision if model.runs_in_fp32 else model.graph.info.precision
        super().__init__(model, Choice("llvm", "cpu", precision))
        self._locate = locate = code.locate  # a library stays loaded while this is kept
        self._plan, self._stage_count = code.plan, code.stage_count
        # These calls release the GIL.
        self._fit, self._begin, self._finish = (
            partial(
                ctypes.CFUNCTYPE(ctypes.c_int64, *count * [ctypes.c_int64])(locate(name)),
                self._plan.ctypes.data,
            )
            for name, count in ENTRIES.items()
            if name != "run"
        )
        self._parts, self._threads = code.parts, threads or usable_cores()
        self._strips = Threads(target, locate("run"), self._plan.ctypes.data)
        self._memory = np.empty(0, np.uint8)

    def _submit(self, task: Task, *inputs: Image) -> Pending:
        match task:
            case Task.ENHANCE:
                outputs = self._on_planes(*inputs)[:1]
            case Task.ENHANCE_BYTES | Task.ENHANCE_FLOATS:
                outputs = [self._on_pixels(*inputs)]
            case Task.MEASURE:
                outputs = self._on_planes(*inputs)
            case Task.MEASURE_FIRST_SCALE:
                outputs = self._on_planes(*inputs, purpose=Purpose.FIRST_SCALE)
            case Task.TILE:
                batch, held, grid = inputs
                outputs = self._on_planes(batch, held, held * 0, grid=grid, purpose=Purpose.RESULT)
        return finished(outputs)

    def statistics_parts(self) -> Parts:
        return self._parts

    def memory_for(self, task: Task, count: int, height: int, width: int) -> Memory:
        height, width = padded_side(height), padded_side(width)
        copies = count * height * width * _COPY_BYTES.get(task, _COPY_BYTES_IN_TURN)
        return Memory(self.working_bytes(height, width), copies + _SUNDRY_BYTES)

    def working_bytes(self, height: int, width: int) -> int:
        """This also fits the plan to that size, as every run does first."""
        return self._fit(height, width, self._threads)

    def release(self) -> None:
        self._memory = np.empty(0, np.uint8)

    def _on_pixels(self, images: Image) -> Image:
        results = np.empty(images.shape, images.dtype)
        for image, result in zip(images, results, strict=True):
            if self._enhance(image, result, {}) == NOT_FINITE:
                raise ModelError("the network gave NaN or infinity for this image; use FP32")
        return results if results.dtype == np.uint8 else results.clip(0, 1, out=results)

    def _on_planes(self, batch: Image, *sharing: Image, **settings: Any) -> list[Image]:
        results = np.empty(batch.shape, np.float32)
        measured = np.zeros(self._parts.length, np.float32)
        given = zip((Header.HELD, Header.MIX), sharing, strict=False)
        vectors = {field: np.ascontiguousarray(each, np.float32) for field, each in given}
        for planes, result in zip(batch.astype(np.float32, copy=False), results, strict=True):
            ends = planes.transpose(1, 2, 0), result.transpose(1, 2, 0)
            self._enhance(*ends, vectors | {Header.MEASURED: measured}, **settings)
        return [results, measured]

    def _enhance(
        self,
        image: Image,
        result: Image,
        vectors: dict[Header, Image],
        grid: Image | None = None,
        purpose: Purpose = Purpose.EVERYTHING,
    ) -> int:
        """Both are H×W×3, with any strides."""
        if (needed := self.working_bytes(*image.shape[:2])) > len(self._memory):
            self.release()
            self._memory = np.empty(needed, np.uint8)
        pictures = np.array([_picture(image), _picture(result)], np.int64)
        strips = self._begin(self._memory.ctypes.data, *(each.ctypes.data for each in pictures))
        for field, vector in vectors.items():
            self._plan[field] = vector.ctypes.data
        self._plan[Header.PURPOSE] = purpose
        if grid is not None:
            self._plan[GRID:HEADER_WORDS].view(np.float32)[:] = grid
        for stage in range(self._stage_count):
            self._strips.run(stage, strips)
            outcome: int = self._finish(stage)
        return outcome


def _picture(array: Image) -> tuple[int, ...]:
    return array.ctypes.data, *array.strides, *array.shape[:2], array.itemsize
