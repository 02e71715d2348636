import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tpcnet import TPCNetError
from tpcnet.core.pixels import psnr, to_network
from tpcnet.media.pairs import Pair, find_pairs
from tpcnet.media.photo import Photo, read_photo, write_photo
from tpcnet.parity.probes import dark_photo
from tpcnet.training.cluster import Cluster
from tpcnet.training.data.batches import Batches
from tpcnet.training.data.chance import Chance
from tpcnet.training.data.footage import as_footage
from tpcnet.training.data.scenes import hold_out
from tpcnet.training.data.sensor import compress
from tpcnet.training.data.store import PairStore
from tpcnet.training.data.variety import vary
from tpcnet.training.recipe import Recipe

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def negatives(tmp_path_factory):
    """Pairs of several sizes and depths in which each photo is the other's negative."""
    folder, rng, pairs = tmp_path_factory.mktemp("negatives"), np.random.default_rng(0), []
    for index, (size, dtype) in enumerate(
        [((50, 90), np.uint8), ((70, 33), np.uint16), ((9, 5), np.uint8)]
    ):
        dark = rng.integers(0, np.iinfo(dtype).max, (*size, 3), dtype)
        pairs.append(Pair(folder / f"dark{index}.png", folder / f"lit{index}.png"))
        write_photo(Photo(dark), pairs[-1].dark)
        write_photo(Photo(~dark), pairs[-1].lit)
    return pairs


def crops(sets, batch, seed=0, lit_only=False, **settings):
    store = PairStore(sets, CPU, Recipe(crop=16, **settings))
    return store.crops(Chance(batch, CPU, seed), torch.full((batch, 1, 1, 1), lit_only))


def written(folder, name, dark, lit):
    pair = Pair(folder / f"{name}-dark.png", folder / f"{name}-lit.png")
    for path, pixels in ((pair.dark, dark), (pair.lit, lit)):
        write_photo(Photo(np.broadcast_to(pixels, (64, 64, 3)).astype(np.uint8)), path)
    return pair


@given(st.integers(0, 1000), st.booleans(), st.booleans(), st.integers(1, 4))
def test_crops_of_a_pair_stay_aligned(negatives, seed, vary_scale, upright, draws):
    dark, lit = crops(
        [negatives], 8, seed, vary_scale=vary_scale, upright=upright, crop_draws=draws
    )
    assert dark.shape == (8, 3, 16, 16)
    assert dark.std() > 0.05
    torch.testing.assert_close(dark + lit, torch.ones_like(dark))


@pytest.mark.parametrize("upright", [True, False])
def test_upright_crops_and_mosaics_keep_the_top_on_top(upright, tmp_path):
    downwards = 3 * np.arange(64)[:, None, None]
    dark, _ = crops([[written(tmp_path, "ramp", downwards, downwards)]], 100, upright=upright)
    assert bool((dark.diff(dim=2) >= -1e-6).all() and not dark.diff(dim=3).any()) == upright


def test_more_draws_give_crops_more_like_the_whole_photo(tmp_path):
    across = 3 * np.arange(64)[:, None]
    sets = [[written(tmp_path, "ramp", across, across)]]
    one, six = (crops(sets, 200, vary_scale=False, crop_draws=draws)[0] for draws in (1, 6))
    assert six.mean((1, 2, 3)).std() < 0.4 * one.mean((1, 2, 3)).std()


def test_real_pairs_are_drawn_by_data_set_and_made_ones_by_photo(tmp_path):
    sets = [[written(tmp_path, "a", 0, 255)], [written(tmp_path, name, 0, 0) for name in "bcd"]]
    assert crops(sets, 1000)[1].mean() == pytest.approx(1 / 2, abs=0.05)
    assert crops(sets, 1000, lit_only=True)[1].mean() == pytest.approx(1 / 4, abs=0.05)


def test_unpaired_photos_are_drawn_only_where_asked_and_keep_their_exposure(tmp_path):
    sets = [[written(tmp_path, level, 10, level) for level in (70, 140)]]
    photos = [written(tmp_path, level, 0, level).lit for level in (30, 250)]
    store = PairStore(sets, CPU, Recipe(crop=16, exposure_spread=0.08), photos)
    chance = Chance(200, CPU, 0)
    unpaired = chance.happens(0.5)
    dark, lit = store.crops(chance, chance.happens(0.5), unpaired)
    assert (255 * lit[unpaired.flatten()]).round().unique().tolist() == [30, 250]
    assert (255 * dark[~unpaired.flatten()]).round().unique().tolist() == [10]


def test_footage_holds_grey_frames_and_fades_whose_targets_fade_too():
    lit = torch.tensor([0.6, 0.4, 0.2])[:, None, None].expand(2000, -1, 16, 16)
    dark, target = as_footage(lit / 10, lit, Chance(2000, CPU, 0))
    grey, faded = target.std(1).amax((1, 2)) < 1e-6, dark.mean((1, 2, 3)) < 1 / 255
    assert 0.02 < grey.float().mean() < 0.08
    assert dark[grey].std(1).max() < 1 / 255
    assert 0.01 < faded.float().mean() < 0.05
    assert target[faded].mean() < 0.3 * lit.mean()


def test_batches_that_are_made_together_follow_from_the_step(negatives):
    recipe = Recipe(crop=16, batch=2, vary_footage=True)
    store = PairStore([negatives], CPU, recipe, [negatives[0].lit])
    straight, resumed = (Batches(store, recipe, Cluster(CPU)) for _ in range(2))
    straight.at_once = resumed.at_once = 3
    darks = [straight.at(step)[0] for step in range(6)]
    assert len({dark.sum().item() for dark in darks}) == 6
    assert darks[4].shape == (2, 3, 16, 16)
    assert resumed.at(4)[0].equal(darks[4])


def test_a_whimsical_data_set_is_evened_and_a_steady_one_is_not(tmp_path):
    whimsical = [written(tmp_path, level, 10, level) for level in (70, 90, 110, 140)]
    steady = [written(tmp_path, level, 20, level) for level in (195, 200, 205)]
    dark, lit = crops([whimsical, steady], 200, exposure_spread=0.08)
    levels = (255 * lit[:, 0, 0, 0]).round().unique()
    assert levels[4:].tolist() == [195, 200, 205]
    assert levels[:4].log().std(correction=0) == pytest.approx(0.08, abs=0.005)
    assert (255 * dark).round().unique().tolist() == [10, 20]


@pytest.mark.parametrize("level", [0, 255])
def test_evening_survives_a_lone_pair_that_is_black_or_white(level, tmp_path):
    _, lit = crops([[written(tmp_path, "flat", level, level)]], 2, exposure_spread=0.08)
    assert (lit == level / 255).all()


def test_a_plain_crop_is_a_turned_window_at_full_depth(negatives):
    (crop,), _ = crops([negatives[1:2]], 1, vary_scale=False)
    crop = (crop[0] * 65535).round().numpy()
    windows = np.lib.stride_tricks.sliding_window_view(
        read_photo(negatives[1].dark).rgb[..., 0], (16, 16)
    )
    turns = [np.rot90(side, count) for side in (crop, crop.T) for count in range(4)]
    assert sum((windows == turn).all((2, 3)).sum() for turn in turns) == 1


def test_data_that_does_not_fit_is_refused_with_the_remedy(negatives, monkeypatch):
    monkeypatch.setattr("tpcnet.training.data.store.free_memory", lambda: 30_000)
    with pytest.raises(TPCNetError, match="--max-side"):
        PairStore([negatives], CPU, Recipe())
    assert len(PairStore([negatives], CPU, Recipe(max_side=20))) == 3


def test_hue_does_not_tell_made_samples_from_real_ones():
    red = torch.tensor([0.6, 0.3, 0.3])[:, None, None].expand(2000, -1, 16, 16)
    chance = Chance(2000, CPU, 0)
    made = chance.happens(0.5)
    other_hue = (vary(red / 10, red, chance, made)[1].mean((2, 3)).argmax(1) != 0).float()
    assert 0.04 < other_hue[~made.flatten()].mean() < other_hue[made.flatten()].mean() < 0.33


def test_variety_keeps_real_pairs_and_adds_well_lit_ones_and_lamps():
    lit = torch.from_numpy(to_network(dark_photo((32, 32), 6)[None])).expand(400, -1, -1, -1)
    chance = Chance(400, CPU, 0)
    dark, target = vary(lit / 10, lit, chance, chance.happens(0.4))
    assert 0 <= min(dark.min(), target.min()) <= max(dark.max(), target.max()) <= 1

    def share(condition):
        return condition.flatten(1).all(1).float().mean()

    assert 0.05 < share((dark - target).abs() < 0.5001 / 255) < 0.2
    assert 0.2 < share((dark - lit / 10).abs() < 0.5001 / 255) < 0.5
    assert ((dark.amax((1, 2, 3)) > 0.95) & (dark.mean((1, 2, 3)) < 0.25)).sum() > 10


@pytest.mark.parametrize("quality", [70, 90])
def test_simulated_jpeg_loses_about_what_a_real_one_does(quality):
    photo, buffer = dark_photo((128, 128), 4), io.BytesIO()
    Image.fromarray(photo).save(buffer, "jpeg", quality=quality, subsampling=0)
    batch = to_network(photo[None])
    simulated = psnr(
        compress(torch.from_numpy(batch), torch.full((1, 1, 1, 1), quality)).numpy(), batch
    )
    assert simulated == pytest.approx(psnr(np.asarray(Image.open(buffer)), photo), abs=2)


@pytest.mark.parametrize("share", [0.2, 0.5, 0.8])
def test_a_scene_is_held_out_whole_even_under_two_names(data, share):
    for index in range(6):
        for side in ("low", "high"):
            again = read_photo(data / f"{side}/{index}.png").rgb // 2
            write_photo(Photo(again), data / f"{side}/{index}-again.png")
    kept, held = hold_out(find_pairs(data, "train"), share)
    assert kept and held and len(kept + held) == 12
    assert not {pair.dark.name[0] for pair in kept} & {pair.dark.name[0] for pair in held}
