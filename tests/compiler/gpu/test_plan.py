"""What can be counted and checked in a plan, with neither Triton nor a GPU."""

from itertools import combinations

import pytest

from tpcnet.compiler.gpu import nodes as g
from tpcnet.compiler.gpu.plan import Plan
from tpcnet.compiler.program import Program, UnsupportedGraphError
from tpcnet.graph.finishing import finish
from tpcnet.graph.lifting import nodes as n


@pytest.fixture(scope="module")
def plan(graph):
    return Plan(Program(graph), "fp16")


def test_a_frame_takes_few_launches_and_little_traffic(plan):
    assert plan.launches <= 150
    assert 3000 < sum(map(plan.traffic, plan.kernels)) <= 6000


def test_each_kernel_reads_only_what_earlier_ones_wrote(plan):
    written = set()
    for kernel in plan.kernels:
        assert kernel.reads <= written
        assert written.isdisjoint(kernel.outputs)
        written.update(kernel.outputs)


@pytest.mark.parametrize("pixels", [64, 3 * 24 * 40, 4320 * 7680])
def test_no_program_can_overwrite_what_another_of_its_launch_uses(plan, pixels):
    places = plan.layout(pixels)
    for kernel in plan.kernels:
        used = [places[node] for node in [*kernel.reads, *kernel.outputs] if node in places]
        assert all(a.stop <= b.start or b.stop <= a.start for a, b in combinations(used, 2))


def test_a_wide_map_is_read_at_neighbouring_pixels_only_from_memory(plan):
    for kernel in plan.kernels:
        for node in kernel.computed:
            is_filter = isinstance(node, n.Convolution | n.Resize) and not g.is_thin(node)
            if is_filter or (isinstance(node, g.Dense) and node.size == (3, 3)):
                stored = (each.source if g.is_view(each) else each for each in node.inputs)
                assert kernel.reads.issuperset(stored)


def test_int8_is_refused_with_a_remedy(graph):
    with pytest.raises(UnsupportedGraphError, match="INT8; export it again"):
        Plan(Program(finish(graph, None, "int8", False)), "fp16")
