"""The ONNX operators that the pass knows, with their inputs, attributes and element types."""

from typing import Any, NamedTuple

import onnx
from onnx import AttributeProto, TensorProto

from tpcnet.graph.lifting.values import ABSENT, Operator, Value

OPSETS = range(18, 24)  # in which these operators mean the same
FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)
INTEGERS = (TensorProto.INT64, TensorProto.INT32)

UNARY = ("Atan", "Cos", "Floor", "Log", "Sigmoid", "Sin", "Sqrt", "Tanh")
ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Max", "Min", "Pow", "PRelu")
COMPARISONS = ("Equal", "Greater", "Less")
REDUCTIONS = ("ReduceL2", "ReduceMean", "ReduceSum")


class Signature(NamedTuple):
    required: int  # inputs
    optional: int
    defaults: dict[str, Any]  # every attribute that it may have
    alike: slice = slice(1)  # the inputs that share one element type, as a rule the result's


def _takes(required: int, optional: int = 0, alike: slice = slice(1), **defaults: Any) -> Signature:
    return Signature(required, optional, defaults, alike)


_ALL = slice(None)
_SIGNATURES = {
    **dict.fromkeys((*UNARY, "Identity", "IsNaN", "Reciprocal", "Round"), _takes(1)),
    **dict.fromkeys((*ARITHMETIC, *COMPARISONS, "MatMul"), _takes(2, 0, _ALL)),
    **dict.fromkeys(REDUCTIONS, _takes(2, keepdims=1, noop_with_empty_axes=0)),
    "Cast": _takes(1, to=None, saturate=1),
    "Clip": _takes(1, 2, _ALL),
    "Concat": _takes(1, 0, _ALL, axis=None),
    "Constant": _takes(0, value=None),
    "Conv": _takes(
        2,
        1,
        _ALL,
        auto_pad="NOTSET",
        dilations=[1, 1],
        group=1,
        kernel_shape=None,
        pads=[0, 0, 0, 0],
        strides=[1, 1],
    ),
    "DepthToSpace": _takes(1, blocksize=None, mode="DCR"),
    "DequantizeLinear": _takes(2, 1, slice(1, 2), axis=1),
    "Expand": _takes(2),
    "Gather": _takes(2, axis=0),
    "InstanceNormalization": _takes(3, 0, _ALL, epsilon=1e-5),
    "LeakyRelu": _takes(1, alpha=0.01),
    "Pad": _takes(2, 1, mode="constant"),
    "QuantizeLinear": _takes(3, 0, slice(2, 3), axis=1, saturate=1),
    "Range": _takes(3, 0, _ALL),
    "Reshape": _takes(2, allowzero=0),
    "Resize": _takes(
        1,
        3,
        antialias=0,
        coordinate_transformation_mode="half_pixel",
        exclude_outside=0,
        keep_aspect_ratio_policy="stretch",
        mode="nearest",
        # These three have no effect on a bilinear resize with aligned corners.
        cubic_coeff_a=None,
        extrapolation_value=None,
        nearest_mode=None,
    ),
    "Shape": _takes(1, start=0, end=None),
    "Slice": _takes(3, 2),
    "Softmax": _takes(1, axis=-1),
    "Split": _takes(1, 1, axis=0, num_outputs=None),
    "Squeeze": _takes(1, 1),
    "Transpose": _takes(1, perm=None),
    "Unsqueeze": _takes(2),
    "Where": _takes(3, 0, slice(1, 3)),
}
_RESULT_TYPES = dict.fromkeys((*COMPARISONS, "IsNaN"), TensorProto.BOOL) | {
    "Shape": TensorProto.INT64
}


def read_operator(
    node: onnx.NodeProto, position: int, tensors: dict[str, tuple[Value, int]]
) -> Operator:
    """`tensors` has the value and the element type of each tensor made so far."""
    kind, names = node.op_type, node.input[:]
    operator = Operator(node, position, kind, [], {}, TensorProto.UNDEFINED)
    if (signature := _SIGNATURES.get(kind)) is None or node.domain not in ("", "ai.onnx"):
        raise operator.refusal("is an operator that the network does not use")

    operator.attributes = dict(signature.defaults)
    for attribute in node.attribute:
        if (name := attribute.name) not in signature.defaults:
            raise operator.refusal(f"has the unknown attribute {name!r}")
        operator.attributes[name] = _attribute_value(attribute)

    most = len(names) if kind == "Concat" else signature.required + signature.optional
    required = names if kind == "Concat" else names[: signature.required]
    if not (signature.required <= len(names) <= most and all(required)):
        raise operator.refusal("has the wrong number of inputs")
    if not all(name in tensors for name in names if name):
        raise operator.refusal("reads a tensor that no earlier node gives")
    operator.inputs = [tensors[name][0] if name else ABSENT for name in names]
    operator.inputs += [ABSENT] * (most - len(names))

    types = {tensors[name][1] for name in names[signature.alike] if name}
    if len(types) > 1:
        raise operator.refusal("mixes element types")
    if kind == "Cast":
        operator.element_type = operator.attributes["to"]
    elif kind == "Constant":
        operator.element_type = operator.attributes["value"].data_type
    else:
        operator.element_type = _RESULT_TYPES.get(kind) or types.pop()
    return operator


def _attribute_value(attribute: AttributeProto) -> Any:
    # The common types come first, since ONNX's helper would take a third of the whole pass.
    if attribute.type == AttributeProto.INTS:
        return attribute.ints[:]
    if attribute.type == AttributeProto.INT:
        return attribute.i
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
