import av
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from tpcnet import Enhancer
from tpcnet.core.pixels import psnr
from tpcnet.parity.probes import dark_photo

HEIGHT, WIDTH = 96, 144
SCENE = dark_photo((4 * HEIGHT, 4 * WIDTH))[::4, ::4].astype(np.float32)
HALO = 16  # a lamp's own neighbourhood may change


@pytest.fixture(scope="module")
def enhancer():
    return Enhancer(device="cpu")


def filmed(scenes, noise=0.0):
    rng = np.random.default_rng(0)
    return [rng.normal(each, noise).clip(0, 255).round().astype(np.uint8) for each in scenes]


def steady(enhancer, frames):
    return np.array(list(enhancer.frames(frames)), np.float32)


def alone(enhancer, frames):
    return np.array([enhancer(frame) for frame in frames], np.float32)


def means(results):
    return results.mean((1, 2, 3))


def largest_step(results, where):
    return np.abs(np.diff(results[:, where].mean((1, 2)))).max()


def with_lamp(side, top, left, colour=(255, 240, 200)):
    """The lit scene, and where the rest of it is."""
    lit, rest = SCENE.copy(), np.ones((HEIGHT, WIDTH), bool)
    lit[top : top + side, left : left + side] = colour
    rest[max(0, top - HALO) : top + side + HALO, max(0, left - HALO) : left + side + HALO] = False
    return lit, rest


def decoded(path):
    with av.open(path) as video:
        return [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]


@pytest.mark.parametrize(
    "exposures",
    [
        [0, 0, 0, *np.linspace(0, 1, 8), 1, 1],
        [0, 0, 0, *np.linspace(0, 0.3, 30)],
        [*np.linspace(0.3, 0, 30), 0, 0],
        [1, 1, 1, 1.3, 1.3, 4, 4, 0, 0, 1, 1],
    ],
    ids=["fast up", "slow up", "slow down", "lights switched"],
)
def test_changes_of_light_are_followed(exposures, enhancer):
    frames = filmed([SCENE * exposure for exposure in exposures])
    assert np.abs(means(steady(enhancer, frames) - alone(enhancer, frames))).max() < 8


@pytest.mark.slow
def test_a_compressed_fade_from_black_is_followed(enhancer, shared):
    frames = decoded(shared / "faults/fade.mp4")
    assert np.abs(means(steady(enhancer, frames) - alone(enhancer, frames))).max() < 8


@pytest.mark.parametrize(
    ("lamp", "period"),
    [((14, 8, 8), 4), ((6, 45, 70), 1), ((26, 70, 0), 10), ((14, 50, 100, (255, 0, 0)), 6)],
)
def test_a_blinking_lamp_leaves_the_rest_alone(lamp, period, enhancer):
    lit, rest = with_lamp(*lamp)
    results = steady(enhancer, filmed([lit if t // period % 2 else SCENE for t in range(24)], 1))
    assert largest_step(results, rest) < 1
    assert results[period, lamp[1] + 3, lamp[2] + 3, 0] > 200


@pytest.mark.slow
def test_a_lamp_that_goes_out_for_good_is_adapted_to_unseen(enhancer):
    lit, rest = with_lamp(14, 8, 8)
    frames = filmed([lit] * 2 + [SCENE] * 90, 1)
    results = steady(enhancer, frames)
    first, last = np.abs(means(results[[2, -1]] - alone(enhancer, [frames[2], frames[-1]])))
    assert largest_step(results, rest) < 1
    assert last < first / 3


def test_passing_headlights_leave_the_rest_alone(enhancer):
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    glows = [400 * np.exp(-((y - 80) ** 2 + (x - at) ** 2) / 150) for at in range(-40, 190, 9)]
    frames = filmed([SCENE + glow[..., None] for glow in glows], 1)
    assert largest_step(steady(enhancer, frames), y < 38) < 1


def test_a_pan_is_followed(enhancer):
    frames = filmed([SCENE[:, left : left + 72] for left in range(0, 72, 3)], 1)
    assert np.abs(means(steady(enhancer, frames) - alone(enhancer, frames))).max() < 8


@pytest.mark.parametrize("bars", [0, 50])
def test_a_cut_resets_at_once_even_between_black_bars(bars, enhancer):
    frames = filmed([SCENE] * 4 + [SCENE[::-1, ::-1]], 1)
    for frame in frames:
        frame[:, :bars] = frame[:, WIDTH - bars :] = 0
    *_, last = enhancer.frames(frames)
    assert psnr(last, enhancer(frames[-1])) > 50


def test_a_cut_to_a_similar_view_resets_too(enhancer):
    frames = filmed([SCENE[:, :-3] / 4] * 8 + [SCENE[:, 3:] / 4], 0.5)
    *_, last = enhancer.frames(frames)
    assert psnr(last, enhancer(frames[-1])) > 50


def test_a_still_noisy_scene_hardly_flickers_and_each_frame_runs_once(enhancer, monkeypatch):
    frames, runs = filmed([SCENE] * 24, 2), []
    flicker = np.diff(means(alone(enhancer, frames))).std()
    submit = enhancer.runner.submit
    monkeypatch.setattr(enhancer.runner, "submit", lambda *given: runs.append(1) or submit(*given))
    assert np.diff(means(steady(enhancer, frames))).std() < flicker / 10
    assert len(runs) == len(frames)


@pytest.mark.parametrize("size", [(1, 1), (3, 200), (200, 3), (13, 25)])
def test_any_size_is_steadied(size, enhancer):
    frames = 3 * [dark_photo(size)]
    assert np.abs(steady(enhancer, frames) - alone(enhancer, frames)).max() <= 2


def card(kind, level, place):
    frame = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    if kind == "flat":
        frame += level
    elif kind == "line":
        frame[place] = level
    elif kind == "line on grey":
        frame += 8
        frame[:, place] = level
    elif kind == "noise":
        (frame,) = filmed([frame + level], noise=level / 3)
    elif kind == "text":
        ImageDraw.Draw(page := Image.fromarray(frame)).text((8, place), "The End", (level,) * 3)
        frame = np.array(page)
    else:
        (frame,) = filmed([SCENE * level / 32])
    return frame


CARDS = st.tuples(
    st.sampled_from(["flat", "line", "line on grey", "noise", "text", "photo"]),
    st.sampled_from([0, 1, 2, 8, 9, 40, 255]),
    st.sampled_from([0, 40, 41, 85]),
)


@settings(max_examples=40)
@given(st.lists(CARDS, min_size=2, max_size=6))
@example([("flat", 0, 0), ("photo", 1, 0), ("photo", 2, 0), ("photo", 8, 0)])
@example([("flat", 2, 0), ("noise", 2, 0), ("flat", 2, 0)])
@pytest.mark.slow
def test_held_statistics_never_blow_the_network_up(enhancer, cards):
    frames = [card(*each) for each in cards]
    results, own = steady(enhancer, frames), alone(enhancer, frames)
    assert np.abs(results - own).mean((1, 2, 3)).max() < 20  # a bright line is held like a lamp
