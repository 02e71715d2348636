"""What video adds to a sample: fades to black, infrared cameras and its own compression."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tpcnet.model.colour import YCbCr
from tpcnet.training.data.chance import Chance
from tpcnet.training.data.sensor import compress, in_levels

# A frame whose mean is below this holds too little to restore, so its target fades with it.
FAINTEST = 1.5 / 255
_VIDEO_LEVELS = 219


def as_footage(dark: Tensor, lit: Tensor, chance: Chance) -> tuple[Tensor, Tensor]:
    space = YCbCr()
    grey, faded, coded = chance.happens(0.04), chance.happens(0.03), chance.happens(0.05)
    dark, lit = (torch.where(grey, space(image)[:, :1], image) for image in (dark, lit))

    level = dark.mean((1, 2, 3), keepdim=True).clamp(min=1e-6)
    left = chance.happens(0.9) * chance.log_uniform(0.05, 1)
    dimmed = in_levels(dark * (left * FAINTEST / level).clamp(max=1))
    dark, lit = torch.where(faded, dimmed, dark), torch.where(faded, lit * left, lit)

    luma, chroma = space(compress(dark, chance.uniform(50, 95))).tensor_split([1], 1)
    chroma = F.interpolate(F.avg_pool2d(chroma, 2), scale_factor=2, mode="bilinear")
    planes = in_levels(luma, _VIDEO_LEVELS), in_levels(chroma, _VIDEO_LEVELS + 5)
    return torch.where(coded, in_levels(space.to_rgb(torch.cat(planes, 1))), dark), lit
