"""Opening up the network's whole-image statistics, so that tiles and video frames can share them.

They are the mean and deviation of the colour invariant, and each attention block's Gram matrix. All
else in the network is local. A Gram matrix is a sum over pixels whose scale does not matter, so
those of several parts simply add. They travel as one flat vector, and such graphs take one image.
"""

import math
from dataclasses import dataclass
from itertools import accumulate

import onnx
from onnx import TensorProto, helper

from tpcnet.graph import Graph, scope_of, set_interface
from tpcnet.graph.editing import Splice

FLOAT = TensorProto.FLOAT
_HELD, _MIX, _MEASURED = "held", "mix", "measured"
_FIRST_SCALE = "encoder.0."


@dataclass(frozen=True)
class Parts:
    """Of the vector, which is in the order of the network."""

    first_scale: slice  # the encoder's blocks at full size; the estimators come before them
    starts: list[int]
    length: int


def parts_of(graph: Graph) -> Parts:
    sites = _sites(graph)
    ends = [0, *accumulate(math.prod(shape) for _, shape in sites.values())]
    first = [at for at, (scope, _) in enumerate(sites.values()) if scope.startswith(_FIRST_SCALE)]
    return Parts(slice(ends[first[0]], ends[first[-1] + 1]), ends[:-1], ends[-1])


def measuring(graph: Graph) -> Graph:
    """Takes `held` and `mix` too, and uses held + mix·(measured − held). Gives `measured` too."""
    return _opened(graph, parts_of(graph).length)


def measuring_first_scale(graph: Graph) -> Graph:
    """Like `measuring`, but it stops there, and gives only that much of `measured`."""
    return _opened(graph, parts_of(graph).first_scale.stop)


def given_statistics(graph: Graph) -> Graph:
    """Takes `held` too, and measures nothing: queries and keys are not even computed."""
    return _opened(graph, 0)


def _sites(graph: Graph) -> dict[str, tuple[str, tuple[int, ...]]]:
    """The values that are or give statistics, each with its module and the statistic's shape."""
    constants = {tensor.name: tuple(tensor.dims) for tensor in graph.proto.graph.initializer}
    sites: dict[str, tuple[str, tuple[int, ...]]] = {}
    for node in graph.proto.graph.node:
        scope = scope_of(node)
        if node.op_type == "InstanceNormalization":
            sites[node.output[0]] = scope, (2,)
        elif node.op_type == "Mul" and scope.endswith(".attention.weights"):
            shape = constants.get(node.input[1], ())
            if len(shape) == 2 and shape[0] == shape[1] > 1:  # the identity takes its diagonal
                sites[node.input[0]] = scope, (1, *shape)
    return sites


def _opened(graph: Graph, measured_length: int) -> Graph:
    proto, sites, total = graph.copy_proto(), _sites(graph), parts_of(graph).length
    new, measured, end = Splice(proto, "statistics"), [], 0

    def share(value: str, shape: tuple[int, ...], result: str | None = None) -> str:
        nonlocal end
        start, end = end, end + math.prod(shape)
        used = new.Slice(_HELD, [start], [end])
        if end <= measured_length:
            measured.append(new.Reshape(value, [end - start]))
            mix = new.Slice(_MIX, [start], [end])
            used = new.Add(new.Mul(used, new.Sub(1.0, mix)), new.Mul(measured[-1], mix))
        return new.Reshape(used, shape, result=result)

    for node in proto.graph.node:
        result = node.output[0]
        if result not in sites:
            new.nodes.append(node)
        elif node.op_type == "InstanceNormalization":
            values, epsilon = node.input[0], helper.get_node_attr_value(node, "epsilon")
            mean = new.ReduceMean(values, [2, 3])
            centred = new.Sub(values, mean)
            variance = new.Add(new.ReduceMean(new.Mul(centred, centred), [2, 3]), epsilon)
            shifted = new.Sub(values, share(mean, (1,)))
            new.Div(shifted, share(new.Sqrt(variance), (1,)), result=result)
        else:
            node.output[0] = f"{result}.own"
            new.nodes.append(node)
            share(node.output[0], sites[result][1], result)

    set_interface(proto, FLOAT, [1, 3, "height", "width"])
    proto.graph.input.append(_vector(_HELD, total))
    if measured:
        new.Concat(*measured, axis=0, result=_MEASURED)
        proto.graph.input.append(_vector(_MIX, total))
        if measured_length < total:
            del proto.graph.output[:]
        proto.graph.output.append(_vector(_MEASURED, measured_length))
    new.finish()
    return graph.changed(proto)


def _vector(name: str, length: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, FLOAT, [length])
