import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpcnet import ImageError
from tpcnet.media.gamut import PRIMARIES, SRGB_CURVE, space_of_codes

P3 = space_of_codes(12, 13, "a")


def pixel(*values):
    return np.array([[values]], np.uint8)


@pytest.mark.parametrize(
    ("codes", "stored", "srgb"),
    [
        ((12, 13), (200, 100, 50), (215, 93, 31)),
        ((12, 13), (234, 51, 35), (255, 0, 0)),
        ((9, 13), (208, 74, 34), (255, 0, 0)),
        ((1, 8), (55, 55, 255), (128, 128, 255)),
        ((1, 4), (12, 12, 12), (4, 4, 4)),
    ],
)
def test_the_network_gets_srgb(codes, stored, srgb):
    found = space_of_codes(*codes, "a").to_srgb(pixel(*stored)) / 257
    assert np.abs(found - srgb).max() < 3


@pytest.mark.parametrize("codes", [(1, 1), (1, 13), (2, 2), (0, 6)])
def test_srgb_and_untagged_pixels_are_not_touched(codes):
    space, dark, bright = space_of_codes(*codes, "a"), pixel(1, 2, 3), pixel(4, 5, 6)
    assert space.to_srgb(dark) is dark
    assert space.from_srgb(bright, dark) is bright


@given(st.sampled_from(sorted(set(PRIMARIES) - {10})), st.sampled_from([4, 8, 13]), st.booleans())
def test_what_the_network_leaves_alone_comes_back_as_it_was(primaries, transfer, wide):
    shape = (2, 20_000, 3) if wide else (300, 70, 3)
    rgb = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    space = space_of_codes(primaries, transfer, "a")
    errors = np.abs(space.from_srgb(space.to_srgb(rgb), rgb).astype(int) - rgb)
    assert errors.max() <= (2 if transfer == 4 else 0)  # a pure power is steep at black
    assert errors.mean() < 0.01


def test_a_dark_colour_outside_srgb_is_still_outside_when_it_is_bright():
    dark = pixel(0, 20, 0)
    light = SRGB_CURVE.light(P3.to_srgb(dark) / 65535) * 60
    bright = np.where(light > 0, 1.055 * light ** (1 / 2.4) - 0.055, 0)
    found = P3.from_srgb(np.rint(bright * 65535).astype(np.uint16), dark)
    assert np.abs(found - np.array([0, 173, 0])).max() <= 1


def test_noise_that_the_network_removed_does_not_come_back():
    noise = np.random.default_rng(0).integers(0, 4, (40, 40, 3), np.uint8)
    smooth = np.full(noise.shape, (40000, 30000, 25000), np.uint16)
    assert np.ptp(P3.from_srgb(smooth, noise), axis=(0, 1)).max() == 0


def test_a_vivid_colour_comes_back_without_its_noise():
    noise = np.random.default_rng(0).normal((25, 2, 2), 1.5, (150, 300, 3))
    smooth = np.full(noise.shape, (48000, 5000, 4000), np.uint16)
    found = P3.from_srgb(smooth, np.rint(noise.clip(0)).astype(np.uint8))
    assert found.std((0, 1)).max() < 3.5


def test_hdr_is_refused_by_name():
    with pytest.raises(ImageError, match=r"a is HDR \(PQ\)"):
        space_of_codes(9, 16, "a")
