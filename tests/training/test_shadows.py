import torch

from tpcnet.training.data.chance import Chance
from tpcnet.training.data.night import lift_shadows
from tpcnet.training.data.shadows import shade, tone_map


def street(shaded_rows):
    """A textured shadow under a plain sky."""
    scene = torch.full((1, 3, 100, 40), 0.8)
    scene[:, :, -shaded_rows:] = 0.1 + 0.01 * (-1) ** torch.arange(40)
    return scene


def test_a_backlit_street_is_lifted_with_its_texture_and_no_halo():
    scene = street(40)
    target = tone_map(scene)
    assert target[:, :, 60:].mean() > 0.2
    assert target[:, :, 80].std() > 1.2 * lift_shadows(scene)[:, :, 80].std()
    sky = target[:, :, :60]
    assert sky.max() - sky.min() < 0.02


def test_a_sunny_photo_keeps_its_small_shadows():
    torch.testing.assert_close(tone_map(street(8)), street(8))


def test_shading_sinks_the_street_more_than_the_sky():
    scene = street(40).expand(50, -1, -1, -1)
    left = shade(scene, Chance(50, torch.device("cpu"), 0)) / scene
    assert (left[:, :, 80:].mean((1, 2, 3)) < 0.8 * left[:, :, :40].mean((1, 2, 3))).all()
