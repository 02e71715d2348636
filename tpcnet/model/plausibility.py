"""Whether weights make sense in a colour space, which the authors' files do not record."""

import numpy as np
import pyvips
import torch
from torch.nn import functional as F

from tpcnet.core.pixels import to_network
from tpcnet.core.sources import SAMPLE_PHOTO
from tpcnet.model.network import TPCNet

_CROP = (256, 192)  # the cup, in red, brown and white
_CELL = 8  # noise averages out in it
# docs/formats.md has what right and wrong colour spaces score.
_LEAST_GAIN, _LEAST_LIKENESS, _MOST_CLIPPED = 1.5, 0.6, 0.9


def enhances_sensibly(model: TPCNet) -> bool:
    """The sample photo comes out brighter, not burnt out, and with its own shapes and colours."""
    sample = pyvips.Image.jpegload_buffer(SAMPLE_PHOTO.read_bytes()).gravity("centre", *_CROP)
    dark = torch.from_numpy(to_network(np.asarray(sample.numpy())[None]))
    with torch.no_grad():
        result = (model(dark) / model.config.output_gain).clamp(0, 1)
    cells = F.avg_pool2d(torch.cat([dark, result]), _CELL).flatten(1)
    clipped = ((result < 1 / 255) | (result > 254 / 255)).float().mean()
    return bool(
        result.mean() >= _LEAST_GAIN * dark.mean()
        and torch.corrcoef(cells)[0, 1] >= _LEAST_LIKENESS
        and clipped <= _MOST_CLIPPED
    )
