"""A program, its schedule and its weights as one block of records, for images of any size."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tpcnet.compiler.cpu import records as r
from tpcnet.compiler.cpu import steps as s
from tpcnet.compiler.cpu.lowering import Lowered
from tpcnet.compiler.cpu.schedule import Stage, needed_for, schedule
from tpcnet.compiler.cpu.statistics import WIDEST_BUNDLE


@dataclass(frozen=True)
class _Link:
    position: int


class Plan:
    """The generated code keeps the state of a call in `words`, so each runner needs its own."""

    def __init__(self, lowered: Lowered) -> None:
        self._lowered, self._bytes = lowered, bytearray(8 * r.HEADER_WORDS)
        # By `id`. Each array is held too, or Python could give its id to another.
        self._arrays: dict[int, tuple[_Link, s.Data]] = {}
        self._kernels = {step.key: index for index, step in enumerate(lowered.kernel_examples)}
        self._buffers: dict[s.Tensor, _Link] = {}
        steps, first_scale = lowered.steps, lowered.program.parts.first_scale
        early_sums = [each.sums for each in lowered.statistics if each.start < first_scale.stop]
        self._needed = {
            r.Purpose.EVERYTHING: {step.output for step in steps},
            r.Purpose.RESULT: needed_for([steps[-1].output], steps),
            r.Purpose.FIRST_SCALE: needed_for(early_sums, steps),
        }
        stages, wholes = schedule(steps)
        for tensor, below in wholes.items():
            self._add_buffer(tensor, 0, below)
        for stage in stages:
            previous: list[s.Tensor] = []
            for tensor, rows in stage.rings.items():
                self._add_buffer(tensor, rows, previous)
                previous = [tensor]
        header = self._list(self._buffers.values()), self._list(map(self._stage, stages))
        self.words = np.frombuffer(self._bytes + bytes(r.CACHE_LINE), np.int64)
        self.words[[r.Header.BUFFERS, r.Header.STAGES]] = [each.position for each in header]
        self.stage_count = len(stages)

    def _add_buffer(self, tensor: s.Tensor, ring: int, below: list[s.Tensor]) -> None:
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
        statistics = (each for each in self._lowered.statistics if each.sums in stage.lags)
        return self._record(
            r.Stage,
            STEPS=self._list(self._step(step, stage, halos[step.output]) for step in stage.steps),
            STATISTICS=self._list(map(self._statistic, statistics)),
            BEFORE=max(before for before, _ in halos.values()),
            AFTER=max(after + stage.lags[tensor] for tensor, (_, after) in halos.items()),
        )

    def _step(self, step: s.Step, stage: Stage, halo: tuple[int, int]) -> _Link:
        output, expression = step.output, step.expression
        channels = expression.source.channels if isinstance(expression, s.Gram) else output.channels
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
            PAIRS=s.even(channels) // 2,
            ROWS=self._list(map(self._read, [s.Read(output, 0, 0), *step.reads])),
        )

    def _read(self, read: s.Read) -> _Link:
        buffer = self._buffers[read.tensor]
        return self._words([buffer, read.first_plane, read.offset, read.clamped])

    def _statistic(self, each: s.Attention | s.InstanceNorm) -> _Link:
        fields: dict[str, Any] = {"SUMS": self._buffers[each.sums], "START": each.start}
        if isinstance(each, s.InstanceNorm):
            floats = {"EPSILON": each.epsilon, "MEAN": each.mean, "DEVIATION": each.deviation}
            fields |= {name: self._array(value) for name, value in floats.items()}
            return self._record(r.Statistic, **fields)
        mixing = each.mixing
        by_bundle = (
            mixing.terms[0].kernel.reshape(-1, mixing.bundle, len(each.temperature)).swapaxes(1, 2)
        )
        projection = np.pad(by_bundle, [(0, 0), (0, 0), (0, WIDEST_BUNDLE - mixing.bundle)])
        first_weight, plane_stride = mixing.places_of_weights()
        return self._record(
            r.Statistic,
            CHANNELS=len(each.temperature),
            PER_HEAD=each.per_head,
            TEMPERATURE=self._array(each.temperature),
            PROJECTION=self._array(projection),
            PACKED=mixing.terms[0].source.tensor.packed,
            BUNDLES=len(by_bundle),
            BUNDLE=mixing.bundle,
            TABLE=self._array(mixing.table),
            FIRST_WEIGHT=first_weight,
            BUNDLE_STRIDE=mixing.table.shape[1],
            PLANE_STRIDE=plane_stride,
            **fields,
        )

    def _array(self, array: s.Data) -> _Link:
        """Links to a copy of the array in the plan, or, for an index, to that word of the header.

        An array that is linked twice is copied once. That is how a statistic reaches the steps
        that use it: `statistics.finish` writes the very array that they read.
        """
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
