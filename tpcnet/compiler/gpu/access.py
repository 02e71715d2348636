"""Where a program's pixels are, and loading and storing maps there.

A wide map is stored as N×H×W×pitch, and a thin one as a plane for each channel.
"""

from typing import NamedTuple

from tpcnet.compiler.gpu import nodes as g
from tpcnet.compiler.gpu.frame import ramp_place
from tpcnet.compiler.gpu.source import Source
from tpcnet.graph.lifting import nodes as n

Index = int | str  # known now, or only when the kernel runs


class Pixels(NamedTuple):
    """Vectors of rows and columns, and a shift of them all, which costs no vector arithmetic."""

    level: int
    rows: str
    columns: str
    down: Index = 0
    right: Index = 0

    def shifted(self, down: Index, right: Index) -> "Pixels":
        return self._replace(down=plus(self.down, down), right=plus(self.right, right))


class Channels(NamedTuple):
    first: Index
    width: int

    @staticmethod
    def all_of(node: n.Node) -> "Channels":
        return Channels(0, g.whole_width(node.channels))


def plus(first: Index, second: Index) -> Index:
    if isinstance(first, int) and isinstance(second, int):
        return first + second
    return first if second == 0 else second if first == 0 else f"({first} + {second})"


class Access:
    def __init__(self, source: Source) -> None:
        self._source, self._let = source, source.let

    def sides(self, level: int) -> tuple[str, str]:
        return self._let(f"height >> {level}"), self._let(f"width >> {level}")

    def coordinates(self, at: Pixels) -> tuple[str, str]:
        return str(plus(at.rows, at.down)), str(plus(at.columns, at.right))

    def inside(self, at: Pixels) -> str:
        # As unsigned numbers, negative ones are too large as well.
        rows, columns = (
            self._let(f"{place}.to(tl.uint32) < {side}.to(tl.uint32)")
            for place, side in zip(self.coordinates(at), self.sides(at.level), strict=True)
        )
        return self._let(f"{rows} & {columns}")

    def tap(self, at: Pixels, level: int, padding: n.Padding, row: Index, column: Index) -> Pixels:
        """What one tap of a convolution reads, from a map at `level`."""
        if stride := at.level - level:
            at = Pixels(level, *(self._let(f"{each} << {stride}") for each in self.coordinates(at)))
        at = at.shifted(plus(row, -padding.top), plus(column, -padding.left))
        if not padding.replicate:
            return at
        places = zip(self.coordinates(at), self.sides(level), strict=True)
        return Pixels(level, *(self._clamped(*each) for each in places))

    def neighbours(self, at: Pixels, level: int) -> tuple[list[Pixels], list[str]]:
        """The four pixels that a resize from `level` reads, and how far down and right it lies.

        `graph/grid.py` explains the ramps.
        """
        ramps = [self._ramp(at, axis) for axis in (0, 1)]
        if level < at.level:
            corner = self.tap(at, level, n.Padding(), 0, 0)
            return [corner.shifted(down, right) for down in (0, 1) for right in (0, 1)], ramps
        pairs, fractions = [], []
        for place, side, ramp in zip(self.coordinates(at), self.sides(level), ramps, strict=True):
            far = self._let(f"({place} + 1) >> 1")
            pairs.append([self._clamped(each, side) for each in (f"{far} - 1", far)])
            fractions.append(self._let(f"({place} - 2 * {far} - {ramp}) * 0.5 + 1"))
        return [Pixels(level, row, column) for row in pairs[0] for column in pairs[1]], fractions

    def lanes(self, channels: Channels) -> str:
        return self._let(f"{channels.first} + tl.arange(0, {channels.width})[None, :]")

    def wide(self, node: n.Node, at: Pixels, channels: Channels) -> tuple[str, str]:
        """Pointers, and a mask."""
        stored, first = (node.source, node.first) if isinstance(node, n.Select) else (node, 0)
        pitch, lanes = g.pitch(stored), self.lanes(channels)
        starts = self._let(f"({self._index(at)}.to(tl.int64) * {pitch})[:, None]")
        pointers = self._let(f"{self._source.buffer(stored)} + {starts} + ({first} + {lanes})")
        mask = f"{self.inside(at)}[:, None]"
        if g.pitch(node) % channels.width:
            mask += f" & ({lanes} < {g.pitch(node)})"
        return f"{pointers} + {self._shift(at)} * {pitch}", mask

    def thin(self, node: n.Node, at: Pixels, channel: int) -> tuple[str, str]:
        height, width = self.sides(at.level)
        plane = self._let(f"tl.num_programs(1).to(tl.int64) * {height} * {width}")
        pointers = self._let(
            f"{self._source.buffer(node)} + {channel} * {plane} + {self._index(at)}"
        )
        return f"{pointers} + {self._shift(at)}", self.inside(at)

    def _index(self, at: Pixels) -> str:
        """Among all pixels of the batch, of which there are fewer than 2³¹."""
        height, width = self.sides(at.level)
        return self._let(f"(image * {height} + {at.rows}) * {width} + {at.columns}")

    def _shift(self, at: Pixels) -> str:
        return f"({at.down} * {self.sides(at.level)[1]} + {at.right})" if at.down else str(at.right)

    def _clamped(self, place: str, side: str) -> str:
        return self._let(f"tl.minimum(tl.maximum({place}, 0), {side} - 1)")

    def _ramp(self, at: Pixels, axis: int) -> str:
        place = ramp_place(at.level, axis)
        start, step = (self._let(f"tl.load(grid + {place + each})") for each in (0, 1))
        return self._let(f"{self.coordinates(at)[axis]} * {step} + {start}")
