"""IEL as two separate branches, each a whole number of vector registers wide.

The halves of a convolution's output are two convolutions. A channel whose weights are all zero
stays zero through the gate, since (0 + tanh 0)² = 0, so padding changes nothing.
"""

import math

from torch import Tensor, nn

from tpcnet.export.rewrites.kernels import fixed_conv, fixed_depthwise, weight_of, zero_extend
from tpcnet.export.rewrites.norm import fold_scale_and_shift
from tpcnet.model.blocks import IEL
from tpcnet.model.layers import ChannelNorm

_LANES = 16


class SplitFreeIEL(nn.Module):
    """With `norm`, it takes features under `BareNorm` and applies that norm's scale and shift."""

    def __init__(self, iel: IEL, norm: ChannelNorm | None = None) -> None:
        super().__init__()
        hidden = iel.project.in_channels
        width = _LANES * math.ceil(hidden / _LANES)
        kernel, bias = weight_of(iel.expand[0]), None
        if norm is not None:
            kernel, bias = fold_scale_and_shift(kernel, norm)

        def half(tensor: Tensor, index: int) -> Tensor:
            return zero_extend(tensor.chunk(2)[index], width)

        self.a, self.b = (
            nn.Sequential(
                fixed_conv(half(kernel, index), None if bias is None else half(bias, index)),
                fixed_depthwise(half(weight_of(iel.expand[1]), index)),
            )
            for index in (0, 1)
        )
        self.refine_a = fixed_depthwise(zero_extend(weight_of(iel.refine_a), width))
        self.refine_b = fixed_depthwise(zero_extend(weight_of(iel.refine_b), width))
        self.project = fixed_conv(zero_extend(weight_of(iel.project), width, dim=1))

    def forward(self, features: Tensor) -> Tensor:
        a, b = self.a(features), self.b(features)
        return self.project((a + self.refine_a(a).tanh()) * (b + self.refine_b(b).tanh()))
