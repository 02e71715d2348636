"""The three Kubelka-Munk constraints, and the estimators that feed them.

They relate illumination `e`, a weight `α`, reflectivity `R` and the light `E` at the camera,
and act on feature maps, not on pixels.
"""

import torch
from torch import Tensor, nn

from tpcnet.core.config import ModelConfig
from tpcnet.model.blocks import GuidedBlock
from tpcnet.model.invariant import ColourInvariant
from tpcnet.model.layers import conv3x3, replicate_conv3x3


class LightEstimator(nn.Module):
    """LFE. Returns L, its complement and α; an ablation may need only some of them."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        channels, whole = config.widths[0], config.has("lfe")
        self.splits_light = config.has("eq4-5")
        self.invariant = ColourInvariant() if whole else None
        self.embed = replicate_conv3x3(4 if whole else 3, channels)
        self.illumination = conv3x3(channels, channels, bias=True) if whole else nn.Identity()
        needs_alpha = config.has("eq3") or config.has("eq4-5")
        self.alpha = replicate_conv3x3(channels, 1) if needs_alpha else None

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
        if self.invariant is not None:
            image = torch.cat([image, self.invariant(image)], 1)
        illumination = self.illumination(self.embed(image))
        alpha = None if self.alpha is None else self.alpha(illumination).sigmoid()
        if alpha is None or not self.splits_light:
            return illumination, None, alpha
        return illumination * alpha, illumination * (1 - alpha), alpha  # Eq. 4


class ReflectivityEstimator(nn.Module):
    """RFE. Returns R."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        channels = config.widths[0]
        self.embed = replicate_conv3x3(3, channels)
        self.block = GuidedBlock(channels, heads=1) if config.has("rfe") else nn.Identity()
        if config.has("eq4-5"):
            self.inverse_light = replicate_conv3x3(channels, channels)
            self.prelu = nn.PReLU()

    def forward(self, image: Tensor, complement: Tensor | None) -> Tensor:
        at_camera = self.block(self.embed(image))
        if complement is None:
            return at_camera
        reflected = at_camera - complement / 2
        return self.prelu(reflected * self.inverse_light(reflected))  # Eq. 5


class LightAtCamera(nn.Module):
    """E from the refined illumination and reflectivity, which come joined along channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels

    def forward(self, streams: Tensor, alpha: Tensor) -> Tensor:
        illumination, reflectivity = streams.chunk(2, 1)
        return illumination * (alpha * reflectivity + (1 - alpha) / 2)  # Eq. 3
