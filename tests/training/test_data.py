import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tpcnet import TPCNetError
from tpcnet.deploy.probes import dark_photo
from tpcnet.media.pairs import Pair, find_pairs
from tpcnet.media.photo import Photo, read_photo, write_photo
from tpcnet.pixels import psnr, to_network
from tpcnet.training.chance import Chance
from tpcnet.training.scenes import hold_out
from tpcnet.training.sensor import compress
from tpcnet.training.store import PairStore
from tpcnet.training.variety import vary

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


@given(seed=st.integers(0, 1000), vary_scale=st.booleans())
def test_crops_of_a_pair_stay_aligned(negatives, seed, vary_scale):
    dark, lit = PairStore([negatives], CPU, None).crops(Chance(8, CPU, seed), 16, vary_scale)
    assert dark.shape == (8, 3, 16, 16)
    assert dark.std() > 0.05
    torch.testing.assert_close(dark + lit, torch.ones_like(dark))


def test_a_plain_crop_is_a_turned_window_at_full_depth(negatives):
    (crop,), _ = PairStore([negatives[1:2]], CPU, None).crops(Chance(1, CPU, 0), 16, False)
    crop = (crop[0] * 65535).round().numpy()
    windows = np.lib.stride_tricks.sliding_window_view(
        read_photo(negatives[1].dark).rgb[..., 0], (16, 16)
    )
    turns = [np.rot90(side, count) for side in (crop, crop.T) for count in range(4)]
    assert sum((windows == turn).all((2, 3)).sum() for turn in turns) == 1


def test_data_that_does_not_fit_is_refused_with_the_remedy(negatives, monkeypatch):
    monkeypatch.setattr("tpcnet.training.store.free_memory", lambda: 30_000)
    with pytest.raises(TPCNetError, match="--max-side"):
        PairStore([negatives], CPU, None)
    assert len(PairStore([negatives], CPU, max_side=20)) == 3


def test_variety_keeps_real_pairs_and_adds_well_lit_ones_and_lamps():
    lit = torch.from_numpy(to_network(dark_photo((32, 32), 6)[None])).expand(400, -1, -1, -1)
    dark, target = vary(lit / 10, lit, Chance(400, CPU, 0), 0.4)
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
