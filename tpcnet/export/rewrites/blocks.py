"""The two blocks, with their norm's scale and shift moved into the parts that read it."""

import copy

from torch import Tensor, nn

from tpcnet.export.rewrites.attention import FoldedAttention
from tpcnet.export.rewrites.iel import SplitFreeIEL
from tpcnet.export.rewrites.norm import BareNorm
from tpcnet.model.blocks import DualBlock, GuidedBlock


class JoinedDualBlock(nn.Module):
    """The two streams stay one tensor."""

    def __init__(self, block: DualBlock) -> None:
        super().__init__()
        self.norm = BareNorm(block.norm, streams=2)
        self.attention = FoldedAttention(block.attention, block.norm)
        self.iel = SplitFreeIEL(block.iel)

    def forward(self, streams: Tensor) -> Tensor:
        attended = streams + self.attention(self.norm(streams))
        return attended + self.iel(attended)


def fold_guided_block(block: GuidedBlock) -> nn.Module:
    folded = copy.deepcopy(block)
    folded.set_submodule("norm", BareNorm(block.norm))
    folded.set_submodule("attention", FoldedAttention(block.attention, block.norm))
    folded.set_submodule("iel", SplitFreeIEL(block.iel, block.norm))
    return folded
