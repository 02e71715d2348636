import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tpcnet.core.pixels import to_network
from tpcnet.parity.probes import dark_photo
from tpcnet.training.data.chance import Chance
from tpcnet.training.data.exposure import expose
from tpcnet.training.data.night import lift_shadows, light_unevenly


@given(gain=st.floats(0.4, 6), knee=st.floats(1, 3))
def test_exposing_scales_shadows_and_keeps_white_and_the_order_of_tones(gain, knee):
    tones = torch.linspace(0, 1, 1001, dtype=torch.float64)
    exposed = expose(tones, torch.tensor(gain, dtype=torch.float64), knee).numpy()
    assert exposed[1] == pytest.approx(gain * 0.001, rel=0.01)
    assert exposed[-1] == pytest.approx(1)
    assert (exposed[1:] > exposed[:-1]).all()


@given(seed=st.integers(0, 1000))
def test_night_scenes_are_lifted_and_nothing_is_blown_out(seed):
    lit = torch.from_numpy(to_network(dark_photo((32, 32), 6)[None])).expand(32, -1, -1, -1)
    scene = light_unevenly(lit, Chance(32, torch.device("cpu"), seed))
    target = lift_shadows(scene)
    assert (target >= scene - 1e-6).all()
    assert target.mean() > 1.2 * scene.mean()
    assert target[scene < 0.9].max() < 0.995


def test_some_night_scenes_are_a_bright_subject_in_the_black():
    lit = torch.from_numpy(to_network(dark_photo((32, 32), 6)[None])).expand(400, -1, -1, -1)
    tones = light_unevenly(lit, Chance(400, torch.device("cpu"), 0)).mean(1).flatten(1)
    floodlit = (tones.median(1).values < 0.01) & (tones.mean(1) < 0.03) & (tones.amax(1) > 0.15)
    assert 0.1 < floodlit.float().mean() < 0.35


def test_a_street_under_a_bright_sky_is_lifted_and_the_sky_is_not():
    scene = torch.full((1, 3, 8, 8), 0.8)
    scene[:, :, 5:] = 0.1
    target = lift_shadows(scene)
    assert target[:, :, 5:].min() > 0.2
    assert target[:, :, :5].max() < 0.83


@given(sky=st.floats(0, 1), street=st.floats(0, 0.4), rows=st.integers(1, 18))
def test_lifting_never_flattens_or_swaps_tones(sky, street, rows):
    scene = torch.full((1, 3, 20, 101), sky, dtype=torch.float64)
    scene[:, :, -rows:] = street
    scene[:, :, 0] = torch.linspace(0, 1, 101)
    assert lift_shadows(scene)[0, :, 0].diff().min() > 0.001


def test_a_black_sky_stays_dark_and_a_well_lit_scene_stays_as_it_is():
    sky, room = torch.full((1, 3, 8, 8), 0.01), torch.rand(1, 3, 8, 8) / 2 + 0.35
    assert lift_shadows(sky).max() < 0.061
    torch.testing.assert_close(lift_shadows(room), room)
