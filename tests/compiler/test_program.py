import numpy as np
import pytest

from tpcnet.compiler.interpreter import compute
from tpcnet.compiler.program import Program
from tpcnet.compiler.rewrites import drop_unread_channels
from tpcnet.graph.lifting import nodes as n


@pytest.fixture(scope="module")
def program(graph):
    return Program(graph)


def test_a_stage_ends_at_the_invariant_the_estimator_and_each_scale(program):
    stages = program.stages.members
    counts = [sum(node in program.statistics for node in members) for members in stages]
    assert sum(counts) == 16
    assert len(counts) == 9
    assert min(counts[:-1]) > 0 == counts[-1]


def test_only_the_early_sum_and_the_values_wait_for_attention(program):
    assert len(program.early_sums) == 15
    for node in program.nodes:
        if program.early_sums & set(node.inputs):
            assert isinstance(node.inputs[1], n.Attend | n.DepthToSpace)


def test_the_padding_of_the_gates_is_not_computed(program):
    channels = {node.name: node.channels for node in program.nodes}
    assert channels["encoder.0.dcgt.iel.a.0/Conv_1"] == channels["encoder.0.dcgt.iel/Mul_1"] == 24
    assert channels["middle.dcgt.iel.refine_b/Conv_1"] == 216


def result_of(nodes, image):
    found = {nodes[0]: image}
    for node in nodes[1:]:
        found[node] = compute(node, *(found[each] for each in node.inputs))
        assert found[node].shape[1] == node.channels
    return found[nodes[-1]]


def test_channels_that_another_node_reads_are_kept():
    random = np.random.default_rng(0)

    def dense(source, outputs, read):
        kernel = n.as_weights(random.normal(size=(outputs, source.channels, 1, 1)))
        kernel[:, read:] = 0
        return n.Convolution((source,), outputs, 0, kernel, n.as_weights(kernel[:, 0, 0, 0]))

    image, pixels = n.Input((), 3, 0), random.normal(size=(1, 3, 2, 2))
    wide = dense(image, 24, 3)
    gate = n.Elementwise((wide,), 24, 0, "Sigmoid")
    few, more = dense(gate, 3, 5), dense(wide, 3, 9)
    nodes = [image, wide, gate, few, more, n.Elementwise((few, more), 3, 0, "Add")]
    expected = result_of(nodes, pixels)
    assert np.allclose(result_of(drop_unread_channels(nodes), pixels), expected, atol=1e-5)
    assert (wide.channels, gate.channels) == (16, 8)


def test_a_pixel_reaches_only_the_outputs_whose_footprint_holds_it(program):
    local = [node for node in program.nodes if node.footprint and len(node.inputs) == 1]
    kinds = {(type(each), each.footprint, each.level - each.source.level): each for each in local}
    assert len(kinds) > 10
    for node in kinds.values():
        source = np.random.default_rng(0).uniform(1, 2, (1, node.source.channels, 12, 12))
        before, scale, seen = compute(node, source), 2.0 ** (node.level - node.source.level), set()
        for y, x in ((5, 6), (6, 5), (0, 11)):
            struck = source.copy()
            struck[0, ::2, y, x] += 3
            for row, column in np.argwhere((compute(node, struck) != before).any((0, 1))):
                seen.add((y - int(row * scale), x - int(column * scale)))
        rows, columns = map(set, zip(*seen, strict=True))
        assert (rows, columns) == tuple(map(set, node.footprint)), node
