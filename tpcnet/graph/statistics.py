"""Opening up the network's whole-image statistics, so that tiles and video frames can share them.

They are the mean and deviation of the colour invariant, and each attention block's Gram matrix. All
else in the network is local. A Gram matrix is a sum over pixels whose scale does not matter, so
those of several parts simply add. They travel as one flat vector, and such graphs take one image.

`network` is lifted from the graph, or from one that was lowered into it with its names kept.
"""

import math
from dataclasses import dataclass

import onnx
from onnx import TensorProto, helper

from tpcnet.graph import Graph, set_interface
from tpcnet.graph.editing import Splice
from tpcnet.graph.lifting import Network
from tpcnet.graph.lifting.nodes import AttentionWeights, InstanceNorm

FLOAT = TensorProto.FLOAT
_HELD, _MIX, _MEASURED = "held", "mix", "measured"


@dataclass(frozen=True)
class Parts:
    """Of the vector, which is in the order of the network."""

    first_scale: slice  # the encoder's blocks at full size; the estimators come before them
    length: int


def parts_of(network: Network) -> Parts:
    return Parts(network.first_scale, network.statistics_length)


def measuring(graph: Graph, network: Network) -> Graph:
    """Takes `held` and `mix` too, and uses held + mix·(measured − held). Gives `measured` too."""
    return _opened(graph, network, network.statistics_length)


def measuring_first_scale(graph: Graph, network: Network) -> Graph:
    """Like `measuring`, but it stops there, and gives only that much of `measured`."""
    return _opened(graph, network, network.first_scale.stop)


def given_statistics(graph: Graph, network: Network) -> Graph:
    """Takes `held` too, and measures nothing: queries and keys are not even computed."""
    return _opened(graph, network, 0)


def _value_of(node: InstanceNorm | AttentionWeights) -> str:
    """The ONNX value that is the statistic, or that was normalised with it."""
    if isinstance(node, InstanceNorm):
        return str(node.onnx_nodes[-1].output[0])
    assert node.gram, "a plain graph has no Gram matrix to share"
    return node.gram


def _opened(graph: Graph, network: Network, measured_length: int) -> Graph:
    proto, total = graph.copy_proto(), network.statistics_length
    sites = {_value_of(statistic.node): statistic for statistic in network.statistics}
    new, measured = Splice(proto, "statistics"), dict[int, str]()

    def share(value: str, start: int, shape: tuple[int, ...], result: str | None = None) -> str:
        end = start + math.prod(shape)
        used = new.Slice(_HELD, [start], [end])
        if end <= measured_length:
            measured[start] = new.Reshape(value, [end - start])
            mix = new.Slice(_MIX, [start], [end])
            used = new.Add(new.Mul(used, new.Sub(1.0, mix)), new.Mul(measured[start], mix))
        return new.Reshape(used, shape, result=result)

    for node in proto.graph.node:
        result = node.output[0]
        if result not in sites:
            new.nodes.append(node)
            continue
        lifted, place = sites[result]
        if isinstance(lifted, InstanceNorm):
            values = node.input[0]
            mean = new.ReduceMean(values, [2, 3])
            centred = new.Sub(values, mean)
            variance = new.Add(new.ReduceMean(new.Mul(centred, centred), [2, 3]), lifted.epsilon)
            shifted = new.Sub(values, share(mean, place.start, (1,)))
            new.Div(shifted, share(new.Sqrt(variance), place.start + 1, (1,)), result=result)
        else:
            node.output[0], side = f"{result}.own", lifted.source.channels
            new.nodes.append(node)
            share(node.output[0], place.start, (1, side, side), result)

    set_interface(proto, FLOAT, [1, 3, "height", "width"])
    proto.graph.input.append(_vector(_HELD, total))
    if measured:
        new.Concat(*map(measured.get, sorted(measured)), axis=0, result=_MEASURED)
        proto.graph.input.append(_vector(_MIX, total))
        if measured_length < total:
            del proto.graph.output[:]
        proto.graph.output.append(_vector(_MEASURED, measured_length))
    new.finish()
    return graph.changed(proto)


def _vector(name: str, length: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, FLOAT, [length])
