"""What any new set of default weights must keep doing."""

import numpy as np
import pytest
from skimage import data

from tpcnet import Enhancer
from tpcnet.core.pixels import psnr


@pytest.fixture(scope="module")
def enhancer():
    return Enhancer()


@pytest.mark.parametrize("photo", [data.astronaut, data.chelsea, data.coffee])
def test_a_well_lit_photo_is_left_alone(enhancer, photo):
    assert psnr(enhancer(photo()), photo()) > 28


@pytest.mark.parametrize(("light", "black"), [(0.15, 20), (0.3, 15), (0.8, 15)])
def test_a_floodlit_subject_is_lifted_and_the_black_around_it_stays_black(enhancer, light, black):
    scene, subject = np.full((256, 384, 3), 2, np.uint8), np.s_[110:170, 140:240]
    scene[subject] = light * data.coffee()[80:320:4, 80:480:4]
    result = enhancer(scene)
    assert result[subject].mean() > 1.5 * scene[subject].mean()
    assert result[:80].mean() < black


def test_a_street_under_a_bright_sky_is_lifted_and_the_sky_is_kept(enhancer):
    scene = np.full((256, 384, 3), (190, 210, 235), np.uint8)
    scene[112:] = 0.25 * data.coffee()[:144, :384]
    result = enhancer(scene)
    assert result[120:].mean() > 1.3 * scene[120:].mean()
    assert result[:100].mean() == pytest.approx(scene[:100].mean(), abs=10)


def test_exposure_barely_depends_on_hue(enhancer):
    warm = np.rint(0.12 * data.coffee()).astype(np.uint8)
    assert enhancer(warm[..., ::-1]).mean() == pytest.approx(enhancer(warm).mean(), rel=0.15)
