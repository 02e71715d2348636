"""`Down` without computing the three pixels in four that it drops.

Halving 2n samples with aligned corners puts output i at 2i + i/(n−1). Both steps are linear, so
the convolution's three taps along each axis can be resampled first, and laid side by side for a
3×3 convolution of stride 3.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tpcnet.export.rewrites.kernels import fixed_conv, weight_of
from tpcnet.model.layers import Down

_WIDE = 48  # below it, moving the taps costs more than the arithmetic that it saves


def fold_down(down: Down) -> nn.Module | None:
    return ResampledDown(down) if down.conv.in_channels >= _WIDE else None


class ResampledDown(nn.Module):
    def __init__(self, down: Down) -> None:
        super().__init__()
        self.grid = TapGrid()
        self.conv = fixed_conv(weight_of(down.conv), stride=3)
        self.slope = down.prelu.weight.item()

    def forward(self, features: Tensor) -> Tensor:
        batch, channels, height, width = features.shape
        padded = F.pad(features, (1, 1, 1, 1)).permute(0, 2, 3, 1)
        rows = self._resample(padded.reshape(batch, height + 2, -1))
        taps = self._resample(rows.reshape(-1, width + 2, channels))
        taps = taps.reshape(batch, height // 2 * 3, -1, channels).permute(0, 3, 1, 2)
        return F.leaky_relu(self.conv(taps), self.slope)

    def _resample(self, lines: Tensor) -> Tensor:
        near, fraction = self.grid(lines)
        first, second = lines.index_select(1, near), lines.index_select(1, near + 1)
        return first + fraction * (second - first)


class TapGrid(nn.Module):
    """Where each tap lies along axis 1 of padded lines: a whole index, and a fraction beyond."""

    def forward(self, lines: Tensor) -> tuple[Tensor, Tensor]:
        output = torch.arange((lines.shape[1] - 2) // 2, device=lines.device)[:, None]
        near = 2 * output + torch.arange(3, device=lines.device)
        position = output.to(torch.promote_types(lines.dtype, torch.float32))
        fraction = (position / position[-1:].clamp(min=1)).expand(-1, 3)
        return near.flatten(), fraction.reshape(-1, 1).to(lines.dtype)
