"""Turns indoor pairs into what users bring: any exposure, night streets, photos already lit."""

import torch
from torch import Tensor

from tpcnet.training.data.chance import Chance
from tpcnet.training.data.night import lamps, lift_shadows, light_unevenly, patches, quantile
from tpcnet.training.data.sensor import add_noise, compress

# How the made samples divide. The rest of them are night scenes.
WELL_LIT, DARKENED = 0.2, 0.3


def vary(dark: Tensor, lit: Tensor, chance: Chance, made: Tensor) -> tuple[Tensor, Tensor]:
    """The samples marked `made` are made from their well-lit photo alone."""
    kind = chance.uniform()
    well_lit, night = made & (kind < WELL_LIT), made & (kind >= WELL_LIT + DARKENED)
    side = lit.shape[2]

    # Real pairs: other exposures, and now and then part of the way to well lit.
    dark = dark * torch.where(chance.happens(0.25), chance.log_uniform(0.7, 1.6), 1.0)
    dark = torch.lerp(dark, lit, chance.happens(0.05) * chance.uniform(0, 0.3))

    # Hues that the data sets lack. Were they only in made samples, or in most of those, the network
    # would tell the two apart by hue, and take every real night for a dark room.
    order = chance.uniform(channels=3).argsort(1).expand_as(lit)
    swapped = torch.where(made, chance.happens(0.2), chance.happens(0.1))
    dark, lit = (torch.where(swapped, image.gather(1, order), image) for image in (dark, lit))
    lit = torch.where(made & chance.happens(0.3), _repaint(lit, chance), lit)

    lit = torch.where(made & (~well_lit | chance.happens(0.6)), _deepen(lit, chance), lit)
    darkened = chance.log_uniform(0.05, 0.5) * lit ** chance.uniform(1, 1.3)
    dark = torch.where(well_lit, lit, torch.where(made, darkened, dark))
    scene = light_unevenly(lit, chance)
    dark, lit = torch.where(night, scene, dark), torch.where(night, lift_shadows(scene), lit)

    glow = torch.where(night, chance.happens(0.55), chance.happens(0.04)) * lamps(chance, side)
    dark, lit = dark + glow * (1 - dark), lit + glow * (1 - lit)

    # Blacks that are faintly coloured, which must not be brightened into a cast.
    veil = (made & ~well_lit & chance.happens(0.4)) * chance.uniform(0, 1, 3)
    dark = dark + veil * (0.3 * dark.mean((1, 2, 3), keepdim=True)).clamp(max=0.03) * (1 - dark)

    degraded = ~well_lit & torch.where(made, chance.happens(0.7), chance.happens(0.1))
    dark = add_noise(dark.clamp(0, 1), degraded * chance.log_uniform(0.001, 0.02), chance)
    compressed = compress(dark.clamp(0, 1), chance.uniform(70, 98))
    dark = torch.where(degraded & chance.happens(0.6), compressed, dark)
    return (dark.clamp(0, 1) * 255).round() / 255, lit.clamp(0, 1)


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
