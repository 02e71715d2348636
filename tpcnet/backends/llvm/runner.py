"""Running a compiled program: stage by stage on a few threads, with the statistics in between."""

import math
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import numpy as np

from tpcnet.backends import GraphRunner
from tpcnet.backends.llvm.jit import Compiled
from tpcnet.backends.llvm.kernels import NOT_FINITE
from tpcnet.backends.llvm.program import Target
from tpcnet.backends.llvm.reader import Program
from tpcnet.backends.llvm.schedule import stages_of
from tpcnet.backends.llvm.tables import Job, Layout, Tables
from tpcnet.config import padded_side
from tpcnet.deploy.graph import Graph
from tpcnet.deploy.grid import grid_of, tile_form
from tpcnet.deploy.interface import with_uint8_ends
from tpcnet.deploy.statistics import measuring, measuring_first_scale, parts_of
from tpcnet.errors import ModelError
from tpcnet.hardware import usable_cores
from tpcnet.pixels import Image

_KEPT_SHAPES = 8


class FusedRunner(GraphRunner):
    """One program serves every size, and every form of its graph."""

    def __init__(self, graph: Graph, target: Target, threads: int | None) -> None:
        self._program = program = Program(graph, target)
        self._compiled = Compiled(program.steps, target)
        self._stages, self._lives = stages_of(program.steps)
        self._threads = threads or usable_cores()
        self._pools: dict[int, ThreadPoolExecutor] = {}  # by process: threads do not survive a fork
        self._tables: dict[tuple[int, int], Tables] = {}
        self._memory = np.empty(0, np.uint8)
        ends = np.cumsum([each.length for each in program.statistics]).tolist()
        self._parts = parts_of(graph)
        self._measured_after = [
            [
                (each, end - each.length)
                for each, end in zip(program.statistics, ends, strict=True)
                if each.tensor in stage.lags
            ]
            for stage in self._stages
        ]

    def run(self, *inputs: Image) -> list[Image]:
        return self._on_planes(inputs[0])[:1]

    def in_form(self, form: Callable[[Graph], Graph]) -> GraphRunner | None:
        calls: dict[Any, Callable[..., list[Image]]] = {
            with_uint8_ends: self._on_bytes,
            measuring: self._on_planes,
            measuring_first_scale: partial(self._on_planes, up_to=self._parts.first_scale.stop),
            tile_form: lambda batch, held, grid: self._on_planes(batch, held, held * 0, grid=grid),
        }
        return _Form(calls[form])

    def release(self) -> None:
        self._tables.clear()
        self._memory = np.empty(0, np.uint8)

    def _on_bytes(self, images: Image) -> list[Image]:
        results = np.empty(images.shape, np.uint8)
        for image, result in zip(images, results, strict=True):
            self._enhance(image, result)
            if self._program.result[NOT_FINITE]:
                raise ModelError("the network gave NaN or infinity for this image; use FP32")
        return [results]

    def _on_planes(self, batch: Image, *sharing: Any, **settings: Any) -> list[Image]:
        results = np.empty(batch.shape, np.float32)
        for planes, result in zip(batch.astype(np.float32, copy=False), results, strict=True):
            ends = planes.transpose(1, 2, 0), result.transpose(1, 2, 0)
            measured = self._enhance(*ends, *sharing, **settings)
        return [results, measured]

    def _enhance(
        self,
        image: Image,
        result: Image,
        held: Image | None = None,
        mix: Image | None = None,
        grid: Image | None = None,
        up_to: float = math.inf,
    ) -> Image:
        """Both are H×W×3, with any strides. Returns the image's statistics, `up_to` a length."""
        program, size = self._program, (padded_side(image.shape[0]), padded_side(image.shape[1]))
        tables, measured = self._tables_for(size), np.zeros(self._parts.length, np.float32)
        program.grid.ravel()[:] = grid_of((0, 0), size) if grid is None else grid
        for description, array in ((program.source, image), (program.result, result)):
            description[:] = array.ctypes.data, *array.strides, *array.shape[:2], array.itemsize, 0
        for each_sums in tables.sums.values():
            each_sums.fill(0)
        for jobs, statistics in zip(tables.jobs, self._measured_after, strict=True):
            self._in_parallel(jobs)
            for each, start in statistics:
                sums = tables.sums.get(each.tensor)
                with np.errstate(all="ignore"):  # what overflows shows in the result
                    used = each.measure(tables.first_plane(each.tensor) if sums is None else sums)
                    part = slice(start, start + len(used))
                    measured[part] = used
                    if held is not None and mix is not None:
                        used = held[part] * (1 - mix[part]) + used * mix[part]
                    each.apply(used)
            if any(start + each.length >= up_to for each, start in statistics):
                break
        return measured

    def _in_parallel(self, jobs: list[Job]) -> None:
        if os.getpid() not in self._pools:
            self._pools = {os.getpid(): ThreadPoolExecutor(self._threads, "tpcnet")}
        drive, pool = self._compiled.drive, self._pools[os.getpid()]
        others: list[Future[None]] = []
        try:
            others += (pool.submit(drive, *job.arguments) for job in jobs[1:])
            drive(*jobs[0].arguments)
        finally:
            wait(others)  # after Ctrl-C too: they write to memory that would be freed

    def _tables_for(self, size: tuple[int, int]) -> Tables:
        if (tables := self._tables.pop(size, None)) is None:
            lanes = self._program.target.lanes
            layout = Layout(self._stages, self._lives, size, lanes, self._threads)
            if layout.bytes > len(self._memory):
                self.release()
                self._memory = np.empty(layout.bytes, np.uint8)
            if len(self._tables) >= _KEPT_SHAPES:
                del self._tables[next(iter(self._tables))]
            tables = Tables(self._stages, layout, self._memory, self._compiled.kernels, lanes)
        self._tables[size] = tables  # now the most recently used
        return tables


class _Form(GraphRunner):
    def __init__(self, call: Callable[..., list[Image]]) -> None:
        self._call = call

    def run(self, *inputs: Image) -> list[Image]:
        return self._call(*inputs)
