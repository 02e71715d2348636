"""When each step runs, and where each tensor lives.

Steps between two whole-image statistics form a stage. Each thread takes a strip of the image
through a whole stage, row by row, with each step trailing those that it reads. A tensor that only
its own stage reads is then a ring of a few rows, which stays in the cache.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from tpcnet.compiler.cpu.program import Step, Tensor


@dataclass
class Stage:
    steps: list[Step] = field(default_factory=list)
    lags: dict[Tensor, int] = field(default_factory=dict)  # in image rows
    rings: dict[Tensor, int] = field(default_factory=dict)  # in rows of the tensor

    def halos(self) -> dict[Tensor, tuple[int, int]]:
        """How many image rows above and below its strip a thread makes of each tensor."""
        halos = dict.fromkeys(self.lags, (0, 0))
        for step in reversed(self.steps):
            before, after = halos[step.output]
            last = after - (1 << step.output.level)
            for read in step.reads:
                if (tensor := read.tensor) in halos:
                    above = -(read.offset - before >> tensor.level << tensor.level)
                    below = (last + read.offset >> tensor.level) + 1 << tensor.level
                    halos[tensor] = max(halos[tensor][0], above), max(halos[tensor][1], below)
        return halos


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
        if output.sums_bytes or set(readers[output]) == {from_end[step]}:
            stage.rings[output] = 1
        else:
            lives[output] = range(last - from_end[step], last - min(readers[output], default=0) + 1)
    return stages, lives


def needed_for(wanted: list[Tensor], steps: list[Step]) -> set[Tensor]:
    """Those tensors, and all that they are made from, statistics aside."""
    needed = set(wanted)
    for step in reversed(steps):
        if step.output in needed:
            needed.update(read.tensor for read in step.reads)
    return needed


def neighbours_below(lives: dict[Tensor, range]) -> dict[Tensor, list[Tensor]]:
    """For each whole tensor, from the bottom of memory up, those that must end before it starts.

    Tensors that never live together share memory. The order is the best found for a large image,
    and is safe at any size.
    """
    sizes = {tensor: (tensor.planes << 8 >> 2 * tensor.level) + 1 for tensor in lives}
    offsets: dict[Tensor, int] = {}

    def rivals(tensor: Tensor) -> list[Tensor]:
        own = lives[tensor]
        found = (t for t in offsets if lives[t].start < own.stop and own.start < lives[t].stop)
        return sorted(found, key=offsets.__getitem__)

    for tensor in sorted(sizes, key=sizes.__getitem__, reverse=True):
        offset = 0
        for rival in rivals(tensor):
            if offset + sizes[tensor] > offsets[rival]:
                offset = max(offset, offsets[rival] + sizes[rival])
        offsets[tensor] = offset
    return {
        tensor: [rival for rival in rivals(tensor) if offsets[rival] < offsets[tensor]]
        for tensor in sorted(offsets, key=offsets.__getitem__)
    }
