"""The small layers from which the blocks are made."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tpcnet.core.config import CHANNEL_NORM_EPSILON


def pointwise(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 1, bias=False)


def depthwise(channels: int) -> nn.Conv2d:
    return nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)


def conv3x3(inputs: int, outputs: int, bias: bool = False) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=bias)


def replicate_conv3x3(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="replicate", bias=False)


def resize(features: Tensor, factor: float) -> Tensor:
    return F.interpolate(features, scale_factor=factor, mode="bilinear", align_corners=True)


class ChannelNorm(nn.Module):
    """LayerNorm over the channels of each pixel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, features: Tensor) -> Tensor:
        centred = features - features.mean(1, keepdim=True)
        variance = centred.square().mean(1, keepdim=True)
        normalised = centred / torch.sqrt(variance + CHANNEL_NORM_EPSILON)
        return normalised * self.weight[:, None, None] + self.bias[:, None, None]


class Down(nn.Module):
    """To the next coarser scale."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = conv3x3(inputs, outputs)
        self.prelu = nn.PReLU()

    def forward(self, features: Tensor) -> Tensor:
        return self.prelu(resize(self.conv(features), 0.5))


class Up(nn.Module):
    """To the next finer scale, joined with the encoder's features there."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = conv3x3(inputs, outputs)
        self.merge = pointwise(2 * outputs, outputs)
        self.prelu = nn.PReLU()

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        return self.prelu(self.merge(torch.cat([resize(self.conv(features), 2.0), skip], 1)))
