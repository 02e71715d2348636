import numpy as np
import pytest
from onnx import numpy_helper

from tpcnet import Enhancer
from tpcnet.core.pixels import to_unit
from tpcnet.core.sources import DEFAULT_GRAPH, SAMPLE_PHOTO
from tpcnet.graph.half import to_half
from tpcnet.graph.session import Evaluator
from tpcnet.parity.findings import compare
from tpcnet.parity.gates import measure
from tpcnet.parity.probes import FULL_HD, Case, dark_photo


def test_the_shipped_graph_passes_on_a_users_photo(cli):
    result = cli("verify", DEFAULT_GRAPH, "--quick", "--images", SAMPLE_PHOTO)
    assert result.status == 0
    assert "sample.jpg (1 of 400x600)" in result.out


def test_a_checkpoint_passes_on_the_tuned_path(cli):
    result = cli("verify", "--quick")
    assert (result.status, result.out.splitlines()[-1]) == (0, "passed")


@pytest.mark.slow
def test_naive_fp16_fails_at_1080p_where_ours_passes(cli, graph, tmp_path):
    to_half(graph, islands=False).save(tmp_path / "naive.onnx")
    result = cli("verify", "naive.onnx")
    assert result.status == 1
    assert "FAIL sample photo, mirrored (1 of 1080x1920)" in result.out
    culprit = result.out.split("first layer that diverges:")[1]
    assert ".attention (" in culprit or "lfe.invariant (" in culprit  # both overflow in FP16

    # The FP32 graph stands in for the reference, which takes most of a minute at this size.
    exact, large = Enhancer(precision="fp32", device="cpu"), to_unit(dark_photo(FULL_HD)[None])
    (ours,) = compare(Evaluator(to_half(graph)).enhance, exact, "fp16", [Case("1080p", large)])
    assert ours.passed


def with_wrong_weight(graph, node):
    proto = graph.copy_proto()
    name = next(each.input[1] for each in proto.graph.node if each.name == f"{node}/Conv_1")
    tensor = next(each for each in proto.graph.initializer if each.name == name)
    kernel = numpy_helper.to_array(tensor).copy()
    kernel.flat[0] += 0.5
    tensor.CopyFrom(numpy_helper.from_array(kernel, name))
    return proto


@pytest.mark.parametrize(
    ("node", "layer"),
    [
        ("encoder.1.cam.iel.project", "encoder.1.cam"),
        ("up_streams.2.skip", "up_streams.2"),
        ("decoder.2.dcgt.attention.position", "decoder.2.dcgt.attention"),
    ],
)
def test_one_wrong_weight_fails_and_its_layer_is_named(node, layer, cli, graph, tmp_path):
    graph.changed(with_wrong_weight(graph, node)).save(tmp_path / "wrong.onnx")
    result = cli("verify", "wrong.onnx", "--quick")
    assert result.status == 1
    assert f"first layer that diverges: {layer} (" in result.out


def test_with_renamed_nodes_it_does_not_claim_that_the_layers_are_sound(cli, graph, tmp_path):
    proto = with_wrong_weight(graph, "up_streams.2.skip")
    for index, node in enumerate(proto.graph.node):
        node.name = f"node_{index}"
    graph.changed(proto).save(tmp_path / "renamed.onnx")
    result = cli("verify", "renamed.onnx", "--quick")
    assert result.status == 1
    assert result.out.splitlines()[-2].startswith("no layer can be named: the graph's nodes lack")


def test_a_graph_of_other_weights_asks_for_them(cli, graph, tmp_path):
    graph.changed(graph.copy_proto(), weights_sha256="0").save(tmp_path / "other.onnx")
    result = cli("verify", "other.onnx")
    assert result.status == 1
    assert "--weights" in result.err


def test_the_gates_judge_the_worst_image():
    expected = np.full((2, 4, 4, 3), 0.5, np.float32)
    found = expected.copy()
    found[1] += 0.005
    parity = measure(found, expected)
    assert parity.psnr == pytest.approx(46.02, abs=0.01)
    assert [parity.passes(each) for each in ("fp32", "fp16", "bf16")] == [False, False, True]
    found[0, 0, 0, 0] = np.inf
    assert not any(map(measure(found, expected).passes, ("fp32", "fp16", "bf16")))
