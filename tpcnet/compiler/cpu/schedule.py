"""When each step runs, and where each tensor lives.

Each thread takes a strip of the image through a whole stage, row by row. A step trails those that
it reads by enough rows, its *lag*, for all that it needs to exist. A tensor that only its own stage
reads is then a *ring* of a few rows, which stays in the cache.
"""

from collections.abc import Container
from dataclasses import dataclass, field

from tpcnet.compiler.cpu.steps import Step, Tensor
from tpcnet.compiler.memory import neighbours_below
from tpcnet.compiler.stages import in_stages


@dataclass
class Stage:
    steps: list[Step]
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


def schedule(steps: list[Step]) -> tuple[list[Stage], dict[Tensor, list[Tensor]]]:
    """The stages, and the tensors that are kept whole, each with those below it in memory."""
    step_of = {step.output: step for step in steps}
    inputs = {step.output: [*step.after, *(read.tensor for read in step.reads)] for step in steps}
    split = in_stages(inputs, {tensor for tensor in inputs if tensor.ends_stage})
    # Sums outlast their stage too, but are used up before the next one starts.
    wholes = {tensor: life for tensor, life in split.lifetimes.items() if not tensor.sums_bytes}
    stages = [_stage([step_of[each] for each in members], wholes) for members in split.members]
    # In proportion to their bytes for a large image, and never zero.
    sizes = {tensor: (tensor.planes << 8 >> 2 * tensor.level) + 1 for tensor in wholes}
    return stages, neighbours_below(wholes, sizes)


def _stage(steps: list[Step], wholes: Container[Tensor]) -> Stage:
    stage = Stage(steps)
    for step in steps:
        inside = [read for read in step.reads if read.tensor in stage.lags]
        lag = max((stage.lags[read.tensor] + max(0, read.offset) for read in inside), default=0)
        for read in inside:
            if read.tensor in stage.rings:
                # A ring reaches from the newest row back to the oldest that any reader needs.
                behind = lag - stage.lags[read.tensor] - read.offset
                rows = -(-behind >> read.tensor.level) + 1
                stage.rings[read.tensor] = max(stage.rings[read.tensor], rows)
        stage.lags[step.output] = lag
        if step.output not in wholes:
            stage.rings[step.output] = 1
    return stage


def needed_for(wanted: list[Tensor], steps: list[Step]) -> set[Tensor]:
    """Those tensors and all that they are made from, taking the statistics as given."""
    needed = set(wanted)
    for step in reversed(steps):
        if step.output in needed:
            needed.update(read.tensor for read in step.reads)
    return needed
