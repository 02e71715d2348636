"""What lifting finds, and what it refuses. tests/compiler holds its meaning against a runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tpcnet import ModelError
from tpcnet.graph.blocked import blocked
from tpcnet.graph.editing import rename_values
from tpcnet.graph.finishing import finish
from tpcnet.graph.interface import with_float_ends
from tpcnet.graph.lifting import lift
from tpcnet.graph.lifting import nodes as n

KINDS = {
    "uint8": lambda graph: finish(graph, None, "fp32", True),
    "float ends": with_float_ends,
    "fp16": lambda graph: finish(graph, None, "fp16", False),
    "int8": lambda graph: finish(graph, None, "int8", False),
    "fixed": lambda graph: finish(graph, (8, 13), "fp16", True),
    "blocked": blocked,
}


@pytest.fixture(scope="module")
def network(graph):
    return lift(graph)


def outline(network):
    resizes = network.all_of(n.Resize) + network.all_of(n.HalvedTaps)
    return (
        [(norm.groups, norm.group_size, norm.level) for norm in network.all_of(n.ChannelNorm)],
        [(each.channels, each.heads) for each in network.all_of(n.AttentionWeights)],
        [(each.source.level, each.level) for each in resizes],
        [place for _, place in network.statistics],
        network.first_scale,
    )


def names(nodes):
    return {proto.name for node in nodes for proto in node.onnx_nodes}


def test_the_parts_are_those_that_the_exporter_named(graph, network):
    def named(*starts):
        return {node.name for node in graph.pixel_nodes() if node.name.startswith(starts)}

    def containing(text):
        return {node.name for node in graph.pixel_nodes() if text in node.name}

    norms = network.all_of(n.ChannelNorm)
    assert names(network.nodes) == named("")
    assert names(norms) == containing(".norm")
    assert {p.name for norm in norms for p in norm.deviation_nodes} == containing("_deviation")
    assert names(network.all_of(n.AttentionWeights)) == containing(".attention.weights")
    assert names(network.invariant) == named("lfe.invariant")
    assert names(network.colour_ends) == named("colour_space", "head/", "/Clip")
    ramps = [ramp.name for taps in network.all_of(n.HalvedTaps) for ramp in taps.ramps]
    assert [name.partition("/")[0] for name in ramps] == [
        f"down_{name}.grid" for name in ("streams.1", "streams.2", "colour.2") for _ in "yx"
    ]
    convolutions = [node.name for node in graph.proto.graph.node if node.op_type == "Conv"]
    assert [each.name for each in network.all_of(n.Convolution)] == [
        name for name in convolutions if ".norm" not in name
    ]


def test_statistics_start_with_the_estimators_and_then_the_first_scale(network):
    modules = [node.name.partition(".attention")[0] for node, _ in network.statistics[1:4]]
    assert modules == ["rfe.block", "encoder.0.dcgt", "encoder.0.cam"]
    assert network.first_scale == slice(2 + 24**2, 2 + 3 * 24**2)
    heads = [each.heads for each in network.all_of(n.AttentionWeights)]
    assert heads == [1, 1, 1, 2, 2, 8, 8, 12, 12, 8, 8, 2, 2, 1, 1]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_graph_has_the_same_parts(kind, graph, network):
    changed = KINDS[kind](graph)
    before, lifted = changed.proto.SerializeToString(), lift(changed)
    assert outline(lifted) == outline(network)
    assert changed.proto.SerializeToString() == before
    types = {node.number_type for node in lifted.all_of(n.Convolution)}
    assert types == {"fp32", changed.info.precision}
    assert {node.number_type for node in lifted.invariant} == {"fp32"}
    assert (lifted.ends.interleaved, lifted.ends.uint8) == (changed.interleaved, changed.info.uint8)


def test_names_mean_nothing(graph, network):
    proto = graph.copy_proto()
    tensors = [*proto.graph.initializer, *proto.graph.input, *proto.graph.output]
    old = [each.name for each in tensors] + [o for node in proto.graph.node for o in node.output]
    new_names = {name: f"t{index}" for index, name in enumerate(old)}
    rename_values(proto.graph.node, new_names)
    for each in tensors:
        each.name = new_names[each.name]
    for node in proto.graph.node:
        node.name = ""
    assert outline(lift(graph.changed(proto))) == outline(network)


def attribute(name, value):
    def change(_, node):
        kept = [each for each in node.attribute if each.name != name]
        del node.attribute[:]
        node.attribute.extend([*kept, helper.make_attribute(name, value)])

    return change


def constant(index, function):
    def change(proto, node):
        (old,) = (each for each in proto.graph.initializer if each.name == node.input[index])
        values = numpy_helper.to_array(old)
        new = np.asarray(function(values), values.dtype)
        proto.graph.initializer.append(numpy_helper.from_array(new, "changed"))
        node.input[index] = "changed"

    return change


def operator(kind):
    return lambda _, node: setattr(node, "op_type", kind)


@pytest.mark.parametrize(
    ("name", "change", "problem"),
    [
        ("rfe.block.iel/Tanh_1", operator("Erf"), "does not use"),
        ("rfe.block.iel/Tanh_1", attribute("alpha", 1.0), "unknown attribute"),
        ("lfe/Sub_1", operator("PRelu"), "do not fit"),
        ("lfe.illumination/Conv_1", attribute("dilations", [2, 2]), "dilations"),
        ("lfe.illumination/Conv_1", attribute("pads", [0, 0, 0, 0]), "changes the size"),
        ("lfe.illumination/Conv_1", attribute("strides", 2), "malformed"),
        ("lfe.embed/Pad_1", attribute("mode", "reflect"), "pads in another way"),
        ("lfe.invariant/InstanceNormalization_1", constant(1, lambda v: v * 2), "scale or shift"),
        ("up_streams.0/Resize_1", attribute("mode", "nearest"), "mode"),
        ("up_streams.0/Resize_1", constant(2, lambda v: v * v), "neither halves nor doubles"),
        ("middle.dcgt.attention.weights/Softmax_1", attribute("axis", 1), "axis"),
        ("middle.dcgt.attention.weights/Add_1", constant(1, lambda v: v * 1e-30), "mask"),
        ("middle.dcgt.attention.weights/Mul_1", constant(1, lambda v: v * 2), "diagonal"),
        ("middle.dcgt.attention.weights/Clip_1", constant(1, lambda v: 0.5), "floor"),
        ("middle.dcgt.attention.weights/Slice_1", constant(2, lambda v: v * 0 + 216), "fit|shape"),
        # These two are right at the size that the graph is followed at, and wrong at others.
        ("down_streams.1.grid/Max_1", constant(1, lambda v: 5), "limits a size"),
        ("down_streams.1.grid/Slice_1", constant(2, lambda v: [5000]), "past the end"),
    ],
)
def test_a_refusal_names_the_operator_and_its_problem(name, change, problem, graph):
    proto = graph.copy_proto()
    (node,) = (each for each in proto.graph.node if each.name == name)
    change(proto, node)
    with pytest.raises(ModelError, match=f"{name.partition('/')[0]}/.*({problem}).*tpcnet export"):
        lift(graph.changed(proto))


@pytest.mark.parametrize("claim", [{"uint8": True}, {"size": (64, 64)}])
def test_metadata_must_describe_the_input(claim, graph):
    with pytest.raises(ModelError, match="metadata"):
        lift(graph.changed(graph.proto, **claim))


def test_an_empty_graph_is_refused(graph):
    with pytest.raises(ModelError, match="opset"):
        lift(graph.changed(onnx.ModelProto()))


def test_what_is_nearly_a_norm_stays_as_it_is_spelled(graph, network):
    proto = graph.copy_proto()
    node = next(each for each in proto.graph.node if ".variance/" in each.name)
    constant(1, lambda values: values * 1.001)(proto, node)
    lifted = lift(graph.changed(proto))
    assert len(lifted.all_of(n.ChannelNorm)) == len(network.all_of(n.ChannelNorm)) - 1
    assert node.name in [each.name for each in lifted.all_of(n.Convolution)]
