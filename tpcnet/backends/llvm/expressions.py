"""The code for one vector of one pair of channels of an element-wise expression."""

import operator
from collections.abc import Callable
from itertools import product

from tpcnet.backends.llvm import program as p
from tpcnet.backends.llvm.ir import Value
from tpcnet.backends.llvm.row import Pair, Row

# Terms of Lambert's continued fraction, and where it meets 1. Off by at most 7e-5 and 4e-7.
_TANH_FOR_BF16, _TANH_FOR_FP32 = (7, 4.8), (11, 7.45)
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
    """`deploy.grid`'s t, for this row and for these columns."""
    y = row.y.cast("sitofp", "float").splat(row.lanes)
    top, down, left, across = (row.number(row.data[node], index) for index in range(4))
    return y * down + top, row.columns(x).cast("sitofp", row.floats) * across + left


def _apply(row: Row, name: str, *operands: Value) -> Value:
    value, precision = operands[0], _TANH_FOR_BF16 if row.step.output.packed else _TANH_FOR_FP32
    if name == "Tanh":
        return _tanh(value, *precision)
    if name == "Sigmoid":
        return _tanh(value * 0.5, *precision) * 0.5 + 0.5
    if name == "Log":
        return row.code.intrinsic(f"log.v{row.lanes}f32", value)
    return _ARITHMETIC[name](*operands)


def _tanh(value: Value, terms: int, limit: float) -> Value:
    """x/(1 + x²/(3 + x²/(5 + …))), multiplied out so that it divides once."""
    below, above = [2 * terms - 1], [1]
    for odd in range(2 * terms - 3, 0, -2):
        scaled, shifted = [odd * each for each in below] + [0], [0, *above, 0]
        below, above = list(map(operator.add, scaled, shifted))[: len(above) + 1], below
    value = value.clip(-limit, limit)
    square = value * value

    def polynomial(coefficients: list[int]) -> Value:
        total = value.like(coefficients[-1] / below[0])
        for each in reversed(coefficients[:-1]):
            total = total * square + each / below[0]
        return total

    return value * polynomial(above) / polynomial(below)


def _depthwise(row: Row, node: p.Depthwise, pair: Value, x: Value) -> Pair:
    packed, totals = node.source.tensor.packed, []
    for half in (0, 1):
        channel = pair * 2 + half
        weights, total = row.data[node] + channel * 36, row.code.constant(row.floats, 0)
        for tap, (line, shift) in enumerate(product(row.rows[node], (-1, 0, 1))):
            lanes = row.lanes_at(line, node.source, pair if packed else channel, x + shift)
            total = row.accumulate(total, lanes, row.number(weights, tap, "i32"), packed)
        totals.append(total)
    return totals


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
