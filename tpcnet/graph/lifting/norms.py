"""Finding the norms over channels among nodes that are lifted already.

A norm is spelled with convolutions and arithmetic, all of which lift by themselves. So whatever is
not exactly a norm stays as those nodes, and still means what the graph says.
"""

from typing import Literal

import numpy as np

from tpcnet.graph.lifting import nodes as n
from tpcnet.graph.lifting.maps import is_number
from tpcnet.graph.lifting.values import Array, is_close


def as_norm(result: n.Elementwise) -> n.ChannelNorm | None:
    """For centred × spread(1 / deviation), or centred / deviation. The spread is optional."""
    if result.operator == "Div":
        return _norm(result, *result.inputs, between=[])
    if result.operator != "Mul":
        return None
    for centred, factor in (result.inputs, result.inputs[::-1]):
        spread = [factor] if _matrix(factor) is not None else []
        inverse = factor.source if spread else factor
        if _is(inverse, "Div") and is_number(inverse.source, 1):
            return _norm(result, centred, inverse.inputs[1], between=[inverse, *spread])
    return None


def _norm(
    result: n.Node, centred: n.Node, deviation: n.Node, *, between: list[n.Node]
) -> n.ChannelNorm | None:
    """`between` has the inverse of the deviation and its spread, as far as there are any."""
    if not _is(deviation, "Sqrt"):
        return None
    variance = mean = deviation.source
    if _is(variance, "Add") and isinstance(added := variance.inputs[1], n.Constant):
        mean, epsilons = variance.source, added.values
        kernel = _matrix(mean)
    elif isinstance(mean, n.Convolution) and mean.is_pointwise and mean.bias is not None:
        kernel, epsilons = mean.kernel[:, :, 0, 0], mean.bias
    else:
        return None
    if kernel is None or not _is(square := mean.source, "Mul") or {*square.inputs} != {centred}:
        return None

    groups, size = len(kernel), int(np.count_nonzero(kernel[0]))
    if not 0 < groups * size <= centred.channels == result.channels or variance.channels != groups:
        return None
    members = (np.arange(centred.channels) // size == np.arange(groups)[:, None]).astype(float)
    spread = _matrix(between[1]) if between[1:] else np.ones((centred.channels, 1))
    if not (
        is_close(kernel, members / size, mean.number_type)
        and spread is not None
        and np.array_equal(spread[: groups * size], members.T[: groups * size])
        and len(set(epsilons.tolist())) == 1
    ):
        return None

    source, centring, swallowed = _centring(centred, members, size)
    if centring is None and groups * size < centred.channels:
        return None
    exact = list(dict.fromkeys([square, mean, variance, deviation, *between[:1]]))
    covered = [*swallowed, *exact, *between[1:], result]
    return n.ChannelNorm(
        (source,),
        result.channels,
        result.level,
        groups,
        size,
        float(epsilons[0]),
        centring,
        tuple(proto for node in exact for proto in node.onnx_nodes),
        number_type=result.number_type,
        onnx_nodes=tuple(proto for node in covered for proto in node.onnx_nodes),
    )


def _centring(
    centred: n.Node, members: Array, size: int
) -> tuple[n.Node, Literal["matrix", "subtraction"] | None, list[n.Node]]:
    """What `centred` is with each group's mean removed, how, and through which nodes."""
    live = len(members) * size
    if (matrix := _matrix(centred)) is not None and matrix.shape[1] >= live:
        expected = np.zeros(matrix.shape)
        expected[:live, :live] = np.eye(live) - members.T[:live] @ members[:, :live] / size
        if is_close(matrix, expected, centred.number_type):
            return centred.source, "matrix", [centred]
    elif (_is(centred, "Sub") or _is(centred, "Add")) and centred.source.channels == live:
        source, mean = centred.inputs
        spread, swallowed = np.ones((live, 1), np.float32), [mean, centred]
        if (matrix := _matrix(mean)) is not None and mean.source is not source:
            spread, mean, swallowed = matrix, mean.source, [mean.source, *swallowed]
        sign, kernel = 1 if _is(centred, "Sub") else -1, _matrix(mean)
        if (
            kernel is not None
            and mean.source is source
            and np.array_equal(sign * spread, members.T)
            and is_close(kernel, members / size, mean.number_type)
        ):
            return source, "subtraction", swallowed
    return centred, None, []


def _is(node: n.Node, operator: str) -> bool:
    return isinstance(node, n.Elementwise) and node.operator == operator


def _matrix(node: n.Node) -> Array | None:
    """Of a 1×1 convolution with no bias."""
    if isinstance(node, n.Convolution) and node.is_pointwise and node.bias is None:
        return node.kernel[:, :, 0, 0]
    return None
