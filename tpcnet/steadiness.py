"""Video without flicker: what the network takes from a whole frame is smoothed over time.

No pixel of one frame ever reaches another, so motion leaves no ghost.
"""

import numpy as np

from tpcnet.deploy.statistics import measuring, parts_of
from tpcnet.pixels import Image, from_network, to_network, to_unit
from tpcnet.runtime import Runtime

_CELLS = 12
_STILL_MIX = 0.06  # the share of each new frame, in a still scene
# Relative changes of the coarse picture: up to the first is noise, and from the second, a cut.
_NOISE, _CUT = 0.04, 0.2
_LARGEST_GAIN = 1.03


class Steadier:
    """Holds the state of one video."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._coarse: Image | None = None
        self._statistics: Image | None = None
        self._means: Image = np.zeros(3, np.float32)
        self._shape: tuple[int, ...] = ()
        self.mix = 1.0

    def look_at(self, frame: Image) -> None:
        """Sets `mix`: how much this H×W×3 frame counts against those before it."""
        coarse = _coarse(frame)
        if self._coarse is None or self._coarse.shape != coarse.shape:
            self._coarse, self.mix = coarse, 1.0
            return
        level = (coarse.mean() + self._coarse.mean()) / 2 + 1 / 255
        change = np.abs(coarse - self._coarse).mean() / level
        self.mix = float(np.interp(change, [_NOISE, _CUT], [_STILL_MIX, 1]))
        self._coarse = self._blend(self._coarse, coarse)

    def enhance(self, frame: Image) -> Image:
        """With smoothed statistics. Gives unclipped floats."""
        held = self._statistics
        if held is None or frame.shape != self._shape:  # they are sums over the pixels
            held = np.zeros(parts_of(self._runtime.bare_graph).length, np.float32)
            self._shape, self.mix = frame.shape, 1.0
        mix = np.full_like(held, self.mix)
        result, measured = self._runtime.form(measuring).run(to_network(frame[None]), held, mix)
        self._statistics = self._blend(held, measured)
        return from_network(result, *frame.shape[:2])[0]

    def level(self, result: Image) -> Image:
        """Noise moves the mean through the local layers too, so the mean is smoothed as well."""
        result = to_unit(result)
        means = np.array([result[..., index].mean() for index in range(3)]).clip(min=1e-4)
        gains = (self._blend(self._means, means) / means).clip(1 / _LARGEST_GAIN, _LARGEST_GAIN)
        self._means = means * gains
        levelled: Image = result * gains.astype(np.float32)
        return levelled

    def _blend(self, old: Image, new: Image) -> Image:
        blend: Image = old * (1 - self.mix) + new * self.mix
        return blend


def _coarse(frame: Image) -> Image:
    """The mean colour of each cell, in which noise has averaged out."""
    sample = frame[:: max(1, len(frame) // 240)]
    rows, columns = (max(1, side // _CELLS) for side in sample.shape[:2])
    sample = to_unit(sample[: len(sample) // rows * rows, : sample.shape[1] // columns * columns])
    strips = sample.reshape(-1, rows, *sample.shape[1:]).mean(1)
    cells: Image = strips.reshape(len(strips), -1, columns, 3).mean(2)
    return cells
