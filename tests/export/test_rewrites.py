"""Each rewrite against what it replaces, in FP64, where only an algebraic slip shows."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from tpcnet.bench.ablations import ABLATIONS
from tpcnet.core.config import COLOUR_SPACES
from tpcnet.export.rewrites import simplify
from tpcnet.export.rewrites.attention import FoldedAttention
from tpcnet.export.rewrites.blocks import JoinedDualBlock, fold_guided_block
from tpcnet.export.rewrites.colour import AffineYCbCr, sum_head
from tpcnet.export.rewrites.down import ResampledDown
from tpcnet.export.rewrites.gram import GramWeights
from tpcnet.export.rewrites.iel import SplitFreeIEL
from tpcnet.export.rewrites.invariant import SeparableInvariant
from tpcnet.export.rewrites.norm import BareNorm, fold_scale_and_shift
from tpcnet.export.rewrites.pairs import fold_pairs
from tpcnet.export.rewrites.streams import SelectedProduct
from tpcnet.export.rewrites.up import FoldedUp
from tpcnet.model import TPCNet
from tpcnet.model.attention import CrossGuidedAttention
from tpcnet.model.blocks import IEL, DualBlock, GuidedBlock, ReflectedLight
from tpcnet.model.checkpoint import weights_digest
from tpcnet.model.colour import YCbCr
from tpcnet.model.invariant import ColourInvariant
from tpcnet.model.layers import ChannelNorm, Down, Up
from tpcnet.model.network import Head
from tpcnet.model.physics import LightAtCamera

even_sides = st.integers(1, 9).map(lambda half: 2 * half)
sizes = st.tuples(even_sides, even_sides)


def scrambled(module):
    """No weight is left at the 0 or 1 that would hide a missing term."""
    torch.manual_seed(0)
    module = module.double().requires_grad_(False)
    for parameter in module.parameters():
        if parameter.ndim < 4:
            parameter += 0.3 * torch.randn_like(parameter)
    return module.eval()


def features(channels, size=(6, 10)):
    return torch.randn(2, channels, *size, dtype=torch.float64)


def assert_equal(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("scale", [-3, 0, 1.3])
def test_invariant_as_separable_convolutions(scale):
    invariant = ColourInvariant().double()
    invariant.load_state_dict({"scale": torch.tensor([scale])})
    image = features(3, (24, 16)).abs() / 20
    assert_equal(SeparableInvariant(invariant)(image), invariant(image))


@pytest.mark.parametrize("channels", [12, 64])
@pytest.mark.parametrize("streams", [1, 2])
def test_norm_as_convolutions_with_its_affine_folded(channels, streams):
    norm, x = scrambled(ChannelNorm(channels)), features(streams * channels) + 3
    kernel = torch.randn(5, streams * channels, 2, 2, dtype=torch.float64)
    expected = F.conv2d(torch.cat([norm(part) for part in x.chunk(streams, 1)], 1), kernel)
    assert_equal(
        F.conv2d(BareNorm(norm, streams)(x), *fold_scale_and_shift(kernel, norm)), expected
    )


def test_pair_downsampling_as_a_strided_convolution():
    attention = scrambled(CrossGuidedAttention(6, 2, dual=True, middle=False))
    x, y = features(6), features(6)
    (anti_x, diagonal_x), (anti_y, diagonal_y) = attention.pairs(x), attention.pairs(y)
    query, key = (F.conv2d(torch.cat([x, y], 1), k, stride=2) for k in fold_pairs(attention))
    assert_equal(query, attention.query_value[0](torch.cat([anti_x, diagonal_y], 1)))
    assert_equal(key, attention.key_value[0](torch.cat([diagonal_x, anti_y], 1)))


@pytest.mark.parametrize(("channels", "heads"), [(12, 1), (24, 2), (36, 12)])
@pytest.mark.parametrize("magnitude", [1, 0])
def test_attention_weights_from_one_gram_matrix(channels, heads, magnitude):
    attention = scrambled(CrossGuidedAttention(channels, heads, dual=True, middle=False))
    joined = magnitude * features(2 * channels)
    query, key = (F.normalize(t.reshape(2, heads, -1, 60), dim=-1) for t in joined.chunk(2, 1))
    by_head = (query @ key.mT * attention.temperature).softmax(-1)
    expected = torch.stack([torch.block_diag(*image) for image in by_head])
    assert_equal(GramWeights(attention)(joined), expected)


@pytest.mark.parametrize("dual", [False, True])
@pytest.mark.parametrize("middle", [False, True])
@given(size=sizes)
def test_all_four_attention_variants_without_split_or_shuffle(dual, middle, size):
    attention = scrambled(CrossGuidedAttention(6, 3, dual=dual, middle=middle))
    norm, x, y = scrambled(ChannelNorm(6)), features(6, size), features(6, size)
    bare = [BareNorm(norm)(x), BareNorm(norm)(y)]
    found = FoldedAttention(attention, norm)(*[torch.cat(bare, 1)] if dual else bare)
    assert_equal(found, attention(norm(x), norm(y)))


@pytest.mark.parametrize(("hidden", "padded"), [(31, 32), (63, 64), (48, 48), (170, 176)])
def test_iel_without_a_split_and_padded(hidden, padded):
    iel, x = scrambled(IEL(12, hidden)), features(12)
    assert SplitFreeIEL(iel).project.in_channels == padded
    assert_equal(SplitFreeIEL(iel)(x), iel(x))


def test_dual_block_on_joined_streams():
    block, streams = scrambled(DualBlock(6, 2)), features(12)
    assert_equal(JoinedDualBlock(block)(streams), block(streams))


@pytest.mark.parametrize("self_guided", [False, True])
def test_guided_block(self_guided):
    block, inputs = scrambled(GuidedBlock(6, 2)), [features(6), features(6)][self_guided:]
    assert_equal(fold_guided_block(block)(*inputs), block(*inputs))


@given(size=sizes)
def test_down_resamples_before_it_convolves(size):
    down, x = scrambled(Down(4, 6)), features(4, size)
    assert_equal(ResampledDown(down)(x), down(x))


@given(size=sizes)
def test_up_folds_its_merge(size):
    up, x, skip = scrambled(Up(6, 4)), features(6, size), features(4, [2 * side for side in size])
    assert_equal(FoldedUp(up)(x, skip), up(x, skip))


def test_streams_selected_by_convolutions():
    streams, alpha = features(8), features(1).sigmoid()
    for module, inputs in ((ReflectedLight(4), [streams]), (LightAtCamera(4), [streams, alpha])):
        assert_equal(SelectedProduct(module).double()(*inputs), module(*inputs))


def test_ycbcr_as_convolutions():
    space, x = YCbCr(), features(3)
    assert_equal(AffineYCbCr(space)(x), space(x))
    assert_equal(AffineYCbCr(space).to_rgb(x), space.to_rgb(x))


@pytest.mark.parametrize("brightness_first", [False, True])
def test_head_as_a_sum(brightness_first, tiny_config):
    head, inputs = (
        scrambled(Head(tiny_config(), brightness_first)),
        [features(n) for n in (3, 8, 8)],
    )
    assert_equal(sum_head(head)(*inputs), head(*inputs))


@pytest.mark.parametrize(
    "settings",
    [{"colour_space": space} for space in COLOUR_SPACES]
    + [{"without": without} for without, *_ in ABLATIONS.values()],
    ids=str,
)
def test_all_rewrites_together_leave_the_original_alone(settings, tiny_config):
    model, image = scrambled(TPCNet(tiny_config(**settings))).float(), torch.rand(2, 3, 24, 40)
    before = weights_digest(model)
    simplified, hits = simplify(model)
    assert hits["DualBlock"] == 7
    assert weights_digest(model) == before
    assert (simplified(image) - model(image)).abs().max() < 1e-4
