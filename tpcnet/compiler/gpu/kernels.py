"""The whole source of a kernel, and the ways in which its work can be shared out."""

from dataclasses import dataclass

from tpcnet.compiler.gpu import nodes as g
from tpcnet.compiler.gpu.access import Access, Channels, Pixels
from tpcnet.compiler.gpu.expressions import Blocks, Expressions
from tpcnet.compiler.gpu.fusion import NARROW, WIDEST_SUMS, Kernel
from tpcnet.compiler.gpu.source import Source
from tpcnet.graph.lifting import nodes as n

NAME = "fused"
SIZES = ("height", "width")  # the last arguments; sides at level 0
_MOST_PARTIAL_SUMS = 1024  # for an image; enough programs to fill any GPU


@dataclass(frozen=True, eq=False)
class Code:
    """Its arguments: `buffers`, partial sums, matrices, numbers, frame, grid, height, width."""

    kernel: Kernel
    blocks: Blocks
    text: str
    buffers: list[n.Node]
    matrices: n.Weights
    numbers: n.Weights

    def parts(self, height: int, width: int) -> int:
        """Into how many the pixels of an image are divided."""
        down, across = _patch(self.kernel, self.blocks)
        level = self.kernel.level
        patches = -(-(height >> level) // down) * -(-(width >> level) // across)
        if self.kernel.statistic:
            return min(patches, -(-_MOST_PARTIAL_SUMS // self.splits))
        return -(-patches // self.blocks.patches)

    @property
    def splits(self) -> int:
        """Into how many the channels are divided."""
        return _splits(self.kernel, self.blocks)


def partial_length(statistic: n.Node) -> int:
    """In FP32 numbers: a band's products and squares, or else two sums in FP64."""
    return statistic.side * (statistic.side + 2) if isinstance(statistic, g.Attention) else 4


def candidates(kernel: Kernel) -> list[Blocks]:
    """The likeliest winners first. The very first fits every GPU, and spills no register."""
    wide = [e for e in kernel.computed if not g.is_thin(e) and not isinstance(e, n.Constant)]
    products = [each for each in wide if isinstance(each, g.Dense | g.Mix)]
    if not wide:
        return [Blocks(128, 4, rows=4), Blocks(128, 4)]
    if kernel.statistic:
        return [Blocks(64, 4), Blocks(64, 4, rows=2), Blocks(32, 1, rows=2)]
    if kernel.can_split_channels and not products:
        return [Blocks(64, 4, 2, 32), Blocks(32, 4, 4, 32), Blocks(64, 4, 1, 32)]
    if kernel.can_split_channels and kernel.outputs[0].channels > NARROW:
        # A halving has eight loads in each turn, too many to hold for the turns ahead.
        halves = any(isinstance(each, g.Dense) and each.is_halved for each in products)
        return [
            Blocks(64, 4, channels=NARROW, stages=1 if halves else 3, taps=0),
            Blocks(128, 8, channels=WIDEST_SUMS, stages=3, taps=0),
            Blocks(64, 4, channels=WIDEST_SUMS),
            Blocks(128, 8, channels=WIDEST_SUMS, patches=8),
        ]
    width = max(g.whole_width(each.channels) for each in kernel.outputs + products)
    # Wide gates and joins have their own order: with the usual first choice they spill a few bytes.
    if width > NARROW:
        if width == WIDEST_SUMS and any(kernel.is_gate(each.source) for each in products):
            return [Blocks(64, 8), Blocks(32, 4), Blocks(16, 4)]
        return [
            Blocks(max(g.LEAST_SIDE, 4096 // width), 4, taps=1),
            Blocks(64, 4, stages=3, taps=0),
            Blocks(64, 8),
            Blocks(16, 4),
        ]
    joins = any(isinstance(e, g.Dense) and e.is_pointwise and e.inputs[1:] for e in products)
    return [
        Blocks(128 if joins else 64, 4),
        Blocks(64, 4, taps=9, patches=4),
        Blocks(64 if joins else 128, 4),
        Blocks(64, 4, stages=3, taps=0) if kernel.spreading else Blocks(64, 4, rows=2),
    ]


def write(kernel: Kernel, blocks: Blocks, precision: str, result: n.Node) -> Code:
    """`result` is the node that goes to the caller's image."""
    writer = _Writer(kernel, blocks, precision, result)
    source = writer.source
    arguments = [*source.buffers.values(), "partial", "matrices", "numbers", "frame", "grid"]
    # Programs of the same pixels are neighbours, so that they find their inputs in the cache.
    head = [
        "image = tl.program_id(1)",
        f"split = tl.program_id(0) % {_splits(kernel, blocks)}",
        f"part = tl.program_id(0) // {_splits(kernel, blocks)}",
    ]
    text = "\n".join([f"def {NAME}({', '.join([*arguments, *SIZES])}):", *source.body(head), ""])
    weights = source.matrices.array(), source.numbers.array()
    return Code(kernel, blocks, text, list(source.buffers), *weights)


def _patch(kernel: Kernel, blocks: Blocks) -> tuple[int, int]:
    """The rows and columns that a program takes at once. A square shares most among its taps."""
    across = min(blocks.pixels, 64 if all(map(g.is_thin, kernel.computed)) else 16)
    return blocks.pixels // across * blocks.rows, across


def _splits(kernel: Kernel, blocks: Blocks) -> int:
    if isinstance(kernel.statistic, g.Attention):
        return kernel.statistic.bands
    return -(-kernel.outputs[0].channels // blocks.channels) if blocks.channels else 1


class _Writer:
    def __init__(self, kernel: Kernel, blocks: Blocks, precision: str, result: n.Node) -> None:
        self._kernel, self._blocks, self._result = kernel, blocks, result
        self.source = source = Source()
        self._values, self._access = Expressions(source, kernel, blocks, precision), Access(source)
        if isinstance(kernel.statistic, g.Attention):
            self._sum_products(kernel.statistic)
        elif kernel.statistic:
            self._sum_moments(kernel.statistic)
        elif blocks.patches == 1:
            self._store_patch("part")
        else:  # a patch past the last lies below the image, so nothing of it is stored
            with source.loop(blocks.patches) as turn:
                self._store_patch(source.let(f"part * {blocks.patches} + {turn}"))

    def _store_patch(self, patch: str) -> None:
        for at in self._pixels(patch):
            (self._store_cells if self._kernel.spreading else self._store)(at)

    def _counts(self) -> tuple[str, str]:
        """Of patches, down and across."""
        sides, patch = self._access.sides(self._kernel.level), _patch(self._kernel, self._blocks)
        down, across = (
            self.source.let(f"({side} + {each - 1}) // {each}")
            for side, each in zip(sides, patch, strict=True)
        )
        return down, across

    def _pixels(self, patch: str) -> list[Pixels]:
        let, blocks = self.source.let, self._blocks
        (down, across), count = _patch(self._kernel, blocks), self._counts()[1]
        pixel = let(f"tl.arange(0, {blocks.pixels})")
        rows = let(f"{patch} // {count} * {down} + {pixel} // {across} * {blocks.rows}")
        columns = let(f"{patch} % {count} * {across} + {pixel} % {across}")
        return [Pixels(self._kernel.level, rows, columns, row) for row in range(blocks.rows)]

    def _store(self, at: Pixels) -> None:
        line, values, access = self.source.line, self._values, self._access
        for node in self._kernel.outputs:
            if node is self._result:
                planes = [values.thin(node, at, channel) for channel in range(3)]
                place = ", ".join(access.coordinates(at))
                line(f"write_image(frame, image, {place}, {', '.join(planes)})")
            elif g.is_thin(node):
                for channel in range(node.channels):
                    pointers, mask = access.thin(node, at, channel)
                    line(f"tl.store({pointers}, {values.thin(node, at, channel)}, {mask})")
            else:
                width = self._blocks.channels
                channels = Channels(f"split * {width}", width) if width else Channels.all_of(node)
                value = values.rounded(node, at, channels)
                pointers, mask = access.wide(node, at, channels)
                line(f"tl.store({pointers}, {value}, {mask})")

    def _store_cells(self, cells: Pixels) -> None:
        for node in self._kernel.spreading:  # what all four pixels of a cell share comes first
            for each in filter(self._kernel.computed.__contains__, node.inputs):
                self.source.let(
                    f"settled({self._values.rounded(each, cells, Channels.all_of(each))})"
                )
        with self.source.loop(4) as place:
            at = self._access.tap(
                cells, cells.level - 1, n.Padding(), f"({place} // 2)", f"({place} % 2)"
            )
            self._values.cells = at, cells, place
            self._store(at)

    def _over_patches(self) -> str:
        """The head of a loop. Each program has its own sums, so their order never changes."""
        return "while part < {} * {}".format(*self._counts())

    def _next_patch(self) -> None:
        self.source.line(f"part += tl.num_programs(0) // {_splits(self._kernel, self._blocks)}")

    def _own_partial(self, statistic: n.Node) -> str:
        program = "(image.to(tl.int64) * tl.num_programs(0) + tl.program_id(0))"
        return self.source.let(f"partial + {program} * {partial_length(statistic)}")

    def _sum_products(self, attention: g.Attention) -> None:
        source, side = self.source, attention.side
        gram = source.variable(f"tl.zeros([{2 * side}, {2 * side}], tl.float32)")
        with source.block(self._over_patches()):
            for at in self._pixels("part"):
                band = self._values.wide(
                    attention.source, at, Channels(f"split * {2 * side}", 2 * side)
                )
                inside = self._access.inside(at)
                band = source.let(
                    f"tl.where({inside}[:, None], {band}, 0.0).to({self._values.type})"
                )
                self._values.dot(f"tl.trans({band})", band, gram)
            self._next_patch()
        own, columns = self._own_partial(attention), self._access.lanes(Channels(0, 2 * side))
        rows = source.let(f"tl.arange(0, {2 * side})[:, None]")
        is_square = source.let(f"{rows} == {columns}")
        places = f"tl.where({is_square}, {side**2} + {rows}, {rows} * {side} + {columns} - {side})"
        mask = f"{is_square} | (({rows} < {side}) & ({columns} >= {side}))"
        source.line(f"tl.store({own} + {places}, {gram}, {mask})")

    def _sum_moments(self, moments: n.Node) -> None:
        source = self.source
        zeros = f"tl.zeros([{self._blocks.pixels}], tl.float64)"
        sums, squares = source.variable(zeros), source.variable(zeros)
        with source.block(self._over_patches()):
            for at in self._pixels("part"):
                value, inside = self._values.thin(moments.source, at, 0), self._access.inside(at)
                value = source.let(f"tl.where({inside}, {value}, 0.0).to(tl.float64)")
                source.line(f"{sums} += {value}")
                source.line(f"{squares} += {value} * {value}")
            self._next_patch()
        own = source.let(f"{self._own_partial(moments)}.to(tl.pointer_type(tl.float64))")
        source.line(f"tl.store({own}, tl.sum({sums}))")
        source.line(f"tl.store({own} + 1, tl.sum({squares}))")
