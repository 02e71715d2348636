"""Turns indoor pairs into what users bring: any exposure, night streets, photos already lit."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tpcnet.training.chance import Chance
from tpcnet.training.sensor import add_noise, compress

# How the made samples divide. The rest of them are night scenes.
WELL_LIT, DARKENED = 0.25, 0.45


def vary(dark: Tensor, lit: Tensor, chance: Chance, made_share: float) -> tuple[Tensor, Tensor]:
    kind = chance.uniform() / made_share
    well_lit, made = kind < WELL_LIT, kind < 1
    night = made & (kind >= WELL_LIT + DARKENED)
    side = lit.shape[2]

    # Real pairs: other exposures, and now and then part of the way to well lit.
    dark = dark * torch.where(chance.happens(0.3), chance.log_uniform(0.7, 1.6), 1.0)
    dark = torch.lerp(dark, lit, chance.happens(0.08) * chance.uniform(0, 0.3))

    lit = torch.where(made & (~well_lit | chance.happens(0.6)), _restyle(lit, chance), lit)
    # A night sky or a black backdrop has nothing to bring out: it must not turn grey.
    has_sky = (night & chance.happens(0.7)) | (well_lit & chance.happens(0.2))
    sky = has_sky * _patches(chance, side, 3, chance.uniform(-0.2, 0.8))
    lit = torch.lerp(lit, chance.log_uniform(0.02, 0.2) * chance.uniform(0.6, 1, 3), sky)

    exposure = torch.where(night, chance.log_uniform(0.15, 0.5), chance.log_uniform(0.05, 0.45))
    darkened = exposure * lit ** chance.uniform(1, 1.3)
    pools_of_light = night * _patches(chance, side, 6, chance.uniform(0.6, 1.6))
    darkened = torch.lerp(darkened, lit, pools_of_light * chance.uniform(0.5, 1))
    dark = torch.where(well_lit, lit, torch.where(made, darkened, dark))

    glow = (night | chance.happens(0.05)) * _lamps(chance, side)
    dark, lit = dark + glow * (1 - dark), lit + glow * (1 - lit)

    degraded = ~well_lit & torch.where(made, chance.happens(0.8), chance.happens(0.12))
    dark = add_noise(dark.clamp(0, 1), degraded * chance.log_uniform(0.001, 0.02), chance)
    compressed = compress(dark.clamp(0, 1), chance.uniform(70, 98))
    dark = torch.where(degraded & chance.happens(0.6), compressed, dark)
    return (dark.clamp(0, 1) * 255).round() / 255, lit


def _restyle(lit: Tensor, chance: Chance) -> Tensor:
    """Deeper blacks for the palest photos, and hues that the data sets lack."""
    paleness = ((lit.mean((1, 2, 3), keepdim=True) - 0.45) / 0.2).clamp(0, 1)
    lit = lit ** (1 + paleness * chance.uniform(0.3, 1))
    order = chance.uniform(channels=3).argsort(1).expand_as(lit)
    lit = torch.where(chance.happens(0.6), lit.gather(1, order), lit)
    grey = lit.mean(1, keepdim=True)
    coloured = grey + chance.uniform(0.8, 1.7) * (lit - grey)
    paint = torch.lerp(
        torch.ones_like(lit),
        chance.uniform(0.4, 1.25, 3),
        _patches(chance, lit.shape[2], 4, chance.uniform(-0.7, 0.7)),
    )
    return (coloured * paint).clamp(0, 1)


def _patches(chance: Chance, side: int, cells: int, threshold: Tensor) -> Tensor:
    """A random mask of a few large shapes, with edges from soft to sharp."""
    field = F.interpolate(chance.normal(1, cells, cells), (side, side), mode="bicubic")
    return torch.sigmoid((field - threshold) * chance.log_uniform(3, 60))


def _lamps(chance: Chance, side: int, count: int = 3) -> Tensor:
    """Saturated cores in halos: mostly warm or white, sometimes neon."""
    axis = torch.linspace(0, 1, side, device=chance.device)
    across = axis - chance.uniform(channels=count)
    down = axis[:, None] - chance.uniform(channels=count)
    distance = (across.square() + down.square()) / chance.log_uniform(0.006, 0.07, count).square()
    light = (chance.uniform(-2, 4, count).clamp(min=0) / (1 + distance) ** 1.5).sum(1, keepdim=True)
    warm = torch.exp(
        -chance.uniform(-0.05, 0.5) * torch.arange(3, device=chance.device)[:, None, None]
    )
    return (light * torch.where(chance.happens(0.25), chance.uniform(0.1, 1, 3), warm)).clamp(max=1)
