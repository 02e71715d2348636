"""Taking the two streams apart with 1×1 convolutions that select channels.

In channels-last memory a Split copies a few bytes for each pixel, which is slower than a narrow
convolution.
"""

import torch
from torch import Tensor, nn

from tpcnet.export.rewrites.kernels import fixed_conv
from tpcnet.model.blocks import ReflectedLight
from tpcnet.model.physics import LightAtCamera

_WIDE = 64


def select_reflected_light(module: ReflectedLight) -> nn.Module | None:
    return SelectedProduct(module) if module.channels < _WIDE else None


class SelectedProduct(nn.Module):
    def __init__(self, module: ReflectedLight | LightAtCamera) -> None:
        super().__init__()
        self.light, self.reflectivity = map(fixed_conv, torch.eye(2 * module.channels).chunk(2))

    def forward(self, streams: Tensor, alpha: Tensor | None = None) -> Tensor:
        reflectivity = self.reflectivity(streams)
        if alpha is not None:
            reflectivity = alpha * (reflectivity - 0.5) + 0.5  # Eq. 3, rearranged
        return self.light(streams) * reflectivity
