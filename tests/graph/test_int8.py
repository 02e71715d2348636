import json

import numpy as np
import onnx
import pytest
from google.protobuf import text_format
from onnx import numpy_helper
from tritonclient.grpc import model_config_pb2

from tests.backends.tensorrt.building import real_engine
from tpcnet import Enhancer, ModelError, UnavailableError
from tpcnet.backends import openvino
from tpcnet.core.config import ModelConfig
from tpcnet.core.pixels import to_network, to_unit
from tpcnet.core.sources import DEFAULT_RANGES, SAMPLE_PHOTO
from tpcnet.graph import load_graph
from tpcnet.graph.finishing import finish
from tpcnet.graph.half import for_gpu
from tpcnet.graph.int8 import arithmetic
from tpcnet.graph.int8.quantise import largest_inputs, quantise
from tpcnet.graph.int8.ranges import ranges_for
from tpcnet.media.photo import read_photo
from tpcnet.parity.findings import compare
from tpcnet.parity.probes import Case, dark_photo, standard_cases
from tpcnet.parity.reference import check_graph
from tpcnet.workflows import calibrate


@pytest.fixture(scope="module")
def int8(graph):
    return finish(graph, None, "int8", uint8=False)


def failures(findings):
    return [str(finding) for finding in findings if not finding.passed]


def test_most_of_the_arithmetic_is_int8_in_the_form_that_tensorrt_takes(int8):
    onnx.checker.check_model(int8.proto, full_check=True)
    shares = arithmetic.shares(int8)
    assert sum(shares[name] for name in arithmetic.int8_layers(int8)) >= 0.75
    constants = {each.name: numpy_helper.to_array(each) for each in int8.proto.graph.initializer}
    dequantised = set()
    for node in int8.proto.graph.node:
        assert node.op_type == "Conv" or not dequantised & set(node.input), node.name
        if node.op_type == "DequantizeLinear":
            dequantised.add(node.output[0])
            weights, scale, zero = map(constants.get, node.input)
            assert (zero.dtype, zero.any(), scale.astype(np.float16).all()) == (
                np.int8,
                False,
                True,
            )
            assert scale.shape == (() if weights is None else weights.shape[:1])
            assert weights is None or onnx.helper.get_node_attr_value(node, "axis") == 0


def test_the_gate_holds_on_the_sample_and_on_a_dark_gradient(int8, reference):
    ramp = np.linspace(0, 12, 160)[:, None] + np.random.default_rng(0).normal(0, 0.7, (96, 160, 3))
    cases = [*standard_cases(None, False), Case("ramp", ramp.clip(0).round().astype("u1")[None])]
    assert not failures(check_graph(int8, reference, cases))
    assert not failures(check_graph(for_gpu(int8, "int8"), reference, cases))


@pytest.mark.slow
def test_naive_int8_fails_the_gate(graph, reference):
    photo = dark_photo((64, 64), 0.5)
    naive = quantise(graph, largest_inputs(graph, [to_network(dark_photo((64, 64), 12)[None])]))
    assert failures(check_graph(naive, reference, [Case("dark", photo[None])]))


@pytest.mark.slow
def test_int8_on_this_cpu_is_within_the_gate_on_test_photos(int8, shared):
    has_vnni = "int8" in openvino.precisions("cpu")
    files = sorted((shared / "data/VILNC_Indoor/Test/Low").glob("*/*.JPG"))[::23]
    cases = [Case(file.name, to_unit(read_photo(file).rgb[None])) for file in files]
    enhancer = Enhancer(None, "openvino" if has_vnni else "auto", "int8", device="cpu")
    exact = Enhancer(precision="fp32", device="cpu")
    assert not failures(compare(enhancer, exact, "int8", cases))
    if has_vnni:
        assert enhancer.runner.layers_in_int8() >= 0.95 * len(arithmetic.int8_layers(int8))


@pytest.mark.slow
def test_a_real_int8_engine_builds_with_fp16_around_it(cli, tmp_path):
    (tmp_path / "engines").mkdir()
    (tmp_path / "engines/tpcnet.engine").write_text("the FP16 engine")
    result = cli("build", "--int8", "--size", "64x96")
    assert result.status == 0, result.err
    assert "% of the multiply-accumulates" in result.out
    assert json.loads(cli("info", "engines/tpcnet-int8.engine").out)["graph"]["precision"] == "int8"
    assert (tmp_path / "engines/tpcnet.engine").read_text() == "the FP16 engine"


@pytest.mark.slow
def test_an_int8_engine_of_bytes_and_any_size_builds(graph):
    lowered = for_gpu(finish(graph, None, "int8", uint8=True), "int8")
    assert lowered.has_half
    engine = real_engine(lowered, "int8")
    assert len(engine.plan) > 2_000_000


@pytest.mark.usefixtures("untraced")
@pytest.mark.slow
def test_calibrating_on_a_users_photos_leaves_out_what_would_harm(cli, monkeypatch, tmp_path):
    able = calibrate._able
    harmful = "rfe.block.norm.centre/Conv_1"
    monkeypatch.setattr(calibrate, "_able", lambda graph: [harmful, *able(graph)[60:64]])
    measure = calibrate.largest_inputs  # as if one photo had a lamp that dwarfs all else there
    monkeypatch.setattr(calibrate, "largest_inputs", lambda *call: measure(*call) | {harmful: 300})
    command = ("export", "--precision", "int8", "--size", "40x56", "-o", "a.onnx")
    result = cli(*command, "--calibrate", SAMPLE_PHOTO, "--save-ranges", "mine.json")
    assert result.status == 0, result.err
    assert "in INT8: 4 of" in result.out
    assert harmful not in json.loads((tmp_path / "mine.json").read_text())["layers"]
    assert Enhancer(tmp_path / "a.onnx", "onnxruntime").choice.precision == "int8"
    assert "in INT8: 4 of" in cli(*command, "--ranges", "mine.json").out


def test_ranges_serve_only_their_own_model(graph, tmp_path):
    with pytest.raises(UnavailableError, match="--calibrate"):
        ranges_for(graph.changed(graph.proto, weights_sha256="0", config=ModelConfig("lab")))
    text = DEFAULT_RANGES.read_text()
    for content in text[:200], "[]", text.replace('"layers": {', '"layers": {"a": -1,'):
        (tmp_path / "bad.json").write_text(content)
        with pytest.raises(ModelError, match="does not hold INT8 ranges"):
            ranges_for(graph, tmp_path / "bad.json")


@pytest.mark.usefixtures("small_checks", "untraced")
@pytest.mark.slow
def test_the_triton_repository_fits_tritons_schema_and_its_graph(cli, tmp_path):
    result = cli("export", "--precision", "int8", "--uint8", "--triton", "models")
    assert result.status == 0, result.err
    text = (tmp_path / "models/tpcnet/config.pbtxt").read_text()
    config = text_format.Parse(text, model_config_pb2.ModelConfig())
    assert config.HasField("dynamic_batching")
    assert (config.name, config.platform, config.max_batch_size) == (
        "tpcnet",
        "onnxruntime_onnx",
        8,
    )
    served = load_graph(tmp_path / "models/tpcnet/1/model.onnx").proto.graph
    for said, value in zip(
        (*config.input, *config.output), (*served.input, *served.output), strict=True
    ):
        dims = [dim.dim_value or -1 for dim in value.type.tensor_type.shape.dim]
        assert (said.name, [-1, *said.dims]) == (value.name, dims)
        assert said.data_type == model_config_pb2.TYPE_UINT8
    assert "without --size" in cli("export", "--size", "8x8", "--triton", "models").err
