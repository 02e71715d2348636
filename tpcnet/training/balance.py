"""Rescaling trained weights so that the colour features fit FP16.

A guided block normalises both its input and that input plus its attention. So training is free
to let them grow, and does, past 65504. Scaling the two alike changes nothing that follows.
"""

import copy
import math

import torch
from torch import nn

from tpcnet.model import TPCNet
from tpcnet.model.layers import Up

_LARGEST_FEATURE = 1024


@torch.no_grad()
def balanced(model: TPCNet) -> TPCNet:
    """A copy that computes the same, with factors that are powers of two."""
    model = copy.deepcopy(model).cpu().eval()
    if not model.config.has("cam"):
        return model
    resamplers = [*model.down_colour, *model.up_colour]
    readers = [*list(model.encoder)[1:], model.middle, *model.decoder]
    for resampler, stage, peak in zip(resamplers, readers, _peaks(model, resamplers), strict=True):
        if not _LARGEST_FEATURE < peak < math.inf:
            continue
        factor = 2.0 ** -math.ceil(math.log2(peak / _LARGEST_FEATURE))
        resampler.get_parameter("conv.weight").mul_(factor)
        if isinstance(resampler, Up):
            resampler.merge.weight.chunk(2, 1)[1].mul_(factor)  # the half that reads the skip
        for name in ("position", "project"):
            stage.get_parameter(f"cam.attention.{name}.weight").mul_(factor)
    return model


def _peaks(model: TPCNet, modules: list[nn.Module]) -> list[float]:
    """On noise from dark to bright. Each module follows a norm, so the input matters little."""
    peaks: list[float] = []
    hooks = [
        module.register_forward_hook(lambda _, __, output: peaks.append(output.abs().max().item()))
        for module in modules
    ]
    noise = torch.rand(3, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    model(noise * torch.tensor([0.02, 0.2, 1])[:, None, None, None])
    for hook in hooks:
        hook.remove()
    return peaks
