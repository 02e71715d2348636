"""What any new set of default weights must keep doing."""

import numpy as np
import pytest
from skimage import data

from tpcnet import Enhancer
from tpcnet.pixels import psnr


@pytest.fixture(scope="module")
def enhancer():
    return Enhancer()


@pytest.mark.parametrize("photo", [data.astronaut, data.chelsea, data.coffee])
def test_a_well_lit_photo_is_left_alone(enhancer, photo):
    assert psnr(enhancer(photo()), photo()) > 28


@pytest.mark.parametrize("light", [0.3, 0.8])
def test_a_floodlit_subject_is_lifted_and_the_black_around_it_stays_black(enhancer, light):
    scene, subject = np.full((256, 384, 3), 2, np.uint8), np.s_[110:170, 140:240]
    scene[subject] = light * data.coffee()[80:320:4, 80:480:4]
    result = enhancer(scene)
    assert result[subject].mean() > 1.5 * scene[subject].mean()
    assert result[:80].mean() < 15
