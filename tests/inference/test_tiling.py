import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.backends.tensorrt.building import real_engine
from tpcnet import Enhancer, ImageError
from tpcnet.backends.contract import Task
from tpcnet.core.pixels import psnr, to_network, to_unit
from tpcnet.graph.finishing import finish
from tpcnet.graph.grid import for_tiles
from tpcnet.graph.lifting import lift
from tpcnet.graph.statistics import measuring, measuring_first_scale
from tpcnet.inference import tiling
from tpcnet.parity.probes import dark_photo


@given(st.integers(1, 4000), st.integers(1, 4000), st.integers(320 * 320, 3_000_000))
@settings(max_examples=200)
def test_tiles_cover_the_image_once_within_their_budget_and_keep_their_halo(rows, columns, pixels):
    whole = 8 * rows, 8 * columns
    axes = tiling.lay_out(whole, lambda height, width: height * width <= pixels)
    assert np.prod([spans[0].read.stop for spans in axes]) <= pixels
    for side, spans in zip(whole, axes, strict=True):
        assert [span.kept.start for span in spans] + [side] == [0] + [s.kept.stop for s in spans]
        for span in spans:
            assert (span.read.start % 8, span.read.stop - span.read.start) == (
                0,
                spans[0].read.stop,
            )
            assert span.read.start <= max(0, span.kept.start - tiling.HALO)
            assert min(side, span.kept.stop + tiling.HALO) <= span.read.stop <= side


def half_lit(size):
    photo = dark_photo(size, 8)
    photo[:, : size[1] // 2] = 0
    return photo


@pytest.mark.parametrize(
    "photo", [dark_photo((597, 803)), half_lit((597, 803))], ids=["dark", "half"]
)
@pytest.mark.slow
def test_tiles_match_the_whole_image(photo):
    whole, tiled = (Enhancer(None, "openvino", "fp32", max_memory=gb)(photo) for gb in (6, 0.25))
    assert 45 < psnr(tiled, whole) < np.inf


@pytest.mark.slow
def test_with_the_true_statistics_tiles_show_no_seam(monkeypatch):
    """So the grid is exact, and the halo is wide enough."""
    photo = to_unit(dark_photo((400, 520)))

    def measure(image, runner, _):
        ones = np.ones(runner.statistics_parts().length, np.float32)
        return runner.run(Task.MEASURE, to_network(image[None]), ones, ones)[1]

    monkeypatch.setattr(tiling, "survey", measure)
    whole, tiled = (Enhancer(backend="onnxruntime", max_memory=gb)(photo) for gb in (6, 0.3))
    assert 0 < np.abs(tiled - whole).max() < 1 / 255


@pytest.mark.parametrize(("precision", "uint8"), [("fp16", True), ("int8", False)])
@pytest.mark.slow
def test_other_exports_tile_too(precision, uint8, graph, tmp_path):
    finish(graph, None, precision, uint8).save(tmp_path / "a.onnx")
    photo = dark_photo((30, 3500))
    tiled = Enhancer(tmp_path / "a.onnx", "onnxruntime", max_memory=0.28)(photo)
    in_fp32 = Enhancer(backend="onnxruntime", max_memory=0.28)(photo)
    assert psnr(tiled, in_fp32) > (40 if precision == "int8" else 50)


@pytest.mark.parametrize("rewrite", [measuring, measuring_first_scale, for_tiles])
@pytest.mark.slow
def test_real_engines_build_for_tiles_and_video(rewrite, graph):
    engine = real_engine(graph, "fp16", rewrite=lambda lowered: rewrite(lowered, lift(graph)))
    assert len(engine.plan) > 3_000_000


def test_a_batch_too_large_for_memory_goes_in_parts():
    photos = np.stack([dark_photo((64, 64), exposure) for exposure in (0.5, 1, 2)])
    whole, parts = (Enhancer(backend="onnxruntime", max_memory=gb)(photos) for gb in (6, 0.025))
    assert np.abs(whole.astype(int) - parts).max() <= 1


def test_where_tiles_are_no_way_out_the_message_says_why():
    with pytest.raises(ImageError, match="cannot be tiled: the torch backend"):
        Enhancer(None, "torch", "fp32", device="cpu", max_memory=0.1)(dark_photo((400, 400)))
    with pytest.raises(ImageError, match="even tiles need"):
        Enhancer(backend="onnxruntime", max_memory=0.01)(dark_photo((400, 400)))
