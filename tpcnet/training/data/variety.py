"""Turns pairs and photos into what users bring: any exposure, night streets, photos already lit."""

from itertools import accumulate

import torch
from torch import Tensor

from tpcnet.training.data.chance import Chance
from tpcnet.training.data.night import lamps, light_unevenly, patches, quantile
from tpcnet.training.data.sensor import add_noise, compress, in_levels
from tpcnet.training.data.shadows import shade, tone_map

# How samples divide: left as they are, darkened, and shaded. The rest of them are night scenes.
_OF_MADE, _OF_UNPAIRED = (0.3, 0.25, 0.05), (0.42, 0.08, 0.38)


def vary(
    dark: Tensor, lit: Tensor, chance: Chance, made: Tensor, unpaired: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Samples marked `made` come from their well-lit photo alone. So do those marked `unpaired`,
    whose photo may have any light."""
    unpaired = torch.zeros_like(made) if unpaired is None else unpaired
    made, draw = made | unpaired, chance.uniform()
    bounds = zip(accumulate(_OF_UNPAIRED), accumulate(_OF_MADE), strict=True)
    kind = torch.stack([draw >= torch.where(unpaired, *bound) for bound in bounds]).sum(0)
    as_it_is, darkened, shaded, night = (made & (kind == index) for index in range(4))
    side = lit.shape[2]

    # Real pairs: other exposures, and now and then part of the way to well lit.
    dark = dark * torch.where(chance.happens(0.25), chance.log_uniform(0.7, 1.6), 1.0)
    dark = torch.lerp(dark, lit, chance.happens(0.05) * chance.uniform(0, 0.3))

    # Hues that the data sets lack. Were they only in made samples, or in most of those, the network
    # would tell the two apart by hue, and take every real night for a dark room.
    order = chance.uniform(channels=3).argsort(1).expand_as(lit)
    indoors = made & ~unpaired
    swapped = torch.where(indoors, chance.happens(0.2), chance.happens(0.1))
    dark, lit = (torch.where(swapped, image.gather(1, order), image) for image in (dark, lit))
    lit = torch.where(indoors & chance.happens(0.3), _repaint(lit, chance), lit)

    deepened = indoors & (~as_it_is | chance.happens(0.4))
    lit = torch.where(deepened, _deepen(lit, chance), lit)
    scene = torch.where(shaded, shade(lit, chance), lit)
    scene = torch.where(night, light_unevenly(lit, chance), scene)
    dimmed = chance.log_uniform(0.05, 0.5) * lit ** chance.uniform(1, 1.3)
    dark = torch.where(darkened, dimmed, torch.where(made, scene, dark))
    lit = torch.where(deepened | unpaired, tone_map(scene), lit)

    glow = torch.where(night, chance.happens(0.55), chance.happens(0.04)) * lamps(chance, side)
    dark, lit = dark + glow * (1 - dark), lit + glow * (1 - lit)

    # Blacks that are faintly coloured, which must not be brightened into a cast. Seldom at night,
    # where that colour is mostly the sky's own.
    veiled = (darkened & chance.happens(0.4)) | (night & chance.happens(0.1))
    veil = veiled * chance.uniform(0, 1, 3)
    dark = dark + veil * (0.3 * dark.mean((1, 2, 3), keepdim=True)).clamp(max=0.03) * (1 - dark)

    # By day there is little noise, and a network that expects much of it smooths textures away.
    by_day = as_it_is | shaded
    degraded = torch.where(made, chance.happens(0.7), chance.happens(0.1))
    degraded = torch.where(by_day, unpaired & chance.happens(0.3), degraded)
    noise = torch.where(by_day, chance.log_uniform(0.001, 0.006), chance.log_uniform(0.001, 0.02))
    dark = add_noise(dark.clamp(0, 1), degraded * noise, chance)
    quality = torch.where(by_day, chance.uniform(85, 98), chance.uniform(70, 98))
    dark = torch.where(degraded & chance.happens(0.6), compress(dark.clamp(0, 1), quality), dark)
    # A frame that was scaled down for a fast mode has values between the levels.
    dark = torch.where(chance.happens(0.15), dark.clamp(0, 1), in_levels(dark))
    return dark, lit.clamp(0, 1)


def _deepen(lit: Tensor, chance: Chance) -> Tensor:
    """Deeper blacks for the palest photos, and more contrast."""
    paleness = ((lit.mean((1, 2, 3), keepdim=True) - 0.45) / 0.2).clamp(0, 1)
    lit = lit ** (1 + paleness * chance.uniform(0.3, 1))
    # Both sets are evenly lit. Without contrast, every photo is exposed as if it had no highlights.
    level = 1.25 * lit.mean((1, 2, 3), keepdim=True)  # what holding the highlights takes back
    steep = lit ** chance.uniform(1, 2)
    steep = steep * level / steep.mean((1, 2, 3), keepdim=True).clamp(min=1e-3)
    steep = (steep / quantile(steep.amax(1), 0.98).clamp(min=1)).clamp(max=1)
    return torch.where(chance.happens(0.6), steep, lit)


def _repaint(lit: Tensor, chance: Chance) -> Tensor:
    grey = lit.mean(1, keepdim=True)
    coloured = grey + chance.uniform(0.8, 1.7) * (lit - grey)
    paint = torch.lerp(
        torch.ones_like(lit),
        chance.uniform(0.4, 1.25, 3),
        patches(chance, lit.shape[2], 4, chance.uniform(-0.7, 0.7)),
    )
    return (coloured * paint).clamp(0, 1)
