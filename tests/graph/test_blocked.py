import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tpcnet import Enhancer
from tpcnet.core.pixels import psnr, to_network
from tpcnet.graph.blocked import blocked, with_equal_shapes
from tpcnet.graph.finishing import finish
from tpcnet.graph.half import to_half
from tpcnet.graph.session import Evaluator, open_session
from tpcnet.parity.probes import dark_photo


@pytest.fixture(scope="module")
def graph(graph):
    """Without the equal shapes, which the shipped graph declares already."""
    proto = graph.copy_proto()
    del proto.graph.value_info[:]
    return graph.changed(proto)


@pytest.fixture(scope="module")
def sessions(graph):
    forms = graph, with_equal_shapes(graph), blocked(graph)
    return [open_session(form.proto) for form in forms]


@given(st.integers(1, 3), st.integers(1, 70), st.integers(1, 70))
@example(1, 1, 1)
def test_it_is_the_same_function_at_any_size_and_batch(sessions, batch, height, width):
    images = np.stack([dark_photo((height, width), 0.5 + index) for index in range(batch)])
    expected, *found = (each.run(None, {"image": to_network(images)})[0] for each in sessions)
    assert np.abs(np.array(found) - expected).max() < 2e-5


def test_onnx_runtime_reorders_far_less(graph, tmp_path):
    def reorders(form):
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "a.onnx"), 3
        onnxruntime.InferenceSession(form.to_bytes(), options, ["CPUExecutionProvider"])
        nodes = onnx.load(tmp_path / "a.onnx").graph.node
        return sum(node.op_type.startswith("Reorder") for node in nodes)

    if not (before := reorders(graph)):
        pytest.skip("ONNX Runtime has no blocked layout on this CPU")
    assert reorders(blocked(graph)) < 0.5 * before
    assert reorders(with_equal_shapes(graph)) < 0.9 * before


@pytest.mark.parametrize("size", [None, (21, 30)])
@pytest.mark.slow
def test_a_targeted_file_is_standard_and_opens_as_any_other(size, graph, tmp_path):
    targeted, photo = blocked(finish(graph, size, "fp32", uint8=True)), dark_photo((21, 30))
    targeted.save(tmp_path / "a.onnx")
    onnx.checker.check_model(tmp_path / "a.onnx", full_check=True)
    assert {node.domain for node in targeted.proto.graph.node} == {""}
    expected = 255 * Evaluator(graph).enhance(photo[None])[0]
    for backend in ("onnxruntime", "openvino"):
        assert np.abs(Enhancer(tmp_path / "a.onnx", backend, "fp32")(photo) - expected).max() < 0.6
    assert psnr(Evaluator(to_half(targeted)).enhance(photo[None])[0], expected / 255) > 50


@pytest.mark.slow
def test_a_targeted_file_goes_in_tiles(graph, tmp_path):
    blocked(graph).save(tmp_path / "a.onnx")
    photo = dark_photo((330, 330))
    targeted, usual = (
        Enhancer(model, "onnxruntime", max_memory=0.28) for model in (tmp_path / "a.onnx", None)
    )
    assert targeted.capacity.images_at_once(1, 330, 330) == 0
    assert psnr(targeted(photo), usual(photo)) > 70


@pytest.mark.usefixtures("small_checks", "untraced")
def test_export_writes_the_targeted_graph(cli, graph, tmp_path):
    assert cli("export", "--target", "onnxruntime", "-o", "a.onnx").status == 0
    assert (tmp_path / "a.onnx").read_bytes() == blocked(graph).to_bytes()
    assert "blocked" in cli("info", "a.onnx").out


def test_the_target_takes_no_other_precision(cli):
    result = cli("export", "--target", "onnxruntime", "--precision", "fp16")
    assert result.status == 1
    assert "leave out" in result.err
