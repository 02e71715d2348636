import multiprocessing
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

from tests.backends.models import model_of
from tpcnet import Enhancer, ModelError, UnavailableError, export_onnx
from tpcnet.backends import llvm
from tpcnet.core.pixels import psnr, run_on_images, to_unit
from tpcnet.graph import load_graph
from tpcnet.graph.blocked import blocked
from tpcnet.graph.finishing import finish
from tpcnet.graph.session import Evaluator
from tpcnet.model import TPCNet, save_checkpoint
from tpcnet.parity.probes import dark_photo, standard_cases

try:
    PRECISIONS = llvm.precisions("cpu")
except UnavailableError as error:
    pytest.skip(str(error), allow_module_level=True)

from tpcnet.backends.llvm.runner import FusedRunner
from tpcnet.compiler.cpu import jit
from tpcnet.compiler.cpu.expressions import TANH_FOR_BF16, TANH_FOR_FP32
from tpcnet.compiler.cpu.target import usable_targets

TARGETS = usable_targets()


@pytest.fixture(scope="module")
def runners(graph):
    return {
        (target, threads): FusedRunner(model_of(graph), target, threads)
        for target in TARGETS
        for threads in (1, 5)
    }


@pytest.fixture(scope="module")
def exact(graph):
    return Evaluator(graph).enhance


def assert_close(runner, target, images, expected, decibels=50):
    found = run_on_images(runner, images)
    assert (
        psnr(found, expected) > decibels if target.bf16 else np.abs(found - expected).max() < 1e-4
    )


@given(st.integers(1, 200), st.integers(1, 150), st.sampled_from([0.3, 1, 8]))
@example(1, 1, 1)
@example(160, 8, 1)
@example(8, 256, 1)
@example(16, 520, 1)
@settings(max_examples=16)
def test_every_size_target_and_thread_count_computes_the_graph(runners, exact, height, width, gain):
    images = dark_photo((height, width), gain)[None]
    expected = exact(images)
    for (target, _), runner in runners.items():
        runner._memory[:] = 0xFF  # NaN, wherever something is read before it is written
        assert_close(runner, target, images, expected)


@pytest.mark.parametrize(("tanh", "error"), [(TANH_FOR_BF16, 6e-5), (TANH_FOR_FP32, 4e-7)])
def test_tanh_is_as_close_as_it_claims(tanh, error):
    values = np.r_[np.linspace(-12, 12, 100_001), -np.inf, np.inf]
    assert np.abs(tanh(values) - np.tanh(values)).max() < error


@pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
def test_a_phone_photo_goes_whole_and_within_the_memory_counted_for_it(target, runners):
    pixels, rate = 3024 * 4032, llvm.BYTES_PER_PIXEL[target.precision]
    ends = 2 * 3 * 4  # a float picture on either side
    assert runners[target, 1]._fit(3024, 4032, 4) / pixels + ends <= rate <= 6e9 / pixels


@pytest.mark.usefixtures("small_checks")
@pytest.mark.slow
def test_other_widths_heads_weights_and_colour_space(tiny_config, tmp_path):
    """Also the whole export of a checkpoint that is not the shipped one."""
    torch.manual_seed(0)
    sizes = {"widths": (6, 10, 20, 64), "heads": (3, 1, 4, 2)}
    model = TPCNet(tiny_config(colour_space="hvi", output_gain=0.8, **sizes))
    model.lfe.invariant.scale.data += 1.5
    save_checkpoint(model, tmp_path / "a.safetensors")
    graph = load_graph(export_onnx(tmp_path / "a.safetensors", tmp_path / "a.onnx").path)
    assert graph.info.config == model.config
    images = standard_cases(None, False)[1].images
    expected = Evaluator(graph).enhance(images)
    for target in TARGETS:
        assert_close(FusedRunner(model_of(graph), target, 2), target, images, expected, 35)
    # Here, since a trace takes most of a minute.
    assert np.abs(Evaluator(blocked(graph)).enhance(images) - expected).max() < 2e-5


@pytest.mark.parametrize("precision", PRECISIONS)
def test_bytes_of_any_strides_give_the_rounded_floats(precision):
    enhancer, view = Enhancer(None, "llvm", precision), dark_photo((45, 70))[::-1, ::2, ::-1]
    assert np.abs(enhancer(view) - 255 * enhancer(to_unit(view))).max() <= 0.501


@pytest.mark.slow
def test_tiles_and_steady_frames_are_those_of_the_graph():
    photo, frames = dark_photo((350, 500)), [dark_photo((40, 56), gain) for gain in (1, 1.02, 1.05)]
    ours, stock = (Enhancer(None, backend, "fp32") for backend in ("llvm", "onnxruntime"))
    for enhancer in (ours, stock):  # the same tiles, whatever memory they take
        enhancer.capacity.images_at_once = lambda _, height, *__: int(height < 350)
        enhancer.capacity.for_tiles = lambda _: nullcontext(lambda h, w: h * w <= 104_000)
    assert psnr(ours(photo), stock(photo)) > 70
    assert min(map(psnr, ours.frames(frames), stock.frames(frames))) > 70


def test_damaged_kernels_in_the_cache_are_compiled_again(tmp_path, monkeypatch):
    monkeypatch.setenv("TPCNET_CACHE", str(tmp_path))
    monkeypatch.setattr(jit, "_LOADED", {})
    expected = Enhancer(None, "llvm", "fp32")(photo := dark_photo((16, 16)))
    files = list((tmp_path / "kernels").iterdir())
    for file in files:
        file.write_bytes(file.read_bytes()[:-3000] + bytes(3000))
    monkeypatch.setattr(jit, "_LOADED", {})
    assert files
    assert np.array_equal(Enhancer(None, "llvm", "fp32")(photo), expected)


def test_kernels_are_compiled_again_when_the_networks_constants_change(tmp_path, monkeypatch):
    monkeypatch.setenv("TPCNET_CACHE", str(tmp_path))
    monkeypatch.setattr(jit.config, "__file__", str(constants := tmp_path / "config.py"))
    for epsilon in ("1e-6", "1e-5"):
        constants.write_text(f"CHANNEL_NORM_EPSILON = {epsilon}")
        Enhancer(None, "llvm", "fp32")(dark_photo((16, 16)))
    assert len(list((tmp_path / "kernels").iterdir())) == 2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_it_works_in_a_forked_process():
    enhancer, photo = Enhancer(None, "llvm", "fp32", threads=2), dark_photo((64, 64))
    expected = enhancer(photo)
    fork = multiprocessing.get_context("fork")
    child = fork.Process(
        target=lambda: np.testing.assert_equal(enhancer(photo), expected), daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_overflow_is_an_error_and_not_a_picture(graph, tmp_path):
    proto = graph.copy_proto()
    tensor = next(each for each in proto.graph.initializer if each.name == "lfe.embed.weight")
    tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * 1e30, tensor.name))
    graph.changed(proto).save(tmp_path / "a.onnx")
    with pytest.raises(ModelError, match="NaN"):
        Enhancer(tmp_path / "a.onnx", "llvm", "fp32")(dark_photo((16, 16)))


@pytest.mark.parametrize(
    ("size", "precision", "uint8"), [(None, "fp16", True), ((24, 40), "fp32", False)]
)
def test_it_takes_a_graph_exported_with_options(size, precision, uint8, graph, tmp_path):
    finish(graph, size, precision, uint8).save(tmp_path / "a.onnx")
    enhancer, photo = Enhancer(tmp_path / "a.onnx", "llvm", precision), dark_photo((24, 40))
    assert np.abs(enhancer(photo).astype(int) - Enhancer(None, "llvm", "fp32")(photo)).max() <= 1


def test_a_graph_that_it_cannot_run_is_refused_or_passed_over(graph, tmp_path, caplog):
    blocked(graph).save(path := tmp_path / "a.onnx")
    with pytest.raises(ModelError, match="exported with --plain, --target"):
        Enhancer(path, "llvm", "fp32")
    assert Enhancer(path, device="cpu").choice.backend != "llvm"
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
