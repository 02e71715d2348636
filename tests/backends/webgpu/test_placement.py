"""No pixel operator runs on the CPU, in any variant of the graph."""

import numpy as np
import onnx
import onnxruntime
import pytest

from tpcnet import UnavailableError
from tpcnet.backends import webgpu
from tpcnet.backends.gpu_graph import for_gpu_runtime
from tpcnet.graph import INPUT, OUTPUT
from tpcnet.graph.grid import for_tiles
from tpcnet.graph.interface import with_fixed_size, with_uint8_ends
from tpcnet.graph.lifting import lift
from tpcnet.graph.statistics import measuring, measuring_first_scale

pytestmark = pytest.mark.webgpu

VARIANTS = {
    "whole": lambda graph, lower: lower(graph),
    "uint8": lambda graph, lower: with_uint8_ends(lower(graph)),
    "tile": lambda graph, lower: for_tiles(lower(graph), lift(graph)),
    "measuring": lambda graph, lower: measuring(lower(graph), lift(graph)),
    "first scale": lambda graph, lower: measuring_first_scale(lower(graph), lift(graph)),
    "fixed": lambda graph, lower: lower(with_fixed_size(graph, (40, 56))),
    "fixed uint8": lambda graph, lower: lower(with_fixed_size(with_uint8_ends(graph), (37, 53))),
}


@pytest.fixture
def downloads(monkeypatch, tmp_path):
    """What the last session copies to the CPU mid-run, for the runtime's own nodes too."""
    plain_options, file = onnxruntime.SessionOptions, tmp_path / "placed.onnx"

    def saving_options():
        options = plain_options()
        options.optimized_model_filepath = str(file)
        return options

    monkeypatch.setattr(onnxruntime, "SessionOptions", saving_options)
    return lambda: [n.input[0] for n in onnx.load(file).graph.node if n.op_type == "MemcpyToHost"]


@pytest.mark.parametrize("variant", VARIANTS)
def test_pixels_stay_on_the_adapter(variant, graph, precision, downloads):
    made = VARIANTS[variant](graph, lambda each: for_gpu_runtime(each, precision))
    webgpu.WebGpuSession(webgpu.respelled(made))
    assert downloads() == []


def runner_of(graph, operators):
    proto = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18]> small (float[1,3,8,8] {INPUT}) '
        f"=> (float[1,3,8,8] {OUTPUT}) {{ x = Neg({INPUT}) {operators} {OUTPUT} = Neg(y) }}"
    )
    for node in proto.graph.node:
        node.name = f"/{node.output[0]}"
    return webgpu.WebGpuSession(webgpu.respelled(graph.changed(proto, size=(8, 8))))


def test_the_test_for_nan_in_hvi_stays_on_the_adapter(graph, downloads):
    runner = runner_of(graph, f"bad = IsNaN(x) y = Where(bad, {INPUT}, x)")
    assert downloads() == []
    assert (runner.run(np.ones((1, 3, 8, 8), np.float32))[0] == 1).all()


def test_an_operator_that_the_provider_lacks_is_refused(graph, downloads):
    with pytest.raises(UnavailableError, match="cannot run this graph's Shrink"):
        runner_of(graph, "y = Shrink(x)")
    assert downloads()
