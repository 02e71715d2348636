import json
import logging

import pytest

from tests.backends.tensorrt.building import real_engine
from tests.colour_spaces import OTHER_SPACES, shallow_graph
from tpcnet import ModelError, TPCNetError, UnavailableError
from tpcnet.backends.tensorrt.engine_file import load_engine
from tpcnet.backends.tensorrt.library import import_library
from tpcnet.backends.tensorrt.profile import make_profile
from tpcnet.backends.tensorrt.target import RTX_CAPABILITIES, is_rtx
from tpcnet.core.files import sha256
from tpcnet.core.hardware import gpu_problem
from tpcnet.graph.finishing import finish
from tpcnet.workflows.triton import engine_batch

PLAN_MAGIC = (b"ftrt", b"vtrt")  # TensorRT, TensorRT-RTX


@pytest.mark.parametrize("space", ["shipped", *OTHER_SPACES])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("size", [None, (64, 96)], ids=["dynamic", "static"])
@pytest.mark.slow
def test_real_engines_build(space, precision, size, graph):
    graph, steps = graph if space == "shipped" else shallow_graph(space), []
    finished = finish(graph, size, precision, uint8=False)
    engine = real_engine(finished, precision, on_progress=lambda *step: steps.append(step))
    assert engine.plan.startswith(PLAN_MAGIC)
    assert len(engine.plan) > 0.4 * graph.proto.ByteSize()  # it holds the weights
    assert engine.description["graph"]["precision"] == precision
    assert steps


def test_the_default_engine_fits_a_4_gb_card(cli, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("tpcnet.workflows.build.check_against_stand_in", lambda *_: [])
    caplog.set_level(logging.DEBUG, "tpcnet.backends.tensorrt")
    result = cli("build", "--fp16")
    assert result.status == 0, result.err
    engine = load_engine(tmp_path / "engines/tpcnet.engine")
    memory = engine.description["activation_bytes"]
    assert 0.5e9 < memory <= 2e9
    assert f"uint8 images of 1x1 to 1080x1920: {memory / 1e9:.2f} GB" in result.out
    assert [each.largest for each in engine.profiles] == [(1080, 1920), (1920, 1080)]
    assert "Total Activation Memory" in caplog.text
    assert "Static Tensor Allocation failed" not in caplog.text


@pytest.mark.parametrize(("precision", "most_bytes"), [("fp16", 2e9), ("fp32", 4e9)])
@pytest.mark.slow
def test_engines_build_for_turing_and_up(graph, precision, most_bytes):
    if not is_rtx(import_library()):
        pytest.skip("only TensorRT-RTX builds for other GPUs")
    assert real_engine(graph, precision, RTX_CAPABILITIES).profile.activation_bytes <= most_bytes
    with pytest.raises(UnavailableError, match="export it without --size"):
        real_engine(finish(graph, (64, 64), "fp32", uint8=False), precision, [75])


def test_a_batch_for_triton_takes_no_more_than_one_large_image():
    sizes = (256, 256), (720, 1280), (1920, 1920), (2160, 3840)
    assert list(map(engine_batch, sizes)) == [8, 4, 1, 1]


@pytest.mark.slow
def test_a_uint8_engine_with_a_profile_and_its_sidecar(cli, graph, tmp_path):
    finish(graph, None, "fp32", uint8=True).save(tmp_path / "bytes.onnx")
    result = cli("build", "bytes.onnx", "--fp16", "--max-size", "300x500", "--max-batch", 4)
    assert result.status == 0, result.err
    plan = (tmp_path / "bytes.engine").read_bytes()
    sidecar = json.loads(cli("info", "bytes.engine").out)
    assert sidecar["input_shapes"]["max"] == [4, 300, 500, 3]
    assert sidecar["graph"]["precision"] == "fp16"
    assert sidecar["built_from"]["sha256"] == sha256((tmp_path / "bytes.onnx").read_bytes())
    if gpu_problem():
        assert "no GPU" in cli("verify", "bytes.engine").err
    (tmp_path / "bytes.engine").write_bytes(plan[:-1])
    assert "truncated" in cli("info", "bytes.engine").err


@pytest.mark.slow
def test_a_graph_that_overflows_only_at_the_engines_size_builds_nothing(cli, unbounded, tmp_path):
    unbounded.save(tmp_path / "a.onnx")
    assert cli("build", "a.onnx", "--fp16", "--size", "64x96", "-o", "small.engine").status == 0
    result = cli("build", "a.onnx", "--fp16", "--size", "720p")
    assert result.status == 1
    assert "one bright pixel (1 of 720x1280): NaN" in result.err
    assert not (tmp_path / "a.engine").exists()


def test_parser_errors_reach_the_user_whole(graph):
    proto = graph.copy_proto()
    node = next(each for each in proto.graph.node if each.op_type == "Tanh")
    node.op_type = "NoSuchOperator"
    with pytest.raises(ModelError) as caught:
        real_engine(graph.changed(proto), "fp32")
    assert "NoSuchOperator" in str(caught.value)
    assert node.name in str(caught.value)


def test_profiles(graph):
    assert make_profile(graph.info, largest=(100, 4000)).usual == (100, 1280)
    assert make_profile(graph.info, usual=(2160, 3840)).largest == (2160, 3840)
    assert make_profile(graph.info, size=(498, 613)).shapes(False) == 3 * [(1, 3, 504, 616)]
    with pytest.raises(TPCNetError, match="500x500 is outside the profile from 1x1 to 256x256"):
        make_profile(graph.info, usual=(500, 500), largest=(256, 256))
    with pytest.raises(TPCNetError, match="fixed at one image of 64x64"):
        make_profile(graph.changed(graph.proto, size=(64, 64)).info, size=(128, 128))
