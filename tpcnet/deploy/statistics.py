"""Opening up the network's whole-image statistics, so that tiles and video frames can share them.

They are each attention block's weights, and the mean and deviation of the colour invariant. All
else in the network is local. They travel as one flat vector, and such graphs take one image.
"""

import math

import onnx
from onnx import TensorProto, helper

from tpcnet.deploy.editing import Splice, element_types
from tpcnet.deploy.graph import Graph, set_interface
from tpcnet.deploy.session import shapes_of

FLOAT = TensorProto.FLOAT
_HELD, _MIX, _MEASURED = "held", "mix", "measured"


def measuring(graph: Graph) -> Graph:
    """Takes `held` and `mix` too, and uses held + mix·(measured − held). Gives `measured` too."""
    return _opened(graph, measure=True)


def given_statistics(graph: Graph) -> Graph:
    """Takes `held` too, and measures nothing: queries and keys are not even computed."""
    return _opened(graph, measure=False)


def statistics_length(graph: Graph) -> int:
    return 2 + sum(map(math.prod, _attention_shapes(graph).values()))


def _attention_shapes(graph: Graph) -> dict[str, tuple[int, ...]]:
    weights = [node.output[0] for node in graph.proto.graph.node if node.op_type == "Softmax"]
    return shapes_of(graph, weights, (16, 16))


def _opened(graph: Graph, measure: bool) -> Graph:
    proto, shapes, types = graph.copy_proto(), _attention_shapes(graph), element_types(graph.proto)
    new, measured = Splice(proto, "statistics"), []
    length = 0

    def share(value: str, shape: tuple[int, ...]) -> str:
        nonlocal length
        start, length = length, length + math.prod(shape)
        used = new.Slice(_HELD, [start], [length])
        if measure:
            measured.append(new.Reshape(value, [length - start]))
            used = new.Add(used, new.Mul(_MIX, new.Sub(measured[-1], used)))
        return new.Reshape(used, shape)

    for node in proto.graph.node:
        result = node.output[0]
        if node.op_type == "Softmax":
            node.output[0] = f"{result}.own"
            new.nodes.append(node)
            used = share(new.Cast(node.output[0], to=FLOAT), shapes[result])
            new.Cast(used, to=types[result], result=result)
        elif node.op_type == "InstanceNormalization":
            values, epsilon = node.input[0], helper.get_node_attr_value(node, "epsilon")
            mean = new.ReduceMean(values, [2, 3])
            centred = new.Sub(values, mean)
            deviation = new.Sqrt(
                new.Add(new.ReduceMean(new.Mul(centred, centred), [2, 3]), epsilon)
            )
            new.Div(new.Sub(values, share(mean, (1,))), share(deviation, (1,)), result=result)
        else:
            new.nodes.append(node)

    set_interface(proto, FLOAT, [1, 3, "height", "width"])
    total = 2 + sum(map(math.prod, shapes.values()))
    proto.graph.input.append(_vector(_HELD, total))
    if measure:
        spare = [[0.0] * (total - length)] if total > length else []  # an ablation has no invariant
        new.Concat(*measured, *spare, axis=0, result=_MEASURED)
        proto.graph.input.append(_vector(_MIX, 1))
        proto.graph.output.append(_vector(_MEASURED, total))
    new.finish()
    return graph.changed(proto)


def _vector(name: str, length: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, FLOAT, [length])
