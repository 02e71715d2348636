"""The fused kernels against the interpreter."""

import numpy as np
import onnx
import pytest
import torch

from tests.compiler.graphs import colour_cube, noise
from tests.compiler.processors import TARGETS, fused
from tpcnet import ModelError
from tpcnet.compiler.interpreter import interpret
from tpcnet.compiler.program import Program
from tpcnet.core.config import PARTS
from tpcnet.core.pixels import as_input, psnr
from tpcnet.export.trace import trace
from tpcnet.graph.finishing import finish
from tpcnet.graph.session import Evaluator
from tpcnet.model import TPCNet
from tpcnet.parity.probes import dark_photo, standard_cases
from tpcnet.parity.reference import require_parity

pytestmark = pytest.mark.skipif(not TARGETS, reason="needs x86-64 Linux with AVX2")
each_target = pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)


def assert_computes(graph, target, batch, decibels=50):
    found, expected = fused(graph, target)(batch), interpret(Program(graph), batch)
    assert found.shape == expected.shape
    if target.bf16:
        assert psnr(found, expected) > decibels
    else:
        assert np.abs(found.astype(float) - expected).max() <= (1 if graph.info.uint8 else 2e-5)


@each_target
def test_the_shipped_graph(target, graph):
    assert_computes(graph, target, as_input(dark_photo((70, 37))[None], False))


@pytest.mark.parametrize(
    ("size", "precision", "uint8"),
    [(None, "fp32", True), (None, "fp16", False), ((21, 30), "fp16", True)],
)
def test_the_options_of_export(size, precision, uint8, graph):
    batch = as_input(dark_photo(size or (19, 26))[None], uint8)
    assert_computes(finish(graph, size, precision, uint8), TARGETS[-1], batch)


@each_target
def test_the_colour_spaces(target, colour_trips):
    assert_computes(colour_trips, target, colour_cube(), 90)


@pytest.mark.slow
def test_a_network_without_any_optional_part(tiny_config):
    torch.manual_seed(0)
    network = TPCNet(tiny_config(without=PARTS)).eval()
    graph, batch = trace(network), noise(72, 24) / 4
    assert len(require_parity(graph, network, standard_cases(None, full_hd=False))) == 5
    assert np.abs(interpret(Program(graph), batch) - Evaluator(graph)(batch)).max() < 1e-4
    assert_computes(graph, TARGETS[0], batch, 45)


@pytest.mark.parametrize("level", ["BASIC", "EXTENDED"])
def test_a_graph_from_another_optimiser_works_or_is_refused(level, small, tmp_path):
    import onnxruntime

    options, batch = onnxruntime.SessionOptions(), noise(16, 24)
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = getattr(levels, f"ORT_ENABLE_{level}")
    options.optimized_model_filepath = str(tmp_path / "a.onnx")
    onnxruntime.InferenceSession(small.to_bytes(), options, ["CPUExecutionProvider"])
    optimised = small.changed(onnx.load(tmp_path / "a.onnx"))
    if level == "EXTENDED":  # it writes operators of its own
        with pytest.raises(ModelError, match=r"Fused.* does not use"):
            fused(optimised, TARGETS[-1])
    else:
        assert np.abs(fused(optimised, TARGETS[-1])(batch) - Evaluator(small)(batch)).max() < 1e-4
