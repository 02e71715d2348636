"""Scenes whose light is uneven: streets at night or dusk, rooms with a window or a lamp."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tpcnet.training.data.chance import Chance
from tpcnet.training.data.exposure import expose

_WELL_LIT_KEY = 0.35  # the log-average brightness from which a scene is left alone
_LARGEST_GAIN = 6.0  # more would turn a night sky grey
_BLACK, _BRIGHT = 0.03, 0.6
_SHADOW_SHARE = 0.15  # a scene is judged by the brightness under which this much of it lies
_DEEP_SHADOW, _NATURAL_SHADOW = 0.12, 0.23  # from the full lift to none: sun needs its shadows
_OPEN_SHADOW = 0.42  # over that brightness, it gives the gain at black
_LARGEST_FILL = 3.0  # more would flatten the tones between shadow and sky
_FILL_REACH = 0.25  # the brightness at which the fill has faded to 1/e


def light_unevenly(lit: Tensor, chance: Chance) -> Tensor:
    """As a camera records such a scene: exposed for the highlights, with the rest in shadow."""
    side = lit.shape[2]
    pools = patches(chance, side, 5, chance.uniform(0, 1.4))
    light = (
        chance.uniform(0.2, 0.7) * smooth_noise(chance, side, 4) + chance.uniform(0, 1.2) * pools
    )
    warmth = chance.happens(0.5) * chance.uniform(-0.3, 0.6)
    scene = lit ** chance.uniform(1, 2.6) * light.exp() * _warm(warmth)
    # A floodlit subject in the black is as dark, on average, as a room that needs 30 times the
    # light. Only contrast tells them apart, and without both the network turns the black grey.
    hour = chance.uniform()
    dusk, floodlit = hour < 0.35, hour > 0.65
    beams = patches(chance, side, 7, chance.uniform(0.4, 1.7))
    scene = scene * torch.where(floodlit, beams + chance.log_uniform(0.005, 0.1), 1)
    highlight = torch.where(floodlit, chance.log_uniform(0.1, 1.3), chance.log_uniform(0.25, 1.3))
    scene = scene * highlight / quantile(scene.amax(1), 0.993).clamp(min=1e-3)

    lower = torch.linspace(-1.5, 1.5, side, device=chance.device)[:, None]
    night_sky = chance.log_uniform(0.003, 0.06) * torch.where(floodlit, 0.5, 1)
    night_sky = night_sky * (chance.uniform(-0.2, 1.2) * (lower + 0.7)).exp().clamp(max=3)
    clouds = chance.happens(0.5) * chance.uniform(0, 1) * (lit - lit.mean((2, 3), True)).flip(2)
    sky = torch.where(dusk, chance.uniform(0.35, 1.1) + clouds, night_sky)
    sky = sky * (chance.uniform(0, 0.2) * smooth_noise(chance, side, 5)).exp()
    sky = sky * _warm(chance.uniform(-0.5, 0.3) * torch.where(dusk, 1, 2))
    skyline = chance.uniform(-0.5, 1) + 1.4 * lower + 0.25 * smooth_noise(chance, side, 16)
    covered = patches(chance, side, 4, skyline)
    scene = torch.lerp(scene, sky, (dusk | chance.happens(0.7)) * covered)
    crushed = chance.happens(0.5) * chance.uniform(0, 0.008)  # cameras hide their noise so
    return (scene - crushed).clamp(0, 1)


def lift_shadows(scene: Tensor) -> Tensor:
    """The target for such a scene: a curve that follows from the scene alone, and never clips."""
    key = (scene.mean(1, keepdim=True) + _BLACK).log().mean((2, 3), keepdim=True).exp() - _BLACK
    gain = (_WELL_LIT_KEY / key.clamp(min=1e-3)).clamp(1, _LARGEST_GAIN)
    # A bright sky raises the key, though the street under it is no lighter. More gain would bleach
    # the sky, so the rest of the lift goes to the shadows alone.
    shadow = quantile(scene.mean(1), _SHADOW_SHARE).clamp(min=1e-3)
    fill = ((_OPEN_SHADOW / shadow).clamp(max=_LARGEST_GAIN) / gain).clamp(1, _LARGEST_FILL)
    need = ((_NATURAL_SHADOW - shadow) / (_NATURAL_SHADOW - _DEEP_SHADOW)).clamp(0, 1)
    # With no bright part to hold it, the eye takes the full fill for haze.
    backlight = (quantile(scene.mean(1), 0.9) / _BRIGHT).clamp(max=1)
    gain, fill = gain**need, fill ** (need * backlight)

    def curve(tones: Tensor) -> Tensor:
        tones = expose(tones, gain, 1.2)
        return tones * (1 + (fill - 1) * (1 - tones) * (-tones / _FILL_REACH).exp())

    value = scene.amax(1, keepdim=True).clamp(min=1e-4)
    # By channel, lights fade to white; by the largest channel, they stay garish. So half of each.
    return (curve(scene) + scene * curve(value) / value) / 2


def quantile(planes: Tensor, share: float) -> Tensor:
    """Of each sample, shaped to broadcast against a batch."""
    return planes.flatten(1).quantile(share, 1)[:, None, None, None]


def lamps(chance: Chance, side: int, count: int = 3) -> Tensor:
    """Saturated cores in halos: mostly warm or white, sometimes neon."""
    axis = torch.linspace(0, 1, side, device=chance.device)
    across = axis - chance.uniform(channels=count)
    down = axis[:, None] - chance.uniform(channels=count)
    distance = (across.square() + down.square()) / chance.log_uniform(0.006, 0.07, count).square()
    light = (chance.uniform(-2, 4, count).clamp(min=0) / (1 + distance) ** 1.5).sum(1, keepdim=True)
    warm = _warm(chance.uniform(-0.05, 0.5))
    return (light * torch.where(chance.happens(0.25), chance.uniform(0.1, 1, 3), warm)).clamp(max=1)


def patches(chance: Chance, side: int, cells: int, threshold: Tensor) -> Tensor:
    """A random mask of a few large shapes, with edges from soft to sharp."""
    field = smooth_noise(chance, side, cells)
    return torch.sigmoid((field - threshold) * chance.log_uniform(3, 60))


def smooth_noise(chance: Chance, side: int, cells: int) -> Tensor:
    return F.interpolate(chance.normal(1, cells, cells), (side, side), mode="bicubic")


def _warm(warmth: Tensor) -> Tensor:
    """Factors for red, green and blue, the largest of them 1. Below zero, the light is cold."""
    factors = torch.exp(-warmth * torch.arange(3, device=warmth.device)[:, None, None])
    return factors / factors.amax(1, keepdim=True)
