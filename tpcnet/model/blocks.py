"""The cross-guided attention block (CGAB), both the dual-stream one and the guided one."""

import torch
from torch import Tensor, nn

from tpcnet.model.attention import CrossGuidedAttention
from tpcnet.model.layers import ChannelNorm, depthwise, pointwise


class IEL(nn.Module):
    """Intensity enhancement layer: a gated feed-forward."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.expand = nn.Sequential(pointwise(channels, 2 * hidden), depthwise(2 * hidden))
        self.refine_a = depthwise(hidden)
        self.refine_b = depthwise(hidden)
        self.project = pointwise(hidden, channels)

    def forward(self, features: Tensor) -> Tensor:
        a, b = self.expand(features).chunk(2, 1)
        return self.project((a + self.refine_a(a).tanh()) * (b + self.refine_b(b).tanh()))


class DualBlock(nn.Module):
    """Light and reflectivity, joined along channels, guide each other."""

    def __init__(self, channels: int, heads: int, middle: bool = False) -> None:
        super().__init__()
        self.norm = ChannelNorm(channels)
        self.attention = CrossGuidedAttention(channels, heads, dual=True, middle=middle)
        self.iel = IEL(2 * channels, 2 * channels)

    def forward(self, streams: Tensor) -> Tensor:
        light, reflectivity = streams.chunk(2, 1)
        attended = streams + self.attention(self.norm(light), self.norm(reflectivity))
        return attended + self.iel(attended)


class GuidedBlock(nn.Module):
    """One stream is refined under the guidance of another, or else of itself."""

    def __init__(self, channels: int, heads: int, middle: bool = False) -> None:
        super().__init__()
        self.norm = ChannelNorm(channels)
        self.attention = CrossGuidedAttention(channels, heads, dual=False, middle=middle)
        self.iel = IEL(channels, int(2.66 * channels))

    def forward(self, features: Tensor, guide: Tensor | None = None) -> Tensor:
        normalised = self.norm(features)
        attention = self.attention(normalised, normalised if guide is None else self.norm(guide))
        return self.iel(self.norm(features + attention))


class ReflectedLight(nn.Module):
    """L·R from the joined streams: what guides the colour features."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels

    def forward(self, streams: Tensor) -> Tensor:
        return torch.mul(*streams.chunk(2, 1))
