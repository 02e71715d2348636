"""When each step runs, and where each tensor lives.

Steps between two whole-image statistics form a stage. Each thread takes a strip of the image
through a whole stage, row by row, with each step trailing those that it reads. A tensor that only
its own stage reads is then a ring of a few rows, which stays in the cache.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from tpcnet.backends.llvm.program import Step, Tensor


@dataclass
class Stage:
    steps: list[Step] = field(default_factory=list)
    lags: dict[Tensor, int] = field(default_factory=dict)  # in image rows
    rings: dict[Tensor, int] = field(default_factory=dict)  # in rows of the tensor

    def rows_for(self, top: int, bottom: int, height: int) -> dict[Tensor, tuple[int, int]]:
        """The rows of each tensor that a thread makes, so as to finish its strip of the image."""
        spans: dict[Tensor, tuple[int, int]] = {}

        def widen(tensor: Tensor, first: int, last: int) -> None:
            first, stop = max(0, first >> tensor.level), (min(last, height - 1) >> tensor.level) + 1
            before = spans.get(tensor, (first, stop))
            spans[tensor] = min(first, before[0]), max(stop, before[1])

        for step in reversed(self.steps):
            output = step.output
            if output not in self.rings:
                widen(output, top, bottom - 1)
            first, last = spans[output][0] << output.level, (spans[output][1] - 1) << output.level
            for read in step.reads:
                if read.tensor in self.lags:
                    widen(
                        read.tensor,
                        min(first + read.offset, height - 1),
                        max(0, last + read.offset),
                    )
        return spans


def stages_of(steps: list[Step]) -> tuple[list[Stage], dict[Tensor, range]]:
    """Each step as late as it can be. Also the stages through which each whole tensor lives."""
    readers: dict[Tensor, list[int]] = defaultdict(list)  # stages, counted from the end
    from_end = {}
    for step in reversed(steps):
        from_end[step] = max(readers[step.output], default=0) + step.output.ends_stage
        for tensor in (*step.after, *(read.tensor for read in step.reads)):
            readers[tensor].append(from_end[step])

    last = max(from_end.values())
    stages, lives = [Stage() for _ in range(last + 1)], {}
    for step in steps:
        stage, output = stages[last - from_end[step]], step.output
        inside = [read for read in step.reads if read.tensor in stage.lags]
        lag = max((stage.lags[read.tensor] + max(0, read.offset) for read in inside), default=0)
        for read in inside:
            if read.tensor in stage.rings:
                behind = lag - stage.lags[read.tensor] - read.offset
                rows = -(-behind >> read.tensor.level) + 1
                stage.rings[read.tensor] = max(stage.rings[read.tensor], rows)
        stage.steps.append(step)
        stage.lags[output] = lag
        if set(readers[output]) == {from_end[step]}:
            stage.rings[output] = 1
        else:
            lives[output] = range(last - from_end[step], last - min(readers[output], default=0) + 1)
    return stages, lives


def place(sizes: dict[Tensor, int], lives: dict[Tensor, range]) -> dict[Tensor, int]:
    """Offsets in one block. Tensors that never live together share memory."""
    offsets: dict[Tensor, int] = {}
    for tensor in sorted(sizes, key=sizes.__getitem__, reverse=True):
        own, offset = lives[tensor], 0
        rivals = (t for t in offsets if lives[t].start < own.stop and own.start < lives[t].stop)
        for rival in sorted(rivals, key=offsets.__getitem__):
            if offset + sizes[tensor] > offsets[rival]:
                offset = max(offset, offsets[rival] + sizes[rival])
        offsets[tensor] = offset
    return offsets
