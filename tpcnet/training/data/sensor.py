"""What a camera does to a dark scene: noise, then JPEG. On whole batches, on the device."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from tpcnet.model.colour import YCbCr
from tpcnet.training.data.chance import Chance

_BLOCK = 8


def add_noise(image: Tensor, strength: Tensor, chance: Chance) -> Tensor:
    """Shot and read noise, partly grey and partly blotchy, as after a camera's own denoiser."""
    size = image.shape[2:]
    blotches = F.interpolate(chance.normal(3, size[0] // 2, size[1] // 2), size, mode="bilinear")
    noise = torch.lerp(chance.normal(3, *size), 1.5 * blotches, chance.uniform())
    noise = torch.lerp(noise, chance.normal(1, *size), chance.uniform(0, 0.7))
    return image + strength * (0.1 + 6 * image).clamp(max=1).sqrt() * noise


def in_levels(image: Tensor, levels: int = 255) -> Tensor:
    return (image.clamp(0, 1) * levels).round() / levels


def compress(image: Tensor, quality: Tensor) -> Tensor:
    """JPEG's loss: 8×8 cosine coefficients, rounded more coarsely at higher frequencies."""
    index = torch.arange(_BLOCK, device=image.device)
    basis = torch.cos((2 * index + 1) * index[:, None] * math.pi / (2 * _BLOCK)) / 2
    basis[0] /= math.sqrt(2)
    # Planes through the standard's luma and chroma tables, scaled as libjpeg does above 50.
    frequency = index + index[:, None]
    luma, chroma = (10 + 8 * frequency).clamp(max=110), (17 + 16 * frequency).clamp(max=99)
    steps = torch.stack([luma, chroma, chroma]) * (100 - quality) / 50
    steps = steps.round().clamp(min=1)[:, :, None, None] / 255

    space = YCbCr()
    blocks = (space(image) - 0.5).unfold(2, _BLOCK, _BLOCK).unfold(3, _BLOCK, _BLOCK)
    blocks = basis.T @ ((basis @ blocks @ basis.T / steps).round() * steps) @ basis
    return space.to_rgb(blocks.transpose(3, 4).reshape(image.shape) + 0.5)
