import logging
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tpcnet import Enhancer, ImageError, TPCNetError
from tpcnet.backends import BACKENDS
from tpcnet.core.pixels import from_unit, run_on_images, to_unit
from tpcnet.errors import TooLargeError
from tpcnet.graph.finishing import finish
from tpcnet.graph.interface import with_fixed_size
from tpcnet.inference.capacity import Capacity
from tpcnet.parity.probes import dark_photo
from tpcnet.parity.reference import reference_runner


@pytest.fixture(scope="module")
def enhancer():
    return Enhancer(backend="onnxruntime")


@given(
    height=st.integers(1, 40),
    width=st.integers(1, 40),
    dtype=st.sampled_from(["uint8", "uint16", "float32", "float64"]),
)
@example(height=1, width=1, dtype="uint8")
@example(height=3, width=5, dtype="uint16")
def test_any_size_and_type_comes_back_as_the_reference_gives_it(
    enhancer, reference, height, width, dtype
):
    image = from_unit(to_unit(dark_photo((height, width))), dtype)
    result = enhancer(image)
    assert (result.shape, result.dtype) == (image.shape, image.dtype)
    expected = run_on_images(reference_runner(reference), image[None])[0]
    assert np.abs(to_unit(result) - expected).max() < 1e-4 + (dtype == "uint8") * 0.5 / 255


def test_the_range_comes_from_the_type(enhancer):
    faint = np.full((8, 8, 3), 200, np.uint16)
    assert np.allclose(to_unit(enhancer(faint)), enhancer(faint / 65535), atol=1e-4)


@pytest.fixture
def auto(monkeypatch, tmp_path):
    """An enhancer for which `auto` has taken BF16."""
    if "bf16" not in BACKENDS["openvino"].precisions("cpu"):
        pytest.skip("needs a CPU with BF16")
    monkeypatch.setattr("tpcnet.core.cache.cache_dir", lambda: tmp_path)
    monkeypatch.setattr("tpcnet.inference.trial.Trial.winner", lambda _, options: options[0])
    return Enhancer(device="cpu")


@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_auto_runs_deep_pixels_in_fp32_unless_their_source_had_8_bits(auto, dtype, caplog):
    photo = from_unit(to_unit(dark_photo((40, 56))), dtype)
    exact, fast = (Enhancer(None, auto.choice.backend, each) for each in ("fp32", "bf16"))
    assert not np.array_equal(exact(photo), fast(photo))
    with caplog.at_level(logging.INFO, "tpcnet"):
        for bits, same in ((8, fast), (None, exact), (10, exact), (8, fast), (16, exact)):
            assert np.array_equal(auto(photo, bits=bits), same(photo))
            for steady in (True, False):
                [found] = auto.frames([photo], steady=steady, bits=bits)
                assert np.array_equal(found, *same.frames([photo], steady=steady))
    assert caplog.text.count("fp32 on cpu for pixels of more than 8 bits") == 1


def test_fp32_is_loaded_late_and_one_precision_holds_memory_at_a_time(auto, monkeypatch):
    released, photo = [], dark_photo((16, 16))
    monkeypatch.setattr(
        Capacity, "release", lambda self: released.append(self.runner.choice.precision)
    )
    with monkeypatch.context() as patch:
        patch.setattr("tpcnet.backends.Choice.load", None)
        auto(photo), auto(to_unit(photo), bits=8)
    auto(to_unit(photo)), auto(to_unit(photo)), auto(photo)
    assert released == ["bf16", "fp32"]


def test_a_precision_that_is_built_in_serves_every_depth(graph, tmp_path):
    finish(graph, None, "fp16", uint8=False).save(tmp_path / "half.onnx")
    half, photo = Enhancer(tmp_path / "half.onnx", "onnxruntime"), to_unit(dark_photo((16, 16)))
    assert np.array_equal(half(photo), half(photo, bits=8))


@pytest.mark.parametrize("bits", [0, 8.5, "8"])
def test_a_bad_depth_is_refused(enhancer, bits):
    with pytest.raises(TPCNetError, match="bits must be"):
        enhancer(dark_photo((8, 8)), bits=bits)


def test_views_and_batches(enhancer):
    photo = dark_photo((20, 30))
    view = photo[::-1, :, ::-1]
    view.flags.writeable = False
    both = enhancer(np.stack([photo, view]))
    assert np.abs(both - np.stack([enhancer(photo), enhancer(view)]).astype(int)).max() <= 1


def test_results_are_never_overwritten_even_across_threads():
    enhancer = Enhancer()
    photos = [to_unit(dark_photo((32, 32), exposure)) for exposure in (0.3, 1, 2, 4)]
    expected = [enhancer(photo).copy() for photo in photos]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(enhancer, 5 * photos))
    assert all(map(np.array_equal, results, 5 * expected))


def test_strength_runs_from_unchanged_to_brighter_without_clipping(enhancer):
    photo = dark_photo((64, 64))
    results = [enhancer(photo, strength) for strength in (0, 0.5, 1, 1.5, 3)]
    assert np.array_equal(results[0], photo)
    assert np.array_equal(results[2], enhancer(photo))
    assert (np.diff([result.mean() for result in results]) > 3).all()
    normal, strong = enhancer(to_unit(photo)), enhancer(to_unit(photo), 2)
    assert (strong[normal.max(2) < 0.99] < 1).all()
    assert np.abs(np.cross(normal, strong)).max() < 1e-5  # the same hue and saturation


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ("photo.jpg", "NumPy array"),
        (np.zeros((8, 8), np.uint8), "height, width, 3"),
        (np.zeros((3, 8, 8), np.uint8), "height, width, 3"),
        (np.zeros((0, 8, 3), np.uint8), "height, width, 3"),
        (np.zeros((8, 8, 3), np.int64), "not int64"),
        (np.full((8, 8, 3), 40.0), r"\[0, 1\]"),
        (np.full((8, 8, 3), np.nan), r"\[0, 1\]"),
    ],
)
def test_bad_arrays_are_explained(enhancer, image, message):
    with pytest.raises(ImageError, match=message):
        enhancer(image)


@pytest.mark.parametrize(
    "settings", [{"backend": "tvm"}, {"threads": 0}, {"strength": -1}, {"strength": np.nan}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(TPCNetError, match=next(iter(settings))):
        Enhancer(**settings)


def test_an_image_over_the_limit_is_refused_at_once(enhancer):
    with pytest.raises(ImageError, match=r"over the limit of 250 megapixels"):
        enhancer(np.broadcast_to(np.uint8(0), (200_000, 200_000, 3)))


def test_a_fixed_graph_too_large_for_the_free_memory_is_refused(graph, tmp_path, monkeypatch):
    with_fixed_size(graph, (40, 56)).save(tmp_path / "fixed.onnx")
    enhancer = Enhancer(tmp_path / "fixed.onnx", "onnxruntime")
    monkeypatch.setattr("tpcnet.backends.contract.free_memory", lambda: 10**6)
    with pytest.raises(TooLargeError, match="cannot be tiled"):
        enhancer(dark_photo((40, 56)))


def test_a_fixed_uint8_graph_refuses_what_it_cannot_do(graph, tmp_path):
    finish(graph, (20, 30), "fp32", uint8=True).save(tmp_path / "fixed.onnx")
    enhancer = Enhancer(tmp_path / "fixed.onnx")
    assert enhancer(dark_photo((20, 30))).shape == (20, 30, 3)
    with pytest.raises(ImageError, match="fixed at one image of 20x30"):
        enhancer(dark_photo((21, 30)))
    with pytest.raises(ImageError, match="8 bits"):
        enhancer(np.zeros((20, 30, 3), np.uint16))
    photo = dark_photo((20, 30))
    assert np.array_equal(
        enhancer(photo * np.uint16(257), bits=8), enhancer(photo) * np.uint16(257)
    )
