"""The ends of the network, where tensors have one to three channels, as whole convolutions.

YCbCr is affine, so each direction is a 1×1 convolution. Joining brightness and chroma is adding
two convolutions whose unused outputs are zero.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from tpcnet.export.rewrites.kernels import fixed_conv, weight_of, zero_extend
from tpcnet.model.colour import ColourSpace, YCbCr
from tpcnet.model.network import Head


class AffineYCbCr(ColourSpace):
    def __init__(self, space: YCbCr) -> None:
        super().__init__()
        self.from_rgb, self.back = _affine_conv(space), _affine_conv(space.to_rgb)

    def forward(self, image: Tensor) -> Tensor:
        return self.from_rgb(image)

    def to_rgb(self, planes: Tensor) -> Tensor:
        return self.back(planes)


def sum_head(head: Head) -> nn.Module | None:
    return None if head.chroma is None else SummedHead(head, head.chroma)


class SummedHead(nn.Module):
    def __init__(self, head: Head, chroma: nn.Conv2d) -> None:
        super().__init__()
        shifts = (0, 1) if head.brightness_first else (2, 0)
        self.brightness, self.chroma = (
            fixed_conv(zero_extend(weight_of(conv), 3).roll(shift, 0), replicate=True)
            for conv, shift in zip((head.brightness, chroma), shifts, strict=True)
        )

    def forward(self, planes: Tensor, light: Tensor, colour: Tensor) -> Tensor:
        return planes + (self.brightness(light) + self.chroma(colour))


def _affine_conv(transform: Callable[[Tensor], Tensor]) -> nn.Conv2d:
    primaries = torch.eye(3, dtype=torch.float64)[:, :, None, None]
    offset = transform(torch.zeros_like(primaries[:1]))
    return fixed_conv((transform(primaries) - offset).transpose(0, 1), offset.flatten())
