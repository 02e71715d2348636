"""Re-exposing well-lit photos, whose brightness is largely the photographer's whim."""

import torch
from torch import Tensor

_RIDGE = 10.0  # worth ten pairs: a small set gets one brightness for all
_FLOOR = 1e-3  # keeps the logarithm of a black frame finite
_PIXELS = (1, 2, 3)


def expose(image: Tensor, gain: Tensor, knee: float = 2.2) -> Tensor:
    """`gain` in the shadows, while white stays white. The higher the knee, the later it bends."""
    return gain * image / (1 + (gain**knee - 1) * image**knee) ** (1 / knee)


def evening_gains(dark: Tensor, lit: Tensor, spread: float) -> Tensor:
    """For `expose`: what leaves a set's log brightness within `spread` of a rule fitted to it.

    What a few statistics of the dark frame cannot predict, the network can learn only by
    recognising the room, which does harm in any other room.
    """
    level = dark.mean(_PIXELS) + _FLOOR
    contrast, saturation = dark.mean(1).std((1, 2)) / level, dark.amax(1).mean((1, 2)) / level
    cues = torch.stack([level.log(), level.log().square(), contrast, saturation], 1)
    cues = (cues - cues.mean(0)) / (cues.std(0, correction=0) + _FLOOR)
    brightness = (lit.mean(_PIXELS) + _FLOOR).log()
    ridge = _RIDGE * torch.eye(cues.shape[1], device=cues.device)
    centred = brightness - brightness.mean()
    whim = centred - cues @ torch.linalg.solve(cues.T @ cues + ridge, cues.T @ centred)
    wanted = brightness - whim * (1 - spread / whim.std(correction=0).clamp(min=spread))

    gains = torch.ones_like(level)[:, None, None, None]
    for _ in range(8):  # the curve holds highlights back, so one division falls short
        reached = (expose(lit, gains).mean(_PIXELS) + _FLOOR).log()
        gains = (gains * (wanted - reached).exp().view_as(gains)).clamp(0.4, 2.5)
    return gains
