import numpy as np
import pytest
import skimage.color
import torch
from hypothesis import given
from hypothesis import strategies as st

from tpcnet.core.config import COLOUR_SPACES
from tpcnet.core.pixels import to_network
from tpcnet.model import TPCNet, load_checkpoint
from tpcnet.model.authors import our_key
from tpcnet.model.colour import COLOUR_SPACE_TYPES
from tpcnet.model.invariant import ColourInvariant


@pytest.mark.parametrize("space", COLOUR_SPACES)
def test_matches_the_authors_outputs(space, shared, authors_weights, tmp_path):
    torch.save(authors_weights(space), tmp_path / "authors.pth")
    model = load_checkpoint(tmp_path / "authors.pth", space)
    golden = np.load(shared / "parity/golden.npz")
    for name in ("dark", "bright"):
        output = model(torch.from_numpy(to_network(golden[f"input_{name}"][None])))
        assert np.abs(output[0].detach().numpy() - golden[f"{space}_{name}"]).max() < 1e-4


def test_has_the_papers_parameters():
    assert sum(parameter.numel() for parameter in TPCNet().parameters()) == 2_617_563


def test_every_key_of_the_authors_has_its_own_place(authors_weights):
    assert sorted(map(our_key, authors_weights("ycbcr"))) == sorted(TPCNet().state_dict())


@pytest.mark.parametrize("space", COLOUR_SPACES)
@given(colour=st.tuples(*[st.integers(0, 255)] * 3))
def test_colour_spaces_come_back(space, colour):
    transform = COLOUR_SPACE_TYPES[space]()
    pixel = torch.tensor(colour).reshape(1, 3, 1, 1) / 255
    assert (transform.to_rgb(transform(pixel)) - pixel).abs().max() < 0.5 / 255


def test_lab_agrees_with_scikit_image():
    pixels = np.random.default_rng(0).random((1, 8, 8, 3), np.float32)
    ours = COLOUR_SPACE_TYPES["lab"]()(torch.from_numpy(to_network(pixels)))
    assert np.abs(ours.permute(0, 2, 3, 1).numpy() - skimage.color.rgb2lab(pixels)).max() < 1e-3


def test_the_invariants_radius_follows_its_weight():
    invariant = ColourInvariant().eval()
    invariant.load_state_dict({"scale": torch.tensor([1.0])})
    assert invariant.filters().shape == (3, 1, 15, 15)
    invariant.train().scale.data.fill_(9)
    invariant(torch.rand(1, 3, 8, 8))
    assert invariant.radius == 18
