"""A schedule at one size, as the tables that the compiled driver follows."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from tpcnet.backends.llvm import program as p
from tpcnet.backends.llvm.driver import STEP_WORDS, RowField, StepField
from tpcnet.backends.llvm.schedule import Stage, place
from tpcnet.config import SIDE_MULTIPLE
from tpcnet.pixels import Image

_LINE = 64  # bytes
_LEAST_ROWS_PER_THREAD = 32  # threads repeat the rows at the edges of their strips


class Layout:
    """Where everything lies in one block of memory, for an image of a padded size."""

    def __init__(
        self,
        stages: list[Stage],
        lives: dict[p.Tensor, range],
        size: tuple[int, int],
        lanes: int,
        threads: int,
    ) -> None:
        self.height, self.width = size
        block = p.VECTORS * lanes
        self.rounded = [-(-(self.width >> level) // block) * block for level in range(5)]
        # An odd number of cache lines, so that planes spread over the cache's sets.
        self.pitches = [(-(-4 * (each + p.MARGIN) // _LINE) | 1) * _LINE for each in self.rounded]
        count = max(1, min(threads, self.height // _LEAST_ROWS_PER_THREAD))
        cells = self.height // SIDE_MULTIPLE
        self.strips = list(
            pairwise(cells * index // count * SIDE_MULTIPLE for index in range(count + 1))
        )

        sizes = {tensor: self.row_bytes(tensor) * (self.height >> tensor.level) for tensor in lives}
        self.offsets = place(sizes, lives)
        self.rings_start = max(self.offsets[tensor] + sizes[tensor] for tensor in sizes)
        self.ring_bytes = 0
        for stage in stages:
            used = 0
            for tensor, rows in stage.rings.items():
                self.offsets[tensor] = self.rings_start + used
                used += rows * self.row_bytes(tensor)
            self.ring_bytes = max(self.ring_bytes, used)
        self.longest_row = max(map(self.row_bytes, self.offsets))
        # Lanes past a row's end are loaded, and never used.
        self.bytes = self.rings_start + count * self.ring_bytes + 2 * self.pitches[0]

    def row_bytes(self, tensor: p.Tensor) -> int:
        return tensor.planes * self.pitches[tensor.level] + _LINE


@dataclass(frozen=True)
class Job:
    """One thread's share of one stage."""

    arguments: tuple[int, ...]
    tables: tuple[Image, ...]  # which the arguments point into


class Tables:
    def __init__(
        self,
        stages: list[Stage],
        layout: Layout,
        memory: Image,
        kernels: dict[Any, int],
        lanes: int,
    ) -> None:
        self._layout, self._kernels, self._lanes = layout, kernels, lanes
        self._memory = memory[-memory.ctypes.data % _LINE :]
        self._start = self._memory.ctypes.data + 4 * p.MARGIN
        self._zeros = np.zeros(layout.longest_row + 2 * layout.pitches[0], np.uint8)
        self.sums: dict[p.Tensor, Image] = {}  # thread × query × sum × lane
        self.jobs = [self._jobs(stage) for stage in stages]

    def first_plane(self, tensor: p.Tensor) -> Image:
        layout = self._layout
        start, strides = layout.offsets[tensor] + 4 * p.MARGIN, (layout.row_bytes(tensor), 4)
        return np.ndarray((layout.height, layout.width), np.float32, self._memory, start, strides)

    def _jobs(self, stage: Stage) -> list[Job]:
        layout = self._layout
        reads = [[p.Read(step.output, 0, 0), *step.reads] for step in stage.steps]
        every_read = [read for each in reads for read in each]
        rows = np.array([self._row_record(stage, read) for read in every_read], np.int64)
        in_ring = np.array([read.tensor in stage.rings for read in every_read])
        steps = np.array([self._step_record(stage, step) for step in stage.steps], np.int64)
        steps[:, StepField.ROW_COUNT] = counts = np.array(list(map(len, reads)))
        jobs = []
        for thread, (top, bottom) in enumerate(layout.strips):
            own_rows, own, spans = (
                rows.copy(),
                steps.copy(),
                stage.rows_for(top, bottom, layout.height),
            )
            own_rows[in_ring, RowField.ADDRESS] += thread * layout.ring_bytes
            own[:, StepField.ROWS] = (
                own_rows.ctypes.data + (counts.cumsum() - counts) * rows.strides[0]
            )
            bounds = own[:, StepField.FIRST : StepField.STOP + 1]
            bounds[...] = [spans[step.output] for step in stage.steps]
            for record, step in zip(own, stage.steps, strict=True):
                if step.output in self.sums:
                    record[StepField.ARRAYS] = self.sums[step.output][thread].ctypes.data
            times = (bounds << own[:, StepField.LEVEL, None]) + own[:, StepField.LAG, None]
            zeros = self._zeros.ctypes.data + 4 * p.MARGIN
            arguments = own.ctypes.data, len(own), int(times.min()), int(times.max()), zeros
            jobs.append(Job(arguments, (own, own_rows, self._memory, self._zeros)))
        return jobs

    def _row_record(self, stage: Stage, read: p.Read) -> list[int]:
        layout, tensor = self._layout, read.tensor
        height = layout.height >> tensor.level
        address = (
            self._start + layout.offsets[tensor] + read.first_plane * layout.pitches[tensor.level]
        )
        ring = stage.rings.get(tensor, height)
        return [
            address,
            layout.row_bytes(tensor),
            ring,
            read.offset,
            tensor.level,
            height,
            read.clamped,
        ]

    def _step_record(self, stage: Stage, step: p.Step) -> list[int]:
        layout, output, level = self._layout, step.output, step.output.level
        channels = output.channels
        if isinstance(step.node, p.Gram):
            channels = step.node.source.channels
            shape = len(layout.strips), channels // 2, step.node.per_head + 2, self._lanes
            self.sums[output] = np.zeros(shape, np.float32)
        record = [0] * STEP_WORDS
        fields = {
            StepField.KERNEL: self._kernels[step.key],
            StepField.LEVEL: level,
            StepField.LAG: stage.lags[output],
            StepField.PLANES: output.planes,
            StepField.PAIRS: p.even(channels) // 2,
            StepField.WIDTH: layout.width >> level,
            StepField.ROUNDED_WIDTH: layout.rounded[level],
            StepField.FINER_PITCH: layout.pitches[max(0, level - 1)],
            StepField.PITCH: layout.pitches[level],
            StepField.COARSER_PITCH: layout.pitches[level + 1],
        }
        addresses = enumerate((array.ctypes.data for array in step.arrays), StepField.ARRAYS)
        for index, value in (*fields.items(), *addresses):
            record[index] = value
        return record
