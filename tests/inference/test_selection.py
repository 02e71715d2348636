import math
import shutil
import subprocess
import sys

import numpy as np
import pytest
from onnx import numpy_helper

from tpcnet import Enhancer, UnavailableError
from tpcnet.backends import Choice, llvm, openvino
from tpcnet.compiler.program import Program
from tpcnet.core.hardware import gpu_problem
from tpcnet.core.sources import DEFAULT_GRAPH
from tpcnet.errors import ParityError
from tpcnet.graph.finishing import finish
from tpcnet.graph.half import to_half
from tpcnet.graph.session import Evaluator
from tpcnet.inference import selection
from tpcnet.inference.trial import Trial
from tpcnet.parity import gates as parity
from tpcnet.parity.probes import dark_photo

needs_no_gpu = pytest.mark.skipif(gpu_problem() is None, reason="this machine has a GPU")


@pytest.fixture
def fresh_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("TPCNET_CACHE", str(tmp_path / "cache"))


def test_the_trial_runs_once_and_the_choice_is_said(monkeypatch, caplog):
    first = Enhancer().choice
    monkeypatch.delattr(selection, "Trial")
    with caplog.at_level("INFO", "tpcnet"):
        assert Enhancer().choice == first
    assert f"using {first}" in caplog.text


def test_a_remembered_choice_imports_no_other_runtime():
    assert Enhancer(device="cpu").choice.backend in ("llvm", "openvino")
    code = "import sys, tpcnet; print(tpcnet.Enhancer(device='cpu').choice.backend, *sys.modules)"
    backend, *modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"openvino", "onnxruntime", "torch"} & set(modules) <= {backend}


@pytest.mark.slow
def test_auto_passes_over_a_precision_that_misses_its_gate(monkeypatch, fresh_cache, caplog):
    monkeypatch.setitem(parity.MIN_PSNR, "bf16", math.nan)  # not even equal results pass
    monkeypatch.setattr(openvino, "precisions", lambda _: ("int8", "bf16", "fp32"))
    with caplog.at_level("INFO", "tpcnet"):
        assert Enhancer(backend="openvino").choice.precision == "fp32"
    assert "outside the BF16 gate" in caplog.text


def test_without_bf16(monkeypatch):
    monkeypatch.setattr(openvino, "precisions", lambda _: ("fp32",))
    assert Enhancer(backend="openvino").choice.precision == "fp32"
    with pytest.raises(UnavailableError, match="offers fp32"):
        Enhancer(backend="openvino", precision="bf16")


def test_without_openvino(monkeypatch, cli):
    monkeypatch.setitem(sys.modules, "openvino", None)
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    monkeypatch.setattr(openvino, "_core", openvino._core.__wrapped__)
    enhancer = Enhancer(device="cpu")
    assert enhancer.choice == Choice("onnxruntime", "cpu", "fp32")
    assert enhancer(dark_photo((32, 32))).mean() > 2 * dark_photo((32, 32)).mean()
    assert "not usable: OpenVINO cannot be imported" in cli("info").out
    with pytest.raises(UnavailableError, match="pip install openvino"):
        Enhancer(backend="openvino")


@needs_no_gpu
@pytest.mark.parametrize(
    "settings",
    [{"backend": "tensorrt"}, {"device": "cuda"}, {"backend": "torch", "precision": "fp16"}],
)
def test_a_gpu_that_is_not_there_is_never_replaced_by_the_cpu(settings):
    with pytest.raises(UnavailableError, match="no GPU"):
        Enhancer(**settings)


def test_an_fp16_graph_is_not_passed_off_as_fp32(graph, tmp_path):
    to_half(graph).save(tmp_path / "half.onnx")
    assert Enhancer(tmp_path / "half.onnx", "onnxruntime").choice.precision == "fp16"
    with pytest.raises(UnavailableError, match="offers fp16"):
        Enhancer(tmp_path / "half.onnx", precision="fp32")


def test_a_cache_that_cannot_be_written_does_no_harm(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TPCNET_CACHE", str(tmp_path / "file"))
    assert Enhancer(backend="openvino")(dark_photo((8, 8))).shape == (8, 8, 3)


def test_auto_passes_over_a_backend_that_fails_and_says_so(monkeypatch, fresh_cache, caplog):
    monkeypatch.setattr(
        "tpcnet.inference.trial.cpu_name", lambda: "Intel"
    )  # where OpenVINO is tried

    def broken(*_):
        raise RuntimeError("out of order")

    monkeypatch.setattr("tpcnet.backends.openvino.load", broken)
    assert Enhancer(precision="fp32", device="cpu").choice.backend != "openvino"
    assert "passing over openvino fp32 on cpu, which failed: out of order" in caplog.text
    caplog.clear()
    Enhancer(precision="fp32", device="cpu")
    assert "out of order" in caplog.text  # a failure may pass, so it is not remembered


@pytest.mark.parametrize(("cpu", "tries"), [("AMD EPYC", 2), ("Intel(R) Xeon(R)", 4)])
def test_past_our_own_kernels_only_intels_cpus_are_worth_more_tries(cpu, tries, monkeypatch):
    monkeypatch.setattr("tpcnet.inference.trial.cpu_name", lambda: cpu)
    backends = {"llvm": ("bf16", "fp32"), "openvino": ("bf16", "fp32"), "onnxruntime": ("fp32",)}
    options = [Choice(name, "cpu", each) for name in backends for each in backends[name]]
    loaded = []
    Trial(None, lambda choice: loaded.append(choice) or (lambda batch: batch)).winner(options)
    assert loaded == [options[-1], *options][:tries]


def another_epsilon(proto, factor=100):
    for tensor in proto.graph.initializer:
        if tensor.name.endswith("inverse_deviation.variance.bias"):
            values = numpy_helper.to_array(tensor) * np.float32(factor)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


def another_resize(proto):
    node = next(each for each in proto.graph.node if each.name == "up_colour.2/Resize_1")
    next(each for each in node.attribute if each.name == "mode").s = b"nearest"


def a_depthwise_bias(proto):
    node = next(each for each in proto.graph.node if each.name == "decoder.2.cam.iel.a.1/Conv_1")
    proto.graph.initializer.append(numpy_helper.from_array(np.full(32, 0.1, np.float32), "extra"))
    node.input.append("extra")


@pytest.fixture
def edited(graph, tmp_path):
    def save(edit):
        edit(proto := graph.copy_proto())
        graph.changed(proto).save(tmp_path / "edited.onnx")
        return tmp_path / "edited.onnx"

    return save


@pytest.fixture
def misreading(graph, monkeypatch):
    """Makes the llvm backend overlook every edit."""
    monkeypatch.setattr("tpcnet.backends.llvm.code.Program", lambda _: Program(graph))


@pytest.mark.parametrize(
    ("edit", "precision"),
    [(another_epsilon, "auto"), (another_resize, "fp32"), (a_depthwise_bias, "auto")],
)
def test_a_named_backend_that_misreads_a_graph_is_refused(edit, precision, edited, misreading):
    with pytest.raises(ParityError, match=r"llvm fp32 .* outside the FP32 .*--backend onnxruntime"):
        Enhancer(edited(edit), "llvm", precision)


@pytest.mark.slow
def test_auto_and_the_remedy_run_an_edited_graph_as_written(edited):
    path, photo = edited(a_depthwise_bias), dark_photo((40, 56))
    for enhancer in (Enhancer(path, precision="fp32", device="cpu"), Enhancer(path, "onnxruntime")):
        expected = Evaluator(enhancer.runner.model.graph_in(enhancer.choice.precision)).enhance(
            photo[None]
        )[0]
        assert np.abs(enhancer(photo) - 255 * expected).max() < 0.6


def test_a_loose_gate_hides_no_misreading(edited, misreading):
    if "bf16" not in llvm.precisions("cpu"):
        pytest.skip("needs a CPU with BF16")
    path, photo = edited(lambda proto: another_epsilon(proto, 2)), dark_photo((128, 192))
    exact, misread = Enhancer(path, "onnxruntime"), Enhancer(None, "llvm", "bf16")
    assert parity.measure(misread(photo)[None], exact(photo / 255)[None]).passes("bf16")
    with pytest.raises(ParityError, match="FP32 gate"):
        Enhancer(path, "llvm", "bf16")


def test_a_named_precision_is_held_to_its_own_gate(edited, monkeypatch, fresh_cache):
    monkeypatch.setitem(parity.MIN_PSNR, "bf16", math.nan)  # not even equal results pass
    monkeypatch.setattr(openvino, "precisions", lambda _: ("bf16", "fp32"))
    with pytest.raises(ParityError, match=r"outside the BF16 gate.*--precision fp32"):
        Enhancer(edited(lambda _: None), "openvino", "bf16")


def test_a_graph_is_checked_once_for_its_content(edited, misreading, monkeypatch):
    Enhancer(edited(lambda _: None), "llvm", "fp32")
    with monkeypatch.context() as patch:
        patch.delattr(selection, "Trial")
        Enhancer(edited(lambda _: None), "llvm", "fp32")
    with pytest.raises(ParityError):
        Enhancer(edited(another_resize), "llvm", "fp32")


def test_the_shipped_graph_is_never_checked(monkeypatch, fresh_cache, tmp_path):
    monkeypatch.delattr(selection, "Trial")
    for model in (None, shutil.copy(DEFAULT_GRAPH, tmp_path)):
        assert Enhancer(model, "llvm", "fp32").choice.backend == "llvm"


@pytest.mark.parametrize(("precision", "uint8"), [("fp32", True), ("fp16", True), ("int8", False)])
@pytest.mark.slow
def test_rounding_on_both_sides_is_no_miss(precision, uint8, graph, tmp_path):
    finish(graph, None, precision, uint8).save(tmp_path / "a.onnx")
    is_sound = precision != "int8" or "int8" in openvino.precisions("cpu")
    backend = "openvino" if is_sound else "onnxruntime"
    assert Enhancer(tmp_path / "a.onnx", backend, precision).choice.backend == backend


@pytest.mark.slow
def test_int8_that_this_cpu_gets_wrong_is_refused(monkeypatch, fresh_cache):
    if "int8" in openvino.precisions("cpu"):
        pytest.skip("needs an x86 CPU without VNNI")
    monkeypatch.setattr(openvino, "cpu_flags", list)  # as where they are not known
    with pytest.raises(ParityError, match="outside the INT8 gate"):
        Enhancer(None, "openvino", "int8")


def test_a_fixed_graph_too_large_to_check_says_so(graph, tmp_path, monkeypatch, caplog):
    finish(graph, (64, 64), "fp32", uint8=False).save(tmp_path / "a.onnx")
    monkeypatch.setattr("tpcnet.core.hardware.free_memory", lambda: 10**6)
    Enhancer(tmp_path / "a.onnx", "onnxruntime")
    assert "too little memory is free to hold" in caplog.text
