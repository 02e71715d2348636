"""What every kernel starts from: its rows, its data, and loads and stores of channel pairs."""

from collections.abc import Callable

from tpcnet.compiler.cpu import steps as s
from tpcnet.compiler.cpu.ir import Function, Value
from tpcnet.compiler.cpu.records import Record, Step
from tpcnet.compiler.cpu.target import Target

Pair = list[Value]  # two neighbouring channels, as floats

_HIGH_HALF = -0x10000
_LANES_AHEAD = 32


def bf16_pairs(low: Value, high: Value) -> Value:
    """Rounds the bits of two floats to BF16, and puts both in one word."""
    return (low + 0x8000).apply("lshr", 16) | (high + 0x8000) & _HIGH_HALF


class Row:
    """A kernel takes its rows' addresses, its output row's number, and its step's record."""

    def __init__(self, name: str, step: s.Step, target: Target) -> None:
        self.code = code = Function(name, "ptr", "i64", "ptr")
        self.step, self.lanes = step, target.lanes
        self.floats, self.words = f"<{self.lanes} x float>", f"<{self.lanes} x i32>"
        addresses, record = (Record(code.arguments[index], fixed=True) for index in (0, 2))
        self.y, self.width, self.pairs = code.arguments[1], record[Step.WIDTH], record[Step.PAIRS]
        self.rounded_width = record[Step.ROUNDED_WIDTH]
        self._pitches = [record[Step.PITCH + change] for change in (-1, 0, 1)]
        self.output = addresses.pointer(0)
        rows = (addresses.pointer(1 + index) for index in range(len(step.reads)))
        arrays = (record.link(Step.ARRAYS + index).address for index in range(len(step.arrays)))
        self.rows: dict[s.Expression, list[Value]] = {}
        self.data: dict[s.Expression, Value] = {}
        for leaf in step.expression.leaves():
            self.rows[leaf] = [next(rows) for _ in leaf.reads()]
            if leaf.arrays():
                self.data[leaf] = next(arrays)

    def pitch(self, level: int) -> Value:
        return self._pitches[1 + level - self.step.output.level]

    def columns(self, x: Value) -> Value:
        first = x.cast("trunc", "i32").splat(self.lanes)
        return first + self.code.vector("i32", range(self.lanes))

    def is_column(self, x: Value, column: Value) -> Value:
        return self.columns(x).compare("eq", column.cast("trunc", "i32").splat(self.lanes))

    def number(self, address: Value, index: int = 0, kind: str = "float") -> Value:
        return (address + 4 * index).load(kind, fixed=True).splat(self.lanes)

    def lanes_at(self, row: Value, source: s.Load, plane: Value, x: Value) -> Value:
        return self._place(row, source, plane, x).load(self.words)

    def fetch_ahead(self, row: Value, source: s.Load, plane: Value, x: Value) -> None:
        """A loop across planes reads more streams at once than the processor follows by itself."""
        self.code.prefetch(self._place(row, source, plane, x + _LANES_AHEAD))

    def _place(self, row: Value, source: s.Load, plane: Value, x: Value) -> Value:
        return row + plane * self.pitch(source.level) + x * 4

    def as_floats(self, words: Value) -> Value:
        return words.cast("bitcast", self.floats)

    def pair(self, source: s.Load, pair: Value, read: Callable[[Value], Value]) -> Pair:
        """`read` gives a plane's lanes."""
        if source.tensor.packed:
            words = read(pair)
            return [self.as_floats(words << 16), self.as_floats(words & _HIGH_HALF)]
        return [self.as_floats(read(pair * 2 + half)) for half in (0, 1)]

    def load(self, row: Value, source: s.Load, pair: Value, x: Value) -> Pair:
        def read(plane: Value) -> Value:
            self.fetch_ahead(row, source, plane, x)
            return self.lanes_at(row, source, plane, x)

        return self.pair(source, pair, read)

    def every_other(self, row: Value, source: s.Load, pair: Value, start: Value) -> Pair:
        def read(plane: Value) -> Value:
            low, high = (self.lanes_at(row, source, plane, start + at) for at in (0, self.lanes))
            return low.shuffle(high, range(0, 2 * self.lanes, 2))

        return self.pair(source, pair, read)

    def store(self, values: Pair, pair: Value, x: Value) -> None:
        """Lanes past the width become zeros: they are the padding of the next convolution."""
        low, high = (value.cast("bitcast", self.words) for value in values)
        planes = [(pair * 2, low), (pair * 2 + 1, high)]
        if self.step.output.packed:
            planes = [(pair, bf16_pairs(low, high))]
        inside = self.columns(x) < self.width.cast("trunc", "i32").splat(self.lanes)
        for plane, words in planes:
            (self.output + plane * self._pitches[1] + x * 4).store(inside.choose(words, 0))

    def accumulate(self, total: Value, lanes: Value, weights: Value, packed: bool) -> Value:
        """total + lanes × weights. If `packed`, each word is a pair, and both products count."""
        if not packed:
            factors = self.as_floats(lanes), self.as_floats(weights)
            return self.code.intrinsic(f"fma.v{self.lanes}f32", *factors, total)
        pairs = [each.cast("bitcast", "<32 x bfloat>") for each in (lanes, weights)]
        return self.code.intrinsic("x86.avx512bf16.dpbf16ps.512", total, *pairs)
