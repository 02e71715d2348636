"""Lifting, the rewrites and the interpreter together compute what ONNX Runtime does."""

import numpy as np
import pytest

from tests.colour_spaces import shallow_graph
from tests.compiler.graphs import colour_cube, noise
from tpcnet.compiler.interpreter import interpret, values
from tpcnet.compiler.program import Program
from tpcnet.core.pixels import as_input, psnr
from tpcnet.core.sources import locate
from tpcnet.export.traced import traced
from tpcnet.graph.blocked import blocked
from tpcnet.graph.finishing import finish
from tpcnet.graph.interface import with_float_ends
from tpcnet.graph.lifting import nodes as n
from tpcnet.graph.session import Evaluator
from tpcnet.parity.probes import dark_photo


def both(graph, batch):
    found, expected = interpret(Program(graph), batch), Evaluator(graph)(batch)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    return found, expected


def difference(graph, batch):
    found, expected = both(graph, batch)
    return np.abs(found.astype(float) - expected).max()


@pytest.mark.parametrize("shape", [(8, 8, 1), (24, 40, 2)])
def test_the_shipped_graph(shape, graph):
    assert difference(graph, noise(*shape)) < 1e-5


def test_the_lowering_for_onnx_runtime(graph):
    assert difference(blocked(graph), noise(24, 16, 2)) < 1e-5


@pytest.mark.parametrize(
    ("whole", "norms"), [(False, 5), pytest.param(True, 37, marks=pytest.mark.slow)]
)
def test_the_plain_graph(whole, norms):
    """tests/export shares its trace."""
    plain = traced(locate(None), plain=True) if whole else shallow_graph("ycbcr", plain=True)
    assert difference(plain, noise(24, 16, 2)) < 2e-5
    assert sum(isinstance(node, n.ChannelNorm) for node in Program(plain).nodes) == norms


def test_the_colour_spaces(colour_trips):
    assert difference(colour_trips, colour_cube()) < 1e-5


@pytest.mark.parametrize("size", [None, (13, 16), (16, 8)])
def test_bytes_at_the_ends(size, small):
    images = dark_photo(size or (13, 18))[None]
    found, expected = both(finish(small, size, "fp32", True), images)
    assert np.abs(found.astype(int) - expected).max() <= 1
    assert np.mean(found != expected) < 0.01


def test_floats_at_the_ends(small):
    assert difference(with_float_ends(small), noise(13, 18).transpose(0, 2, 3, 1).copy()) < 1e-4


@pytest.mark.parametrize(("precision", "decibels"), [("fp16", 65), ("int8", 50)])
def test_a_graph_that_rounds(precision, decibels, graph):
    """No closer, since the interpreter keeps FP32, and one INT8 level may round the other way."""
    batch = as_input(dark_photo((40, 56))[None], False)
    assert psnr(*both(finish(graph, None, precision, False), batch)) > decibels


def test_the_first_int8_rounding_is_the_graphs_own(graph):
    int8, batch = finish(graph, None, "int8", False), noise(16, 16)
    node, found = next(
        each for each in values(Program(int8), batch) if isinstance(each[0], n.Quantised)
    )
    tensor = node.onnx_nodes[-1].output[0]
    expected = Evaluator(int8, [tensor]).inner(batch)[tensor]
    assert np.mean(np.abs(found - expected) > 1e-6) < 0.002
