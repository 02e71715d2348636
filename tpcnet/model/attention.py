"""Cross-guided multi-head self-attention (CG-MSA), over channels.

The paper's four variants are two switches:

|                    | halves the size | keeps the size |
| ------------------ | --------------- | -------------- |
| returns 2c (dual)  | CG-MSA          | CG-MSA(M)      |
| returns c (guided) | CG-MSA(V)       | CG-MSA(VM)     |
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tpcnet.core.config import ATTENTION_NORM_FLOOR
from tpcnet.model.layers import conv3x3, depthwise, pointwise

ANTI_DIAGONAL = ((0.0, 0.5), (0.5, 0.0))
DIAGONAL = ((0.5, 0.0), (0.0, 0.5))


class PairDownsample(nn.Module):
    """The means of each 2x2 cell's anti-diagonal and of its diagonal."""

    anti: Tensor
    diagonal: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        for name, cell in (("anti", ANTI_DIAGONAL), ("diagonal", DIAGONAL)):
            kernel = torch.tensor([[cell]] * channels)
            self.register_buffer(name, kernel, persistent=False)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        groups = self.anti.shape[0]
        return (
            F.conv2d(features, self.anti, stride=2, groups=groups),
            F.conv2d(features, self.diagonal, stride=2, groups=groups),
        )


class CrossGuidedAttention(nn.Module):
    """Queries come from `x`, keys from `y`, and values from both."""

    def __init__(self, channels: int, heads: int, *, dual: bool, middle: bool) -> None:
        super().__init__()
        self.channels, self.heads, self.dual, self.middle = channels, heads, dual, middle
        outputs = 2 * channels if dual else channels
        inputs = channels if middle else 2 * channels
        self.position = pointwise(outputs, outputs)
        self.pairs = PairDownsample(channels)
        self.query_value = nn.Sequential(pointwise(inputs, 2 * channels), depthwise(2 * channels))
        self.key_value = nn.Sequential(pointwise(inputs, 2 * channels), depthwise(2 * channels))
        self.fuse_values = conv3x3(2 * channels, channels, bias=True)
        self.temperature = nn.Parameter(torch.ones(heads, 1, 1))
        self.project = pointwise(channels, outputs if middle else 4 * outputs)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        position = self.position(torch.cat([x, y], 1) if self.dual else x)
        if not self.middle:
            (anti_x, diagonal_x), (anti_y, diagonal_y) = self.pairs(x), self.pairs(y)
            x, y = torch.cat([anti_x, diagonal_y], 1), torch.cat([diagonal_x, anti_y], 1)
        query, value_x = self.query_value(x).chunk(2, 1)
        key, value_y = self.key_value(y).chunk(2, 1)
        value = self.fuse_values(torch.cat([value_y, value_x], 1))

        query = F.normalize(self._by_head(query), dim=-1, eps=ATTENTION_NORM_FLOOR)
        key = F.normalize(self._by_head(key), dim=-1, eps=ATTENTION_NORM_FLOOR)
        weights = (query @ key.transpose(-2, -1) * self.temperature).softmax(-1)
        attended = self.project((weights @ self._by_head(value)).reshape(value.shape))
        return position + (attended if self.middle else F.pixel_shuffle(attended, 2))

    def _by_head(self, features: Tensor) -> Tensor:
        return features.flatten(2).unflatten(1, (self.heads, self.channels // self.heads))
