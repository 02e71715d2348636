import sys

import pytest

from tpcnet import Enhancer, UnavailableError, selection
from tpcnet.backends import Choice, openvino
from tpcnet.deploy import parity
from tpcnet.deploy.half import to_half
from tpcnet.deploy.probes import dark_photo
from tpcnet.hardware import gpu_problem
from tpcnet.trial import Trial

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


def test_auto_passes_over_a_precision_that_misses_its_gate(monkeypatch, fresh_cache, caplog):
    monkeypatch.setitem(parity.MIN_PSNR, "bf16", 200)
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
    monkeypatch.setattr("tpcnet.trial.cpu_name", lambda: "Intel")  # where OpenVINO is tried

    def broken(*_):
        raise RuntimeError("out of order")

    monkeypatch.setattr("tpcnet.backends.openvino.load", broken)
    assert Enhancer(precision="fp32", device="cpu").choice.backend != "openvino"
    assert "passing over openvino fp32 on cpu, which failed: out of order" in caplog.text


@pytest.mark.parametrize(("cpu", "tries"), [("AMD EPYC", 2), ("Intel(R) Xeon(R)", 4)])
def test_past_our_own_kernels_only_intels_cpus_are_worth_more_tries(cpu, tries, monkeypatch):
    monkeypatch.setattr("tpcnet.trial.cpu_name", lambda: cpu)
    backends = {"llvm": ("bf16", "fp32"), "openvino": ("bf16", "fp32"), "onnxruntime": ("fp32",)}
    options = [Choice(name, "cpu", each) for name in backends for each in backends[name]]
    loaded = []
    Trial(None, lambda choice: loaded.append(choice) or (lambda batch: batch)).winner(options)
    assert loaded == [options[-1], *options][:tries]
