"""Deep shadows in a photo, and the local tone map that is their target."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tpcnet.training.data.chance import Chance
from tpcnet.training.data.exposure import expose
from tpcnet.training.data.night import lift_shadows

_RADIUS = 5  # pixels: small enough that the network can do the same on a photo of any size
_TEXTURE = 0.3  # a spread of log brightness below this is texture; above it is an edge of light
_BLACK = 0.02


def tone_map(scene: Tensor) -> Tensor:
    """`lift_shadows`, with the contrast given back to the textures that its curve flattens."""
    lifted = lift_shadows(scene)
    before, after = _log_brightness(scene), _log_brightness(lifted)
    gain = after - before
    return expose(lifted, (_smoothed_within_edges(gain, before) - gain).exp())


def shade(photo: Tensor, chance: Chance) -> Tensor:
    """As against the light: the highlights stay, and all else sinks, with its texture and hue."""
    brightness = _log_brightness(photo)
    light = _smoothed_within_edges(brightness, brightness)
    below = (light.amax((2, 3), keepdim=True) - chance.uniform(0, 0.5) - light).clamp(min=0)
    depth = chance.uniform(0.3, 1.7)
    sunk = depth * (below * chance.uniform(0.6, 1.6) / depth).tanh()
    return photo * (-sunk).exp() * chance.log_uniform(0.6, 1.3).clamp(max=1)


def _log_brightness(image: Tensor) -> Tensor:
    return (image.mean(1, keepdim=True) + _BLACK).log()


def _smoothed_within_edges(plane: Tensor, guide: Tensor) -> Tensor:
    """A guided filter (He, Sun and Tang, 2010)."""

    def local(*planes: Tensor) -> tuple[Tensor, ...]:
        means = torch.cat(planes, 1)
        for reach in ((_RADIUS, 0), (0, _RADIUS)):
            window = 2 * reach[0] + 1, 2 * reach[1] + 1
            means = F.avg_pool2d(means, window, 1, reach, count_include_pad=False)
        return means.split(1, 1)

    mean, mean_guide, product, square = local(plane, guide, plane * guide, guide.square())
    slope = (product - mean * mean_guide) / (square - mean_guide.square() + _TEXTURE**2)
    slope, offset = local(slope, mean - slope * mean_guide)
    return slope * guide + offset
