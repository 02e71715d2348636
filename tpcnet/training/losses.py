"""The paper's four losses, each in RGB and in the model's colour space."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tpcnet.evaluation.backbones import vgg16
from tpcnet.evaluation.ssim import blur, ssim
from tpcnet.model.colour import HSV, RGB, ColourSpace, Lab, YCbCr
from tpcnet.model.network import Stage, TPCNet
from tpcnet.model.physics import ReflectivityEstimator
from tpcnet.training.recipe import Recipe

_SAFE_PEAK = 12.0
_EDGE_TAPS = (0.05, 0.25, 0.4, 0.25, 0.05)
_PLANE_RANGES: dict[type, tuple[float, ...]] = {Lab: (100.0,), HSV: (2 * torch.pi, 1.0, 1.0)}


def laplacian(images: Tensor) -> Tensor:
    """The finest level of a Laplacian pyramid."""
    taps = torch.stack([images.new_full((), tap) for tap in _EDGE_TAPS])  # no copy from the host

    def smooth(level: Tensor) -> Tensor:
        return blur(F.pad(level, (2, 2, 2, 2), mode="replicate"), taps)

    coarse = torch.zeros_like(images)
    coarse[..., ::2, ::2] = 4 * smooth(images)[..., ::2, ::2]
    return images - smooth(coarse)


class PerceptualLoss(nn.Module):
    """Distance between VGG features. VGG16 stands in for the paper's VGG19."""

    def __init__(self) -> None:
        super().__init__()
        self.features = vgg16(stages=4)

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        levels = zip(self.features(output), self.features(target), strict=True)
        return torch.stack([F.mse_loss(*pair) for pair in levels]).sum()


class PeakWatch:
    """Measures, during each forward pass, how far the two streams rise above a safe size."""

    def __init__(self, model: TPCNet) -> None:
        self._excesses: list[Tensor] = []
        for module in model.modules():
            if isinstance(module, Stage | ReflectivityEstimator):
                module.register_forward_hook(self._measure)

    def take(self) -> Tensor:
        excesses, self._excesses = self._excesses, []
        return torch.stack(excesses).sum()

    def _measure(self, _module: nn.Module, _inputs: object, output: Tensor | tuple[Tensor]) -> None:
        streams = output[0] if isinstance(output, tuple) else output
        peaks = streams.permute(0, 2, 3, 1).flatten(1).abs().max(1).values.float()
        self._excesses.append(peaks.clamp(min=_SAFE_PEAK).div(_SAFE_PEAK).log().mean())


class Loss(nn.Module):
    ranges: Tensor

    def __init__(self, recipe: Recipe, space: ColourSpace) -> None:
        super().__init__()
        self.recipe, self.space = recipe, space
        self.perceptual = PerceptualLoss() if recipe.perceptual else None
        # Planes are brought to a range of about 1, so that one weight serves every space.
        ranges = torch.tensor(_PLANE_RANGES.get(type(space), (1.0,)))
        self.register_buffer("ranges", ranges[:, None, None])

    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        space, ranges = self.space, self.ranges
        # Only the linear colour spaces are defined outside [0, 1].
        in_range = output if isinstance(space, YCbCr | RGB) else output.clamp(1e-4, 1)
        in_planes = self._distance(space(in_range) / ranges, space(target).detach() / ranges)
        red, green, blue = (output - target).unbind(1)
        tint = self.recipe.tint * (green - (red + blue) / 2).abs().mean()
        return self._distance(output, target) + self.recipe.colour_space_share * in_planes + tint

    def _distance(self, output: Tensor, target: Tensor) -> Tensor:
        recipe = self.recipe
        total = recipe.l1 * F.l1_loss(output, target)
        if recipe.rms:
            squares = (output - target).square().mean((1, 2, 3))
            total = total + recipe.rms * (squares + 1e-5).sqrt().mean()
        if recipe.ssim:
            total = total + recipe.ssim * (1 - ssim(output, target))
        if recipe.edge:
            total = total + recipe.edge * laplacian(output - target).square().mean()
        if self.perceptual is not None:
            total = total + recipe.perceptual * self.perceptual(output, target)
        return total
