import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

from tests.colour_spaces import OTHER_SPACES, shallow_graph, shallow_network
from tpcnet import Enhancer, ModelError, ParityError, export_onnx
from tpcnet.core.pixels import to_unit
from tpcnet.core.sources import DEFAULT_GRAPH, locate
from tpcnet.export.rewrites import simplify
from tpcnet.export.traced import traced
from tpcnet.graph import load_graph
from tpcnet.graph.finishing import finish
from tpcnet.graph.session import Evaluator
from tpcnet.model import load_checkpoint, save_checkpoint
from tpcnet.model.checkpoint import weights_digest
from tpcnet.parity.probes import Case, dark_photo, standard_cases
from tpcnet.parity.reference import check, check_graph


def failures(graph, reference, cases):
    return [str(finding) for finding in check_graph(graph, reference, cases) if not finding.passed]


@pytest.mark.usefixtures("small_checks")
@pytest.mark.slow
def test_a_checkpoint_exports_as_standard_onnx(reference, tmp_path, root):
    export_onnx(None, path := tmp_path / "a.onnx")
    assert_is_sound(path, reference, root)


@pytest.mark.parametrize("space", OTHER_SPACES)
@pytest.mark.slow
def test_the_other_colour_spaces_export_as_standard_onnx(space, tmp_path, root):
    shallow_graph(space).save(path := tmp_path / "a.onnx")
    assert not failures(load_graph(path), shallow_network(space), standard_cases(None, False))
    assert_is_sound(path, shallow_network(space), root)


def test_hvi_keeps_black_black_where_the_network_changes_nothing():
    """Its chroma is then 0 over an intensity of 0, but for constants of 1e-8."""
    graph = shallow_graph("hvi")
    for tensor in graph.proto.graph.initializer:
        if tensor.name.startswith("head."):
            tensor.CopyFrom(numpy_helper.from_array(np.zeros(tensor.dims, "f4"), tensor.name))
    assert np.all(Evaluator(graph)(np.zeros((1, 3, 8, 8), "f4")) == 0)


def assert_is_sound(path, reference, root):
    graph = load_graph(path)
    onnx.checker.check_model(graph.proto, full_check=True)
    assert {node.domain for node in graph.proto.graph.node} == {""}
    assert graph.info.config == reference.config
    assert str(root).encode() not in path.read_bytes()
    rng = np.random.default_rng(0)
    shapes = [(1, 1, 1), (5, 3, 5), (1, 8, 200), (2, 77, 9)]
    cases = [Case(str(shape), rng.integers(0, 40, (*shape, 3), np.uint8)) for shape in shapes]
    assert not failures(graph, reference, cases)
    half = finish(graph, None, "fp16", uint8=False)
    assert not failures(half, reference, standard_cases(None, full_hd=False))
    photo = Case("on OpenVINO", to_unit(dark_photo((40, 56))[None]))
    (finding,) = check(Enhancer(path, "openvino", "fp32"), "fp32", reference, [photo])
    assert finding.passed


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("uint8", [False, True])
@pytest.mark.parametrize("size", [None, (37, 50)])
def test_every_interface_is_within_its_gate(precision, uint8, size, graph, reference):
    made = finish(graph, size, precision, uint8)
    onnx.checker.check_model(made.proto, full_check=True)
    assert not failures(made, reference, standard_cases(size, full_hd=False))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.slow
def test_the_plain_baseline(precision, whole, reference):
    exact = traced(locate(None), plain=True) if whole else shallow_graph("ycbcr", plain=True)
    reference = reference if whole else shallow_network("ycbcr")
    plain = finish(exact, None, precision, uint8=False)
    assert plain.info.form == "plain"
    assert any(node.op_type == "ReduceL2" for node in plain.proto.graph.node)
    assert not failures(plain, reference, standard_cases(None, full_hd=False))


def test_a_uint8_graph_needs_nothing_around_it(graph):
    photo = dark_photo((13, 21))
    result = Evaluator(finish(graph, None, "fp32", uint8=True))(photo[None])[0]
    expected = Enhancer(backend="onnxruntime")(photo)
    assert result.dtype == np.uint8
    assert np.mean(result != expected) < 0.002


def test_the_shipped_graph_is_the_shipped_checkpoint_under_todays_rewrites(graph, reference):
    remedy = f"run: tpcnet export -o {DEFAULT_GRAPH}"
    assert graph.info.weights_sha256 == weights_digest(reference), remedy
    stored = {tuple(tensor.dims) for tensor in graph.proto.graph.initializer}
    simplified, _ = simplify(reference)
    used = []
    for module in simplified.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.register_forward_hook(lambda conv, *_: used.append(tuple(conv.weight.shape)))
    simplified(torch.zeros(1, 3, 8, 8))
    assert len(used) == sum(node.op_type == "Conv" for node in graph.proto.graph.node), remedy
    assert set(used) <= stored, remedy


@pytest.mark.usefixtures("untraced")
def test_a_graph_outside_its_gate_is_not_written(tmp_path):
    wrong = load_checkpoint()
    wrong.head.brightness.weight.data *= 1.01
    save_checkpoint(wrong, tmp_path / "other.safetensors")
    with pytest.raises(ParityError, match=r"(?s)not written.*diverges: head"):
        export_onnx(tmp_path / "other.safetensors", tmp_path / "a.onnx")
    assert not (tmp_path / "a.onnx").exists()


@pytest.mark.slow
def test_what_fails_only_at_its_own_size_is_not_written(monkeypatch, unbounded, tmp_path):
    monkeypatch.setattr("tpcnet.workflows.export.traced", lambda *_: unbounded)
    with pytest.raises(ParityError, match=r"(?s)720x1280.*not written.*passed at small sizes"):
        export_onnx(None, tmp_path / "a.onnx", size=(720, 1280), precision="fp16")
    assert not (tmp_path / "a.onnx").exists()


def test_graphs_that_are_not_ours_are_refused(graph, tmp_path):
    def changed(name, change):
        change(proto := onnx.load_from_string(graph.to_bytes()))
        (tmp_path / name).write_bytes(proto.SerializeToString())

    changed("bare.onnx", lambda proto: proto.ClearField("metadata_props"))
    changed(
        "new.onnx",
        lambda proto: onnx.helper.set_model_props(proto, {"tpcnet": '{"format_version": 9}'}),
    )
    changed("split.onnx", lambda proto: setattr(proto.graph.initializer[0], "data_location", 1))
    (tmp_path / "cut.onnx").write_bytes(graph.to_bytes()[:100_000])
    messages = {"bare": "metadata", "new": "upgrade", "split": "one file", "cut": "truncated"}
    for name, message in messages.items():
        with pytest.raises(ModelError, match=message):
            Enhancer(tmp_path / f"{name}.onnx")


def test_most_of_an_fp16_graph_is_fp16(graph):
    tensors = finish(graph, None, "fp16", uint8=False).proto.graph.initializer
    arrays = [numpy_helper.to_array(tensor) for tensor in tensors]
    assert sum(a.size for a in arrays if a.dtype == np.float16) > 0.95 * sum(a.size for a in arrays)
