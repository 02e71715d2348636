"""Structural similarity, as a metric and as a loss."""

import torch
from torch import Tensor
from torch.nn import functional as F


def blur(images: Tensor, taps: Tensor) -> Tensor:
    """A separable filter, over valid positions only."""
    channels = images.shape[1]
    kernel = taps.to(images).expand(channels, 1, 1, -1)
    across = F.conv2d(images, kernel, groups=channels)
    return F.conv2d(across, kernel.transpose(2, 3), groups=channels)


def ssim(first: Tensor, second: Tensor) -> Tensor:
    """Mean SSIM of images in [0, 1]: an 11×11 Gaussian window, valid positions, per channel."""
    window = torch.softmax(-torch.arange(-5, 6, device=first.device).square() / (2 * 1.5**2), 0)
    moments = torch.cat([first, second, first.square() + second.square(), first * second], 1)
    mean_a, mean_b, squares, product = blur(moments, window).chunk(4, 1)
    mean_product, mean_squares = mean_a * mean_b, mean_a.square() + mean_b.square()
    luminance = (2 * mean_product + 0.01**2) / (mean_squares + 0.01**2)
    structure = (2 * (product - mean_product) + 0.03**2) / (squares - mean_squares + 0.03**2)
    return (luminance * structure).mean()
