"""The code for one vector of one pair of channels of an element-wise expression."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tpcnet.compiler.cpu import steps as s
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


def _is_nan(value: Value) -> Value:
    return value.compare("uno", 0)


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
    # NaN in either operand gives NaN.
    "Max": lambda first, second: ((first < second) | _is_nan(second)).choose(second, first),
    "Min": lambda first, second: ((first > second) | _is_nan(second)).choose(second, first),
    "Where": lambda condition, yes, no: (condition > 0).choose(yes, no),
}
# Their results are 1 or 0, so that they can be stored like any other channel.
_TESTS: dict[str, Callable[..., Value]] = {
    "Equal": lambda first, second: first.compare("oeq", second),
    "Greater": operator.gt,
    "Less": operator.lt,
    "IsNaN": _is_nan,
}
# For most of these LLVM calls the C library on each lane. Only the network's thin ends use them.
_INTRINSICS = {"Atan", "Cos", "Floor", "Log", "Pow", "Sin", "Sqrt"}


def evaluate(row: Row, expression: s.Expression, pair: Value, x: Value, convolved: Pair) -> Pair:
    """`convolved` is the value of the expression's `Dense`, if it has one."""
    match expression:
        case s.Dense():
            return convolved
        case s.Scalar():
            return 2 * [row.number(row.data[expression])]
        case s.Load(channels=1):
            return 2 * row.load(row.rows[expression][0], expression, pair.like(0), x)[:1]
        case s.Load():
            return row.load(row.rows[expression][0], expression, pair, x)
        case s.Depthwise():
            return _depthwise(row, expression, pair, x)
        case s.Diagonal():
            starts = zip(row.rows[expression], (x * 2, x * 2 + 1), strict=True)
            corners = [
                row.every_other(each, expression.source, pair, start) for each, start in starts
            ]
            return list(map(operator.add, *corners))
        case s.Shuffled():
            return _shuffled(row, expression, pair, x)
        case s.Doubled():
            return _doubled(row, expression, pair, x)
    assert isinstance(expression, s.Apply)
    operands = [evaluate(row, each, pair, x, convolved) for each in expression.operands]
    return [_apply(row, expression.operator, *values) for values in zip(*operands, strict=True)]


def lerp(first: Value, second: Value, fraction: Value) -> Value:
    return (second - first) * fraction + first


def ramps(row: Row, expression: s.Resampled, x: Value) -> tuple[Value, Value]:
    """How far down and across the whole image this row and these columns are, from 0 to 1."""
    y = row.y.cast("sitofp", "float").splat(row.lanes)
    top, down, left, across = (row.number(row.data[expression], index) for index in range(4))
    return y * down + top, row.columns(x).cast("sitofp", row.floats) * across + left


def _apply(row: Row, name: str, *operands: Value) -> Value:
    value, tanh = operands[0], TANH_FOR_BF16 if row.step.output.packed else TANH_FOR_FP32
    if name == "Tanh":
        return tanh(value)
    if name == "Sigmoid":
        return tanh(value * 0.5) * 0.5 + 0.5
    if name in _INTRINSICS:
        return row.code.intrinsic(f"{name.lower()}.v{row.lanes}f32", *operands)
    if name in _TESTS:
        return _TESTS[name](*operands).choose(value.like(1), 0)
    return _ARITHMETIC[name](*operands)


def _depthwise(row: Row, expression: s.Depthwise, pair: Value, x: Value) -> Pair:
    packed = expression.source.tensor.packed

    def along(line: int, channel: Value) -> Value:
        weights, total = row.data[expression] + channel * 36, row.code.constant(row.floats, 0)
        plane = pair if packed else channel
        for tap, shift in enumerate(s.taps(3), 3 * line):
            lanes = row.lanes_at(row.rows[expression][line], expression.source, plane, x + shift)
            total = row.accumulate(total, lanes, row.number(weights, tap, "i32"), packed)
        return total

    # One sum for each line. In a single chain, each product would wait for the one before it.
    return [along(0, each) + along(1, each) + along(2, each) for each in (pair * 2, pair * 2 + 1)]


def _shuffled(row: Row, expression: s.Shuffled, pair: Value, x: Value) -> Pair:
    planes = row.pairs * (1 if expression.source.tensor.packed else 2)
    order = [lane // 2 + lane % 2 * row.lanes for lane in range(row.lanes)]

    def read(plane: Value) -> Value:
        left = plane + planes * ((row.y & 1) * 2)
        cells = (
            row.lanes_at(row.rows[expression][0], expression.source, at, x >> 1)
            for at in (left, left + planes)
        )
        return next(cells).shuffle(next(cells), order)

    return row.pair(expression.source, pair, read)


def _doubled(row: Row, expression: s.Doubled, pair: Value, x: Value) -> Pair:
    down, across = ramps(row, expression, x)
    is_odd = (row.y & 1).cast("sitofp", "float").splat(row.lanes)
    down = (down + is_odd) * -0.5 + 1
    across = across * -0.5 + row.code.vector("float", [1, 0.5] * (row.lanes // 2))
    across = row.is_column(x, x.like(0)).choose(across.like(1), across)
    across = row.is_column(x, row.width - 1).choose(across.like(0), across)
    lines = (row.load(line, expression.source, pair, (x >> 1) - 1) for line in row.rows[expression])
    results = []
    for upper, lower in zip(*lines, strict=True):
        line = lerp(upper, lower, down)
        near, far = ([(lane + at) // 2 for lane in range(row.lanes)] for at in (1, 3))
        results.append(lerp(line.shuffle(line, near), line.shuffle(line, far), across))
    return results
