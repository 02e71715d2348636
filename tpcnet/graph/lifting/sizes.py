"""Shapes, and the values that follow from sizes and constants without any pixel.

A graph with free sizes is followed at one size, the *probe*. Its three numbers are large primes
(times 8 for the sides), so that two different sums or products of sizes do not agree there by
chance, and what holds for the probe holds for any image. That argument fails for operators that
round or saturate, so each of those is accepted only in the one use that the exporter has for it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

from tpcnet.core.config import SIDE_MULTIPLE, padded_side
from tpcnet.graph.lifting.signatures import FLOATS, INTEGERS, REDUCTIONS
from tpcnet.graph.lifting.values import ABSENT, RESHAPES, Array, Operator, Shape, Value

LEVELS = range(4)
PROBE = 1031, SIDE_MULTIPLE * 1033, SIDE_MULTIPLE * 1039

_MOST_ELEMENTS = 1 << 24  # in one computed array, so that a damaged graph cannot fill the memory
_TO_THE_END = 2**31 - 1  # a slice that stops here or later means "to the end"
_ARITHMETIC: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
}


@dataclass(frozen=True)
class Size:
    """At which the graph is followed: its own, or the probe."""

    batch: int
    height: int  # of the image, before any padding
    width: int
    is_free: bool

    def map_shape(self, channels: int, level: int) -> Shape:
        height, width = padded_side(self.height), padded_side(self.width)
        return self.batch, channels, height >> level, width >> level


def result_shape(operator: Operator) -> Shape:
    kind, inputs, attributes = operator.kind, operator.inputs, operator.attributes
    shape = inputs[0].shape
    match kind:
        case "Reshape":
            return _reshaped(operator)
        case "Transpose":
            operator.require(sorted(attributes["perm"]) == [*range(len(shape))], "has a bad order")
            return tuple(shape[axis] for axis in attributes["perm"])
        case "Squeeze":
            ones = [axis for axis, side in enumerate(shape) if side == 1]
            axes = ones if inputs[1] is ABSENT else operator.axes(1, len(shape))
            operator.require(set(axes) <= set(ones), "drops an axis that is longer than 1")
            return tuple(side for axis, side in enumerate(shape) if axis not in axes)
        case "Unsqueeze":
            rank, sides = len(shape) + operator.constant(1).size, iter(shape)
            axes = operator.axes(1, rank)
            return tuple(1 if axis in axes else next(sides) for axis in range(rank))
        case "Slice":
            return tuple(map(len, slice_ranges(operator)))
        case "Gather":
            axis, indices = range(len(shape))[attributes["axis"]], operator.known(1)
            inside = -shape[axis] <= indices.min() and indices.max() < shape[axis]
            operator.require(inside, "has an index out of range")
            return (*shape[:axis], *indices.shape, *shape[axis + 1 :])
        case "Expand":
            return _broadcast(operator, shape, tuple(operator.known(1).tolist()))
        case "MatMul":
            other = inputs[1].shape
            operator.require(shape[-1] == other[-2], "multiplies matrices that do not fit")
            return (*_broadcast(operator, shape[:-2], other[:-2]), shape[-2], other[-1])
        case "Pad":
            before, after = operator.known(1).reshape(2, len(shape)).tolist()
            return tuple(map(sum, zip(shape, before, after, strict=True)))
        case _ if kind in REDUCTIONS:
            axes = operator.axes(1, len(shape))
            operator.require(axes, "names no axis")
            if attributes["keepdims"]:
                return tuple(1 if axis in axes else side for axis, side in enumerate(shape))
            return tuple(side for axis, side in enumerate(shape) if axis not in axes)
        case "Add" | "Sub" | "Mul" | "Div" | "Max" | "Clip":
            return _broadcast(operator, *(each.shape for each in inputs))
        case "Cast" | "Round" | "Sqrt" | "Softmax" | "QuantizeLinear":
            return shape
    raise operator.refusal("is applied to something that is no feature map")


def slice_ranges(operator: Operator) -> list[range]:
    """For each axis, the indices that a Slice keeps."""
    source, _, _, axes_given, steps = operator.inputs
    starts, stops = operator.known(1).tolist(), operator.known(2).tolist()
    axes = range(len(starts)) if axes_given is ABSENT else operator.axes(3, len(source.shape))
    operator.require(steps is ABSENT or (operator.constant(4) == 1).all(), "has a step")
    ranges = [range(side) for side in source.shape]
    for axis, start, stop in zip(axes, starts, stops, strict=True):
        side = source.shape[axis]
        beyond = start < -side or side < stop < _TO_THE_END
        # A bound past the probe's side could cut a larger image short.
        operator.require(not (beyond and side >= min(PROBE) - 1), "has a bound past the end")
        ranges[axis] = ranges[axis][start:stop]
    return ranges


def evaluate(operator: Operator, size: Size) -> Value:
    """For a Shape, or an operator none of whose inputs depends on pixels."""
    varies = any(each.varies for each in operator.inputs)
    if operator.kind == "Shape":
        bounds = slice(operator.attributes["start"], operator.attributes["end"])
        array, varies = np.array(operator.inputs[0].shape[bounds], np.int64), size.is_free
    else:
        with np.errstate(all="ignore"):
            array = np.asarray(_computed(operator, size, varies))
    return Value(array.shape, operator, array, varies)


def _computed(operator: Operator, size: Size, varies: bool) -> Array:
    kind = operator.kind
    if kind == "Constant":
        tensor = operator.attributes["value"]
        operator.require(tensor.data_location == tensor.DEFAULT, "keeps its value in another file")
        return numpy_helper.to_array(tensor)
    first = operator.known(0)
    if kind == "Concat":
        arrays = list(map(operator.known, range(len(operator.inputs))))
        operator.require(sum(each.size for each in arrays) <= _MOST_ELEMENTS, "is too large")
        return np.concatenate(arrays, int(operator.attributes["axis"]))
    if kind == "Range":
        steps = range(*(operator.known(index).item() for index in range(3)))
        operator.require(len(steps) <= _MOST_ELEMENTS, "is too large")
        return np.arange(steps.start, steps.stop, steps.step)
    if kind == "DequantizeLinear":
        return _dequantised(operator)

    shape = result_shape(operator)
    operator.require(math.prod(shape) <= _MOST_ELEMENTS, "is too large")
    if kind in RESHAPES:
        return first.reshape(shape)
    if kind in _ARITHMETIC:
        return _ARITHMETIC[kind](first, operator.known(1))
    match kind:
        case "Cast" if first.dtype.kind == "i" and operator.element_type in (*INTEGERS, FLOATS[0]):
            return first.astype(helper.tensor_dtype_to_np_dtype(operator.element_type))
        case "Expand":
            return np.broadcast_to(first, shape)
        case "Slice":
            return first[tuple(slice(each.start, each.stop) for each in slice_ranges(operator))]
        case "Gather":
            return first.take(operator.constant(1), operator.attributes["axis"])
        case "Div" if operator.element_type in FLOATS:
            return first / operator.known(1)
        case "Div":
            quotient, remainder = np.divmod(first, divisor := operator.known(1))
            rounded_up = [side + SIDE_MULTIPLE - 1 for side in (size.height, size.width)]
            pads = first.tolist() == rounded_up and (divisor == SIDE_MULTIPLE).all()
            operator.require(divisor.all() and (pads or not remainder.any()), "rounds a size")
            return quotient
        case "Max" | "Clip":
            # The exporter keeps the last position of a side, by which it divides, from being zero.
            sides = [side for level in LEVELS for side in size.map_shape(0, level)[2:]]
            is_last = all(position + 1 in sides for position in first.flat)
            at_least_one = lower_bound(operator) == 1
            operator.require(at_least_one and (is_last or not varies), "limits a size")
            return np.maximum(first, 1)
    raise operator.refusal("computes on sizes or constants in a way that the network does not")


def lower_bound(operator: Operator) -> float:
    """Of a Max, or of a Clip that has no upper bound."""
    operator.require(operator.inputs[2:] in ([], [ABSENT]), "has an upper bound")
    return float(operator.constant(1).item())


def _dequantised(operator: Operator) -> Array:
    levels, scale = operator.constant(0), operator.constant(1)
    symmetric = operator.inputs[2] is ABSENT or not operator.constant(2).any()
    operator.require(levels.dtype == np.int8 and symmetric, "is not symmetric INT8")
    shape = [1] * levels.ndim
    if scale.size > 1:
        shape[operator.attributes["axis"]] = levels.shape[operator.attributes["axis"]]
    return levels * scale.astype(np.float32).reshape(shape)


def _reshaped(operator: Operator) -> Shape:
    source, sides = operator.inputs[0].shape, operator.known(1).tolist()
    if not operator.attributes["allowzero"]:
        sides = [side or source[axis] for axis, side in enumerate(sides)]
    if sides.count(-1) == 1:
        sides[sides.index(-1)] = math.prod(source) // -math.prod(sides)
    fits = math.prod(sides) == math.prod(source) and all(side > 0 for side in sides)
    operator.require(fits, "asks for a shape that does not fit")
    return tuple(sides)


def _broadcast(operator: Operator, *shapes: Shape) -> Shape:
    rank, result = max(map(len, shapes)), []
    for sides in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        longer = set(sides) - {1}
        operator.require(len(longer) <= 1, "has operands whose shapes do not fit")
        result.append(longer.pop() if longer else 1)
    return tuple(result)
