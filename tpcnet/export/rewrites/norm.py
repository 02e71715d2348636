"""LayerNorm without a reduction, a scale or a shift.

A mean over channels is a 1×1 convolution, so the layout never changes. With n the normalised
features, W(γ·n + β) = (Wγ)·n + Wβ: scale and shift fold into any convolution that pads nothing.
"""

import torch
from torch import Tensor, nn

from tpcnet.core.config import CHANNEL_NORM_EPSILON
from tpcnet.export.rewrites.kernels import fixed_conv
from tpcnet.model.layers import ChannelNorm

_WIDE = 64  # from here a c×c centring matrix costs more than subtracting the mean


def fold_scale_and_shift(kernel: Tensor, norm: ChannelNorm) -> tuple[Tensor, Tensor]:
    """Kernel and bias for bare features. The kernel may read several streams under one norm."""
    streams = kernel.shape[1] // len(norm.weight)
    scale, shift = norm.weight.repeat(streams), norm.bias.repeat(streams)
    return kernel * scale[:, None, None], kernel.sum((2, 3)) @ shift


class BareNorm(nn.Module):
    """Zero mean and unit variance over each of `streams` equal groups of channels."""

    def __init__(self, norm: ChannelNorm, streams: int = 1) -> None:
        super().__init__()
        channels = len(norm.weight)
        members = torch.eye(streams).to(norm.weight).repeat_interleave(channels, 1)
        mean = members / channels
        self.wide = channels >= _WIDE
        if self.wide:
            self.mean = fixed_conv(mean)
        else:
            self.centre = fixed_conv(torch.eye(streams * channels).to(mean) - members.T @ mean)
        self.inverse_deviation = InverseDeviation(mean)
        self.spread = fixed_conv(members.T) if streams > 1 else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        centred = (
            features - self.spread(self.mean(features)) if self.wide else self.centre(features)
        )
        return centred * self.spread(self.inverse_deviation(centred))


class InverseDeviation(nn.Module):
    """A module of its own, because FP16 holds neither its squares nor its epsilon."""

    def __init__(self, mean: Tensor) -> None:
        super().__init__()
        self.variance = fixed_conv(mean, mean.new_full((len(mean),), CHANNEL_NORM_EPSILON))

    def forward(self, centred: Tensor) -> Tensor:
        # Not `rsqrt`, which exports as Reciprocal. OpenCV 5 applies that to the zeros with which it
        # pads channels too, and the convolution that follows spreads their infinity.
        return torch.div(1, self.variance(centred * centred).sqrt())
