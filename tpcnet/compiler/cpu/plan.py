"""A program, its schedule and its weights as one block of records, for images of any size."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tpcnet.compiler.cpu import program as p
from tpcnet.compiler.cpu import records as r
from tpcnet.compiler.cpu.reader import Program
from tpcnet.compiler.cpu.schedule import Stage, needed_for, neighbours_below, stages_of
from tpcnet.compiler.cpu.statistics import WIDEST_TILE
from tpcnet.core.pixels import Image


@dataclass(frozen=True)
class _Link:
    position: int


class Plan:
    """`words` is also the state of a call, so each runner has its own."""

    def __init__(self, program: Program) -> None:
        self._program, self._bytes = program, bytearray(8 * r.HEADER_WORDS)
        self._arrays: dict[int, tuple[_Link, Image]] = {}  # held, so that no id is used again
        self._kernels = {step.key: index for index, step in enumerate(program.kernel_examples)}
        self._buffers: dict[p.Tensor, _Link] = {}
        steps, first_scale = program.steps, program.parts.first_scale
        early_sums = [each.sums for each in program.statistics if each.start < first_scale.stop]
        self._needed = {
            r.Purpose.EVERYTHING: {step.output for step in steps},
            r.Purpose.RESULT: needed_for([steps[-1].output], steps),
            r.Purpose.FIRST_SCALE: needed_for(early_sums, steps),
        }
        stages, lives = stages_of(steps)
        for tensor, below in neighbours_below(lives).items():
            self._add_buffer(tensor, 0, below)
        for stage in stages:
            previous: list[p.Tensor] = []
            for tensor, rows in stage.rings.items():
                self._add_buffer(tensor, rows, previous)
                previous = [tensor]
        header = self._list(self._buffers.values()), self._list(map(self._stage, stages))
        self.words = np.frombuffer(self._bytes + bytes(r.LINE), np.int64)
        self.words[[r.Header.BUFFERS, r.Header.STAGES]] = [each.position for each in header]
        self.stage_count = len(stages)

    def _add_buffer(self, tensor: p.Tensor, ring: int, below: list[p.Tensor]) -> None:
        self._buffers[tensor] = self._record(
            r.Buffer,
            PLANES=tensor.planes,
            LEVEL=tensor.level,
            RING=ring,
            SUMS_BYTES=tensor.sums_bytes,
            BELOW=self._list(self._buffers[each] for each in below),
        )

    def _stage(self, stage: Stage) -> _Link:
        halos = stage.halos()
        statistics = (each for each in self._program.statistics if each.sums in stage.lags)
        return self._record(
            r.Stage,
            STEPS=self._list(self._step(step, stage, halos[step.output]) for step in stage.steps),
            STATISTICS=self._list(map(self._statistic, statistics)),
            BEFORE=max(before for before, _ in halos.values()),
            AFTER=max(after + stage.lags[tensor] for tensor, (_, after) in halos.items()),
        )

    def _step(self, step: p.Step, stage: Stage, halo: tuple[int, int]) -> _Link:
        output, node = step.output, step.node
        channels = node.source.channels if isinstance(node, p.Gram) else output.channels
        return self._record(
            r.Step,
            *map(self._array, step.arrays),
            KERNEL=self._kernels[step.key],
            LEVEL=output.level,
            LAG=stage.lags[output],
            BEFORE=halo[0],
            AFTER=halo[1],
            PURPOSES=sum(purpose for purpose, needed in self._needed.items() if output in needed),
            PLANES=output.planes,
            PAIRS=p.even(channels) // 2,
            ROWS=self._list(map(self._read, [p.Read(output, 0, 0), *step.reads])),
        )

    def _read(self, read: p.Read) -> _Link:
        buffer = self._buffers[read.tensor]
        return self._words([buffer, read.first_plane, read.offset, read.clamped])

    def _statistic(self, each: p.Attention | p.InstanceNorm) -> _Link:
        fields: dict[str, Any] = {"SUMS": self._buffers[each.sums], "START": each.start}
        if isinstance(each, p.InstanceNorm):
            floats = {"EPSILON": each.epsilon, "MEAN": each.mean, "DEVIATION": each.deviation}
            fields |= {name: self._array(value) for name, value in floats.items()}
            return self._record(r.Statistic, **fields)
        mixing = each.mixing
        assert mixing and mixing.table is not None and each.projection is not None
        by_tile = each.projection.reshape(-1, mixing.tile, len(each.temperature)).swapaxes(1, 2)
        projection = np.pad(by_tile, [(0, 0), (0, 0), (0, WIDEST_TILE - mixing.tile)])
        first_weight, plane_stride = mixing.places_of_weights()
        return self._record(
            r.Statistic,
            CHANNELS=len(each.temperature),
            PER_HEAD=each.per_head,
            TEMPERATURE=self._array(each.temperature),
            PROJECTION=self._array(projection),
            PACKED=mixing.terms[0].source.tensor.packed,
            TILES=len(by_tile),
            TILE=mixing.tile,
            TABLE=self._array(mixing.table),
            FIRST_WEIGHT=first_weight,
            TILE_STRIDE=mixing.table.shape[1],
            PLANE_STRIDE=plane_stride,
            **fields,
        )

    def _array(self, array: Image | int) -> _Link:
        """A number is a place in the header. One array is stored once, since some are written."""
        if isinstance(array, int):
            return _Link(8 * array)
        if id(array) not in self._arrays:
            self._arrays[id(array)] = _Link(len(self._bytes)), array
            self._bytes += array.tobytes() + bytes(-array.nbytes % 8)
        return self._arrays[id(array)][0]

    def _record(self, kind: Any, *arrays: _Link, **fields: int | _Link) -> _Link:
        names: Mapping[str, int] = kind.__members__
        return self._words([*(fields.get(name, 0) for name in names if name != "ARRAYS"), *arrays])

    def _list(self, links: Iterable[_Link]) -> _Link:
        items = list(links)
        return self._words([len(items), *items])

    def _words(self, values: list[int | _Link]) -> _Link:
        start = len(self._bytes)
        words = [each.position - start if isinstance(each, _Link) else each for each in values]
        self._bytes += np.array(words, np.int64).tobytes()
        return _Link(start)
