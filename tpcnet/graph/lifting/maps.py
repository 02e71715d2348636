"""The operators that go from feature maps to a feature map. Each lifts by itself."""

from collections.abc import Callable
from itertools import accumulate

import numpy as np

from tpcnet.graph.lifting import nodes as n
from tpcnet.graph.lifting.signatures import ARITHMETIC, COMPARISONS, FLOATS, UNARY
from tpcnet.graph.lifting.sizes import LEVELS, slice_ranges
from tpcnet.graph.lifting.values import ABSENT, Array, Operator, Value

ELEMENTWISE = {*UNARY, *ARITHMETIC, *COMPARISONS, "IsNaN", "Where"}
ELEMENTWISE |= {"Clip", "LeakyRelu", "Reciprocal"}  # which are respelled

_HALVINGS = {1: 0, 2: 1, 4: 2}  # for each stride or size of cell


def convolution(operator: Operator) -> n.Node:
    source, attributes = operator.inputs[0], operator.attributes
    if source.node is None:
        raise source.refusal("gives no feature map, and a convolution reads it")
    kernel, groups = n.as_weights(operator.constant(1)), attributes["group"]
    bias = None if operator.inputs[2] is ABSENT else n.as_weights(operator.constant(2))
    outputs, inputs, height, width = kernel.shape
    operator.require_attributes(auto_pad="NOTSET", dilations=[1, 1])
    fits = kernel.size and inputs * groups == source.shape[1] and outputs % groups == 0
    fits = fits and attributes["kernel_shape"] in (None, [height, width])
    operator.require(fits and (bias is None or bias.shape == (outputs,)), "has misshapen weights")
    node, level = source.node, source.node.level
    if source.in_cells:
        operator.require_attributes(strides=[3, 3], pads=[0, 0, 0, 0], group=1)
        operator.require((height, width) == (3, 3), "does not read cells of 3 by 3 taps")
        return n.Convolution((node,), outputs, level, kernel.reshape(outputs, -1, 1, 1), bias)

    (stride, across), own = attributes["strides"], attributes["pads"]
    operator.require(stride == across and stride in _HALVINGS, "has an unknown stride")
    operator.require(min(own) >= 0 and not (any(own) and source.padding.replicate), "pads oddly")
    top, left, bottom, right = map(sum, zip(own, source.padding[:4], strict=True))
    spare = top + bottom + stride - height, left + right + stride - width
    operator.require(0 <= min(spare) <= max(spare) < stride, "changes the size of its map")
    padding = n.Padding(top, left, bottom, right, source.padding.replicate)
    level = _level(operator, level + _HALVINGS[stride])
    return n.Convolution((node,), outputs, level, kernel, bias, groups, padding)


def padding_of(operator: Operator) -> n.Padding:
    mode, pads = operator.attributes["mode"], operator.known(1).tolist()
    with_zeros = operator.inputs[2] is ABSENT or not operator.constant(2).any()
    operator.require(mode == "edge" or (mode == "constant" and with_zeros), "pads in another way")
    batch, channels, top, left, batch_end, channels_end, bottom, right = pads
    only_sides = not (batch or channels or batch_end or channels_end)
    operator.require(only_sides and min(pads) >= 0, "does more than pad rows and columns")
    return n.Padding(top, left, bottom, right, mode == "edge" and any(pads))


def elementwise(operator: Operator) -> n.Node:
    kind, given = operator.kind, [each for each in operator.inputs if each is not ABSENT]
    level = next(each for each in given if each.array is None).map().level
    is_test = kind in (*COMPARISONS, "IsNaN")
    operator.require(is_test or operator.element_type in FLOATS, "does not compute in floats")

    def constant(values: Array | float) -> n.Node:
        flat = n.as_weights(values).ravel()
        shape = (1, 1, 1, 1, *np.shape(values))[-4:]
        by_channel = np.ndim(values) <= 4 and shape == (1, flat.size, 1, 1)
        operator.require(by_channel and flat.size, "has a constant that varies within a channel")
        return n.Constant((), flat.size, level, flat)

    inputs = [
        each.map() if each.array is None else constant(operator.constant(index))
        for index, each in enumerate(operator.inputs)
        if each is not ABSENT
    ]
    if kind == "LeakyRelu":
        kind, inputs = "PRelu", [*inputs, constant(float(operator.attributes["alpha"]))]
    elif kind == "Reciprocal":
        kind, inputs = "Div", [constant(1), *inputs]
    elif kind == "Pow" and is_number(inputs[1], 2):
        kind, inputs = "Mul", [inputs[0], inputs[0]]
    elif kind == "Clip":
        scalars = all(each.array is not None and each.array.size == 1 for each in given[1:])
        operator.require(scalars and len(given) > 1, "needs single numbers as its bounds")
        if len(given) == 2:
            kind = "Min" if operator.inputs[1] is ABSENT else "Max"
    channels = max(each.channels for each in inputs)
    fits = all(each.level == level and each.channels in (1, channels) for each in inputs)
    if operator.kind == "PRelu":  # only its slope is broadcast
        fits = fits and given[0].is_map and inputs[0].channels == channels
    operator.require(fits, "has operands whose shapes do not fit")
    operator.require(kind != "Where" or inputs[0].number_type == "bool", "has no test to go by")
    return n.Elementwise(tuple(inputs), channels, level, kind)


def is_number(node: n.Node, number: float) -> bool:
    return isinstance(node, n.Constant) and node.values.tolist() == [number]


def split(operator: Operator) -> list[n.Node]:
    source, count = operator.inputs[0].map(), len(operator.proto.output)
    _require_channel_axis(operator, [operator.attributes["axis"]])
    if operator.inputs[1] is ABSENT:
        operator.require_attributes(num_outputs=count)
        sizes = [source.channels // count] * count
    else:
        operator.require_attributes(num_outputs=None)
        sizes = operator.constant(1).tolist()
    fits = len(sizes) == count and sum(sizes) == source.channels and min(sizes) > 0
    operator.require(fits, "does not share out its channels")
    starts = accumulate(sizes[:-1], initial=0)
    return [
        n.Select((source,), size, source.level, start)
        for size, start in zip(sizes, starts, strict=True)
    ]


def _slice(operator: Operator) -> n.Node | None:
    """None if it cuts more than channels, as the crop at a graph's end does."""
    source, (batch, channels, rows, columns) = operator.inputs[0], slice_ranges(operator)
    if (len(batch), source.shape[1], len(rows), len(columns)) != source.shape:
        return None
    is_fixed = not any(each.varies for each in operator.inputs)
    operator.require(channels and is_fixed, "does not keep a fixed range of channels")
    return n.Select((source.map(),), len(channels), source.map().level, channels.start)


def _join(operator: Operator) -> n.Node:
    _require_channel_axis(operator, [operator.attributes["axis"]])
    inputs = tuple(each.map() for each in operator.inputs)
    operator.require(len({each.level for each in inputs}) == 1, "joins maps of different sizes")
    return n.Join(inputs, sum(each.channels for each in inputs), inputs[0].level)


def _reduction(operator: Operator) -> n.Node:
    """A sum or a mean over channels is a convolution."""
    source = operator.inputs[0].map()
    _require_channel_axis(operator, operator.constant(1).tolist())
    operator.require_attributes(keepdims=1)
    share = 1 / source.channels if operator.kind == "ReduceMean" else 1
    kernel = np.full((1, source.channels, 1, 1), share, np.float32)
    return n.Convolution((source,), 1, source.level, kernel)


def _resize(operator: Operator) -> n.Node:
    value, _, scales, sizes = operator.inputs
    operator.require_attributes(
        mode="linear",
        coordinate_transformation_mode="align_corners",
        antialias=0,
        exclude_outside=0,
        keep_aspect_ratio_policy="stretch",
    )
    if sizes is ABSENT:
        factors = operator.constant(2).tolist()
    else:
        operator.require(scales is ABSENT or scales.shape == (0,), "has both scales and sizes")
        factors = (operator.known(3) / value.shape).tolist()
    operator.require(factors in ([1, 1, 2, 2], [1, 1, 0.5, 0.5]), "neither halves nor doubles")
    source = value.map()
    level = _level(operator, source.level + (1 if factors[2] < 1 else -1))
    return n.Resize((source,), source.channels, level)


def _depth_to_space(operator: Operator) -> n.Node:
    source, side = operator.inputs[0].map(), operator.attributes["blocksize"]
    mode = operator.attributes["mode"]
    fits = side in _HALVINGS and source.channels % side**2 == 0 and mode in ("DCR", "CRD")
    operator.require(fits, "has an unknown size of cell or order")
    level = _level(operator, source.level - _HALVINGS[side])
    return n.DepthToSpace((source,), source.channels // side**2, level, mode == "CRD")


def _instance_norm(operator: Operator) -> n.Node:
    source, scale, shift = operator.inputs[0].map(), operator.constant(1), operator.constant(2)
    bare = (source.channels, scale.tolist(), shift.tolist()) == (1, [1], [0])
    operator.require(bare, "is not a norm of one channel without scale or shift")
    return n.InstanceNorm((source,), 1, source.level, float(operator.attributes["epsilon"]))


def quantised(operator: Operator) -> tuple[n.Node, Value]:
    """For a DequantizeLinear. Also gives the value that was quantised."""
    rounding = operator.inputs[0].made_by("QuantizeLinear")
    value, scale = rounding.inputs[0], float(operator.constant(1).item())
    for each in (rounding, operator):
        zero = each.constant(2)
        alike = each.constant(1).item() == scale > 0 and zero.dtype == np.int8 and zero.item() == 0
        each.require(alike, "is not symmetric INT8 with one scale")
    if (source := value.node) is None:
        raise value.refusal("gives no feature map, and is quantised")
    return n.Quantised((source,), source.channels, source.level, scale), value


def matrix_product(value: Value) -> n.Node:
    """A thin 1×1 convolution, as the lowering for ONNX Runtime spells it."""
    inner, bias = value.before_reshaping(), None
    if inner.is_from("Add"):
        total = inner.made_by("Add")
        inner, known = total.beside_known()
        total.inputs[known].shaped(value.shape[1], 1)
        bias = n.as_weights(total.constant(known)).ravel()
    product = inner.made_by("MatMul")
    matrix, rows = n.as_weights(product.constant(0)), product.inputs[1]
    source = rows.before_reshaping()
    node = source.map()
    batch, channels, height, width = source.shape
    rows.shaped(batch, channels, height * width)
    product.inputs[0].shaped(len(matrix), channels)
    value.shaped(batch, len(matrix), height, width)
    return n.Convolution((node,), len(matrix), node.level, matrix[:, :, None, None], bias)


def _require_channel_axis(operator: Operator, axes: list[int]) -> None:
    operator.require(axes in ([1], [-3]), "works along another axis than the channels")


def _level(operator: Operator, level: int) -> int:
    operator.require(level in LEVELS, "leaves the network's four scales")
    return level


# For an operator whose first input is a feature map. None leaves it to be matched in a part.
LIFTERS: dict[str, Callable[[Operator], n.Node | None]] = {
    "Concat": _join,
    "DepthToSpace": _depth_to_space,
    "InstanceNormalization": _instance_norm,
    "ReduceMean": _reduction,
    "ReduceSum": _reduction,
    "Resize": _resize,
    "Slice": _slice,
}
