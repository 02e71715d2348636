"""No frame may blow the network up. The final clip would hide that, so these graphs have none."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from onnx import numpy_helper

from tests.hostile_frames import grating, hostile_frames
from tpcnet import Enhancer
from tpcnet.backends.contract import Task
from tpcnet.core.pixels import run_on_images, to_network
from tpcnet.graph import OUTPUT
from tpcnet.graph.half import to_half
from tpcnet.graph.session import Evaluator
from tpcnet.inference.tiling import enhance_in_tiles
from tpcnet.media.photo import read_photo

LARGE, SMALL = (400, 520), (96, 128)
OVERSHOOT = 5  # an explosion passes thousands


def one_pixel(size):
    frame = np.zeros((*size, 3), np.uint8)
    frame[size[0] // 2, size[1] // 2] = 255
    return frame


def is_tame(result):
    return np.abs(result - 0.5).max() < OVERSHOOT


@pytest.fixture(scope="module")
def unclipped(graph):
    proto = graph.copy_proto()
    (clip,) = (node for node in proto.graph.node if OUTPUT in node.output)
    clip.input[1:] = ["lowest", "highest"]
    for name, value in zip(clip.input[1:], (-1e30, 1e30), strict=True):
        proto.graph.initializer.append(numpy_helper.from_array(np.array(value, "f4"), name))
    return graph.changed(proto)


@pytest.fixture(scope="module")
def runner(unclipped, tmp_path_factory):
    unclipped.save(path := tmp_path_factory.mktemp("unclipped") / "a.onnx")
    return Enhancer(path, device="cpu").runner


@settings(max_examples=25)
@given(frame=hostile_frames(LARGE))
@example(frame=one_pixel((720, 1280)))
@pytest.mark.slow
def test_a_whole_frame(runner, frame):
    assert is_tame(run_on_images(runner, frame[None]))


@settings(max_examples=60)
@given(before=hostile_frames(SMALL), frame=hostile_frames(SMALL))
@example(before=np.zeros((*SMALL, 3), np.uint8), frame=one_pixel(SMALL))
@pytest.mark.slow
def test_with_the_statistics_of_any_other_frame(runner, before, frame):
    none = np.zeros(runner.statistics_parts().length, np.float32)
    held = runner.run(Task.MEASURE, to_network(before[None]), none, none + 1)[1]
    assert is_tame(runner.run(Task.MEASURE, to_network(frame[None]), held, none)[0])


@settings(max_examples=5)
@given(frame=hostile_frames(LARGE))
@example(frame=one_pixel(LARGE))
@pytest.mark.slow
def test_in_tiles(runner, frame):
    tiles = [tile for _, tile in enhance_in_tiles(frame, runner, lambda h, w: h * w <= 320 * 320)]
    assert len(tiles) > 1
    assert all(map(is_tame, tiles))


@pytest.fixture(scope="module")
def in_fp16(unclipped):
    return Evaluator(to_half(unclipped))


@settings(max_examples=20)
@given(frame=hostile_frames(SMALL))
@example(frame=one_pixel(LARGE))
@pytest.mark.slow
def test_in_fp16(in_fp16, frame):
    assert is_tame(in_fp16.enhance(frame[None]))


def test_a_grating_stays_finite_and_spoils_only_its_own_rows(runner, in_fp16):
    frame = grating(SMALL)[None]
    for result in run_on_images(runner, frame), in_fp16.enhance(frame):
        assert np.isfinite(result).all()
        assert is_tame(result[:, 32:])


@pytest.mark.xfail(strict=True, reason="the shipped weights reach 87; see the model card")
def test_a_grating_is_tame(runner):
    assert is_tame(run_on_images(runner, grating(LARGE)[None]))


@pytest.mark.parametrize("name", ["one_pixel.png", "stars.png"])
def test_the_sky_around_stars_stays_black(name, shared):
    dark = read_photo(shared / "faults" / name).rgb
    result, sky = Enhancer()(dark).max(2), dark.max(2) == 0
    assert result[sky].max() < 100
    assert result[sky].mean() < 4
    assert (result[~sky] > 0.5 * dark.max(2)[~sky]).all()
