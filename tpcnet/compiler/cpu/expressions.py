"""The code for one vector of one pair of channels of an element-wise expression."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tpcnet.compiler.cpu import program as p
from tpcnet.compiler.cpu.ir import Value
from tpcnet.compiler.cpu.row import Pair, Row


@dataclass(frozen=True)
class Tanh:
    """x·above(x²)/below(x²), with x clipped at `limit`. Both start at their highest power."""

    above: tuple[float, ...]
    below: tuple[float, ...]
    limit: float

    def __call__(self, value: Any) -> Any:
        value = value.clip(-self.limit, self.limit)
        square = value * value
        above, below = _polynomial(self.above, square), _polynomial(self.below, square)
        return value * above / below


def _polynomial(coefficients: tuple[float, ...], x: Any) -> Any:
    total = x * coefficients[0] + coefficients[1]
    for each in coefficients[2:]:
        total = total * x + each
    return total


# Minimax fits, off by at most 6e-5 and 4e-7.
TANH_FOR_BF16 = Tanh((6.7183175e-4, 0.10249168, 1), (0.012836366, 0.43555902, 1), 5.0)
TANH_FOR_FP32 = Tanh(
    (1.10129086e-5, 2.91224515e-3, 0.128894825, 1),
    (2.32734484e-7, 2.33206296e-4, 0.0236566334, 0.462226652, 1),
    8.4,
)
_ARITHMETIC: dict[str, Callable[..., Value]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "Clip": Value.clip,
    "PRelu": lambda value, slope: (value < 0).choose(value * slope, value),
}


def evaluate(row: Row, node: p.Node, pair: Value, x: Value, convolved: Pair) -> Pair:
    """`convolved` is the value of the expression's `Dense`, if it has one."""
    match node:
        case p.Dense():
            return convolved
        case p.Scalar():
            return 2 * [row.number(row.data[node])]
        case p.Load(channels=1):
            return 2 * row.load(row.rows[node][0], node, pair.like(0), x)[:1]
        case p.Load():
            return row.load(row.rows[node][0], node, pair, x)
        case p.Depthwise():
            return _depthwise(row, node, pair, x)
        case p.Diagonal():
            starts = zip(row.rows[node], (x * 2, x * 2 + 1), strict=True)
            corners = [row.every_other(each, node.source, pair, start) for each, start in starts]
            return list(map(operator.add, *corners))
        case p.Shuffled():
            return _shuffled(row, node, pair, x)
        case p.Doubled():
            return _doubled(row, node, pair, x)
    assert isinstance(node, p.Apply)
    operands = [evaluate(row, each, pair, x, convolved) for each in node.operands]
    return [_apply(row, node.operator, *values) for values in zip(*operands, strict=True)]


def lerp(first: Value, second: Value, fraction: Value) -> Value:
    return (second - first) * fraction + first


def ramps(row: Row, node: p.Resampled, x: Value) -> tuple[Value, Value]:
    """`graph.grid`'s t, for this row and for these columns."""
    y = row.y.cast("sitofp", "float").splat(row.lanes)
    top, down, left, across = (row.number(row.data[node], index) for index in range(4))
    return y * down + top, row.columns(x).cast("sitofp", row.floats) * across + left


def _apply(row: Row, name: str, *operands: Value) -> Value:
    value, tanh = operands[0], TANH_FOR_BF16 if row.step.output.packed else TANH_FOR_FP32
    if name == "Tanh":
        return tanh(value)
    if name == "Sigmoid":
        return tanh(value * 0.5) * 0.5 + 0.5
    if name == "Log":
        return row.code.intrinsic(f"log.v{row.lanes}f32", value)
    return _ARITHMETIC[name](*operands)


def _depthwise(row: Row, node: p.Depthwise, pair: Value, x: Value) -> Pair:
    packed = node.source.tensor.packed

    def along(line: int, channel: Value) -> Value:
        weights, total = row.data[node] + channel * 36, row.code.constant(row.floats, 0)
        plane = pair if packed else channel
        for tap, shift in enumerate(p.taps(3), 3 * line):
            lanes = row.lanes_at(row.rows[node][line], node.source, plane, x + shift)
            total = row.accumulate(total, lanes, row.number(weights, tap, "i32"), packed)
        return total

    # A sum for each line: in one chain, each of the nine products would wait for the last.
    return [along(0, each) + along(1, each) + along(2, each) for each in (pair * 2, pair * 2 + 1)]


def _shuffled(row: Row, node: p.Shuffled, pair: Value, x: Value) -> Pair:
    planes = row.pairs * (1 if node.source.tensor.packed else 2)
    order = [lane // 2 + lane % 2 * row.lanes for lane in range(row.lanes)]

    def read(plane: Value) -> Value:
        left = plane + planes * ((row.y & 1) * 2)
        cells = (
            row.lanes_at(row.rows[node][0], node.source, at, x >> 1) for at in (left, left + planes)
        )
        return next(cells).shuffle(next(cells), order)

    return row.pair(node.source, pair, read)


def _doubled(row: Row, node: p.Doubled, pair: Value, x: Value) -> Pair:
    down, across = ramps(row, node, x)
    is_odd = (row.y & 1).cast("sitofp", "float").splat(row.lanes)
    down = (down + is_odd) * -0.5 + 1
    across = across * -0.5 + row.code.vector("float", [1, 0.5] * (row.lanes // 2))
    across = row.is_column(x, x.like(0)).choose(across.like(1), across)
    across = row.is_column(x, row.width - 1).choose(across.like(0), across)
    lines = (row.load(line, node.source, pair, (x >> 1) - 1) for line in row.rows[node])
    results = []
    for upper, lower in zip(*lines, strict=True):
        line = lerp(upper, lower, down)
        near, far = ([(lane + at) // 2 for lane in range(row.lanes)] for at in (1, 3))
        results.append(lerp(line.shuffle(line, near), line.shuffle(line, far), across))
    return results
