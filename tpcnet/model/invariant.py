"""The colour invariant W: an edge map that does not depend on how much light there is."""

import math
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tpcnet.core.config import INVARIANT_BOUND

GAUSSIAN_COLOUR_MODEL = ((0.06, 0.63, 0.27), (0.3, 0.04, -0.35), (0.34, -0.6, 0.17))
EPSILON = 1e-5


def log_normalise(energy: Tensor) -> Tensor:
    normalised = F.instance_norm(torch.log(energy + EPSILON), eps=EPSILON)
    return normalised.clamp(-INVARIANT_BOUND, INVARIANT_BOUND)


def _radius_for(sigma: float) -> int:
    return math.ceil(3 * sigma + 0.5)


class ColourInvariant(nn.Module):
    mix: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.zeros(1))
        mix = torch.tensor(GAUSSIAN_COLOUR_MODEL)[:, :, None, None]
        self.register_buffer("mix", mix, persistent=False)
        # The filters' size follows a weight. Held as a plain number, it lets the network export.
        self.radius = _radius_for(sigma=1.0)
        self.register_load_state_dict_post_hook(_update_radius_after_load)

    def sigma(self) -> Tensor:
        return 2 ** self.scale.clamp(-2.5, 2.5)

    def update_radius(self) -> None:
        self.radius = _radius_for(self.sigma().item())

    def train(self, mode: bool = True) -> Self:
        self.update_radius()
        return super().train(mode)

    def filters(self) -> Tensor:
        """The Gaussian, its vertical derivative and its horizontal one, as 3x1xKxK."""
        # Made on the weights' device: a CUDA graph cannot capture a copy from the host.
        taps = torch.arange(-self.radius, self.radius + 1, device=self.scale.device).to(self.scale)
        bell = torch.exp(-0.5 * (taps / self.sigma()).square())
        gaussian = torch.outer(bell, bell) / bell.sum().square()
        derivative = -taps[:, None] * gaussian
        derivative = derivative / derivative.abs().sum()
        return torch.stack([gaussian, derivative, derivative.T])[:, None]

    def forward(self, image: Tensor) -> Tensor:
        if self.training:
            self.update_radius()
        planes, filters = F.conv2d(image, self.mix), self.filters()
        intensity = F.conv2d(planes[:, :1], filters[:1], padding=self.radius)
        derivatives = F.conv2d(
            planes, filters[1:].repeat(3, 1, 1, 1), padding=self.radius, groups=3
        )
        return log_normalise((derivatives / (intensity + EPSILON)).square().sum(1, keepdim=True))


def _update_radius_after_load(module: ColourInvariant, _incompatible_keys: object) -> None:
    module.update_radius()
