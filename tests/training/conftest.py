import numpy as np
import pytest

from tpcnet.media.photo import Photo, write_photo
from tpcnet.model import save_checkpoint
from tpcnet.parity.probes import dark_photo
from tpcnet.training.learner import fresh_model


@pytest.fixture
def data(tmp_path):
    """Six small pairs, cut from different parts of the sample photo."""
    whole = dark_photo((400, 600))
    for index in range(6):
        dark = whole[60 * index :, 90 * index :][:40, :48]
        lit = (8 * dark.astype(np.uint16)).clip(0, 255).astype(np.uint8)
        write_photo(Photo(dark), tmp_path / f"data/low/{index}.png")
        write_photo(Photo(lit), tmp_path / f"data/high/{index}.png")
    return tmp_path / "data"


@pytest.fixture
def small_run(data, tmp_path, tiny_config):
    """The arguments of a run that takes seconds."""
    model = fresh_model(tiny_config(), seed=0)
    save_checkpoint(model, tmp_path / "first.safetensors")
    settings = "--preset general --crop 16 --batch 2 --validations 2 --no-compile --device cpu"
    return ["train", data, "--init", tmp_path / "first.safetensors", *settings.split()]
