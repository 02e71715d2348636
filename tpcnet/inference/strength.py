"""Less or more brightening than the network gives."""

import numpy as np

from tpcnet.core.pixels import Image, to_unit
from tpcnet.errors import TPCNetError

MAX_STRENGTH = 3.0


def check_strength(strength: float) -> float:
    if not 0 <= strength <= MAX_STRENGTH:
        raise TPCNetError(
            f"the strength must be from 0 (unchanged) to {MAX_STRENGTH:g}, not {strength}; "
            "1 is the network's own result"
        )
    return strength


def apply_strength(original: Image, enhanced: Image, strength: float) -> Image:
    """Below 1, a blend with the original. Above 1, a curve that keeps hue and never clips."""
    dark, bright = to_unit(original), to_unit(enhanced).clip(0, 1)
    if strength <= 1:
        blend: Image = dark + np.float32(strength) * (bright - dark)
        return blend
    value = np.maximum(bright.max(-1, keepdims=True), np.float32(1e-4))
    lifted: Image = bright * ((1 - (1 - value) ** np.float32(strength)) / value)
    return lifted
