"""A program's kernels in order, where their maps lie in memory, and what they cost."""

from tpcnet.compiler.gpu import nodes as g
from tpcnet.compiler.gpu.expressions import Blocks
from tpcnet.compiler.gpu.fusion import Kernel, fuse
from tpcnet.compiler.gpu.kernels import Code, write
from tpcnet.compiler.gpu.lowering import Lowered
from tpcnet.compiler.memory import neighbours_below
from tpcnet.compiler.program import Program
from tpcnet.graph.lifting import nodes as n

_ALIGNMENT = 256  # bytes


class Plan:
    def __init__(self, program: Program, precision: str) -> None:
        self.precision, self.parts = precision, program.parts
        self.lowered = Lowered(program)
        self.kernels, self._result = fuse(self.lowered.nodes), self.lowered.nodes[-1]
        lifetimes: dict[n.Node, range] = {}
        for index, kernel in enumerate(self.kernels):
            for node in [*kernel.outputs, *kernel.reads]:
                if not g.is_statistic(node) and node is not self._result:
                    lifetimes[node] = range(lifetimes.get(node, [index])[0], index + 1)
        self._below = neighbours_below(lifetimes, {e: self._bytes(e, 64) for e in lifetimes})

    def code(self, kernel: Kernel, blocks: Blocks) -> Code:
        return write(kernel, blocks, self.precision, self._result)

    def layout(self, pixels: int) -> dict[n.Node, slice]:
        """The bytes of each stored map in one block, for a batch with this many padded pixels."""
        places: dict[n.Node, slice] = {}
        for node, below in self._below.items():
            start = g.round_up(max((places[each].stop for each in below), default=0), _ALIGNMENT)
            places[node] = slice(start, start + self._bytes(node, pixels))
        return places

    def working_bytes(self, pixels: int) -> int:
        return max(place.stop for place in self.layout(pixels).values())

    @property
    def launches(self) -> int:
        """A statistic takes a second one, which adds up the partial sums."""
        return sum(1 + bool(kernel.statistic) for kernel in self.kernels)

    def name_of(self, kernel: Kernel) -> str:
        made = self.lowered.made
        names = [node.name for node in made if node.name and made[node] in kernel.computed]
        viewed = (e.name for e in made if g.is_view(made[e]) and made[e].source in kernel.outputs)
        return [*names, *viewed][-1] if names else next(viewed, "image")

    def traffic(self, kernel: Kernel) -> float:
        """Bytes to and from device memory for each pixel, if caches hold all that is read twice."""
        viewed = {node for node in kernel.computed if g.is_view(node)}
        maps = (kernel.reads - {node.source for node in viewed}) | viewed | {*kernel.outputs}
        return sum(self._bytes(node, 64) for node in maps if not g.is_statistic(node)) / 64

    def _bytes(self, node: n.Node, pixels: int) -> int:
        size = 4 if g.is_thin(node) or self.precision == "fp32" else 2
        return (pixels >> 2 * node.level) * g.pitch(node) * size
