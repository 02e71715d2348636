"""Random damage to a graph, of the kinds that an editor, an optimiser or a bad disk could do."""

import numpy as np
from onnx import AttributeProto, helper, numpy_helper

from tpcnet.graph.editing import rename_values

_FAMILIES = [
    ["Add", "Sub", "Mul", "Div", "Max", "Min", "Pow", "PRelu", "MatMul"],
    ["Tanh", "Sigmoid", "Sqrt", "Log", "Sin", "Floor", "Round", "Reciprocal", "Identity", "Relu"],
    ["ReduceSum", "ReduceMean", "ReduceL2", "ReduceMax"],
    ["Reshape", "Expand", "Unsqueeze", "Squeeze", "Gather"],
    ["Softmax", "LogSoftmax"],
    ["Conv", "ConvTranspose"],
]
_WORDS = {
    "mode": ["edge", "reflect", "constant", "nearest", "linear", "cubic"],
    "coordinate_transformation_mode": ["half_pixel", "asymmetric"],
    "nearest_mode": ["ceil"],
    "auto_pad": ["SAME_UPPER", "VALID"],
    "keep_aspect_ratio_policy": ["not_larger"],
}


def _pick(random, items):
    return items[random.integers(len(items))]


def _node(random, nodes):
    """Each operator is as likely as any other, however rare it is in the graph."""
    kind = _pick(random, sorted({node.op_type for node in nodes}))
    return _pick(random, [node for node in nodes if node.op_type == kind])


def attribute(graph, candidates, random):
    node = _node(random, [node for node in candidates if node.attribute])
    chosen = _pick(random, node.attribute)
    if random.random() < 0.2:
        node.attribute.remove(chosen)
    elif chosen.type == AttributeProto.INT:
        chosen.i += _pick(random, [-1, 1])
    elif chosen.type == AttributeProto.FLOAT:
        chosen.f = chosen.f * 3 + 0.25
    elif chosen.type == AttributeProto.INTS:
        first, second = random.choice(len(chosen.ints), 2)
        if chosen.name == "perm":
            chosen.ints[first], chosen.ints[second] = chosen.ints[second], chosen.ints[first]
        else:  # an amount moves from one side to another, which often keeps the size
            chosen.ints[first] += 1
            chosen.ints[second] -= int(first != second)
    elif chosen.type == AttributeProto.STRING:
        chosen.s = _pick(random, _WORDS[chosen.name]).encode()
    return node


def constant(graph, candidates, random):
    stored = {tensor.name: tensor for tensor in graph.initializer}
    node = _node(random, [node for node in candidates if stored.keys() & set(node.input)])
    index = _pick(random, [at for at, name in enumerate(node.input) if name in stored])
    values = numpy_helper.to_array(stored[node.input[index]]).copy()
    place, way = random.integers(values.size), random.integers(4)
    if way == 0:
        values = np.flip(values)
    elif values.dtype.kind == "i":
        values.flat[place] = min(values.flat[place], 99) + _pick(random, [-1, 1])
    elif way == 1:
        values = values * _pick(random, [0, 0.5, -1, 100]) + _pick(random, [0, 0.01])
    else:
        values.flat[place] += 0.5
    graph.initializer.append(numpy_helper.from_array(np.asarray(values), "mutated"))
    node.input[index] = "mutated"
    return node


def operator(graph, candidates, random):
    families = {kind: family for family in _FAMILIES for kind in family}
    node = _node(random, [node for node in candidates if node.op_type in families])
    node.op_type = _pick(random, [kind for kind in families[node.op_type] if kind != node.op_type])
    return node


def wiring(graph, candidates, random):
    nodes = list(graph.node)
    node = _node(random, [node for node in candidates[1:] if node.input])
    place, index, way = nodes.index(node), random.integers(len(node.input)), random.integers(4)
    if way == 0 and len(node.input) > 1:
        node.input[:2] = node.input[1], node.input[0]
    elif way == 1:  # a new operator on the way in
        kind = _pick(random, ["Identity", "Tanh", "Sigmoid"])
        graph.node.insert(place, helper.make_node(kind, [node.input[index]], ["inserted"]))
        node.input[index] = "inserted"
    elif way == 2:  # its readers pass it by
        for reader in nodes[place + 1 :]:
            reader.input[:] = [node.input[0] if n == node.output[0] else n for n in reader.input]
    else:
        node.input[index] = _pick(random, nodes[max(0, place - 12) : place]).output[0]
    return node


def names(graph, candidates, random):
    """Every node takes another's name, and so does every tensor between the nodes."""
    for node, name in zip(
        candidates, random.permutation([n.name for n in candidates]), strict=True
    ):
        node.name = name
    inner = [name for node in graph.node[:-1] for name in node.output]
    rename_values(graph.node, dict(zip(inner, map(str, random.permutation(inner)), strict=True)))
    return graph.node[0]


def mutated(graph, mutation, seed, only=""):
    """Strikes a node that has `only` in its name. Also says what it did."""
    proto = graph.copy_proto()
    candidates = [node for node in proto.graph.node if only in node.name]
    node = mutation(proto.graph, candidates, np.random.default_rng(seed))
    return graph.changed(proto), f"{mutation.__name__} {seed} at {node.name}"
