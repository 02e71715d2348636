"""Video without flicker: what the network takes from a whole frame is smoothed over time.

No pixel of one frame ever reaches another, so motion leaves no ghost. The frame is judged in cells,
by majority: a fade or a cut changes most of them, and is followed. A lamp or a passer-by changes a
few, and must not move the others.
"""

import math
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tpcnet.backends.contract import Runner, Task
from tpcnet.core.pixels import Array, Image, from_network, to_network, to_unit

Value = TypeVar("Value", float, Array)

_CELLS = 12  # along each side
_LEVEL = 1 / 255
_STILL_MIX = 0.06  # the share of each new frame, in a still scene
# Each pair runs from what is ignored to what is followed at once. The first two are relative.
_TYPICAL_CHANGE = (0.04, 0.14)  # of the median cell
_FADE = (0.01, 0.05)  # of the light; noise cancels in it, and the network is most sensitive to it
_NEW_SHARE = (0.27, 0.35)  # of the cells
_NEW_CELL = 0.25  # a cell that changes by this much shows something else
_SUDDEN = 2.5  # times the usual step: a cut, even between scenes that look alike
_SMALL_LAMP = 0.007  # this share of new cells halves the pace, since it pulls the statistics far
_LEAST_PACE = 0.003
_UNSEEN_STEP = 0.45 * _LEVEL  # of the result's mean, in one frame
_LARGEST_GAIN = 1.03
_FARTHEST_INVARIANT = 4.0  # in deviations


class Steadier:
    """Holds the state of one video."""

    def __init__(self) -> None:
        self._shape: tuple[int, ...] = ()
        # The cells of the last frame and of its result, and those that the statistics stand for.
        self._last = self._result = self._scene = np.zeros((), np.float32)
        self._unmoved = np.ones((), bool)
        self._statistics: Array | None = None
        self._backend = ""  # that measured them
        self._gains: Array = np.ones(3, np.float32)
        self._pace = _STILL_MIX  # the mix while the scene stays the same
        self._usual_step = _TYPICAL_CHANGE[0]  # of the median cell, from noise or motion
        self._fade = 0.0  # how far the light has moved from what the statistics stand for
        self._mix = self._level_mix = 1.0  # how much this frame counts against those before it

    def look_at(self, frame: Image) -> None:
        """Decides how far to follow this H×W×3 frame."""
        cells = _cell_means(frame, max(1, len(frame) // 240))
        if frame.shape != self._shape:  # the statistics are sums over the pixels
            self._shape, self._statistics, self._last = frame.shape, None, cells
            self._start_again()
            return
        self._unmoved = _unmoved(self._last, cells)
        self._fade += _brightening(self._last[self._unmoved], cells[self._unmoved])
        steps = _changes(self._last, cells)
        step, new_share = _median(steps), float(np.mean(steps > _NEW_CELL))
        is_cut = step > max(_TYPICAL_CHANGE[0], _SUDDEN * self._usual_step)
        self._usual_step = max(step, 0.8 * self._usual_step)
        typical = _median(_changes(self._scene, cells))
        novelty = max(float(is_cut), _ramp(typical, _TYPICAL_CHANGE), _ramp(new_share, _NEW_SHARE))
        self._pace = max(_LEAST_PACE, min(self._pace, _STILL_MIX / (1 + new_share / _SMALL_LAMP)))
        self._mix = _blend(self._pace, 1.0, max(novelty, _ramp(abs(self._fade), _FADE)))
        self._level_mix = _blend(_STILL_MIX, 1.0, novelty)
        self._last, self._scene = cells, _blend(self._scene, cells, self._mix)
        self._fade *= 1 - self._mix

    def enhance(self, frame: Image, runner: Runner) -> Image:
        """With smoothed statistics. Gives unclipped floats."""
        held, mix = self._statistics, self._mix
        # A backend may keep statistics in its own order. `level` hides the step when it changes.
        if held is None or runner.choice.backend != self._backend:
            held, mix = np.zeros(runner.statistics_parts().length, np.float32), 1.0
        batch = to_network(frame[None])
        result, measured = runner.run(Task.MEASURE, batch, held, np.full_like(held, mix))
        if mix < 1 and not _suits(_blend(held, measured, mix), measured):
            self._start_again()
            result, measured = runner.run(Task.MEASURE, batch, held, np.full_like(held, mix := 1.0))
        self._statistics, self._backend = _blend(held, measured, mix), runner.choice.backend
        return from_network(result, *frame.shape[:2])[0]

    def level(self, result: Image) -> Image:
        """Noise moves the mean through the local layers too, so the mean is smoothed as well."""
        result = to_unit(result)
        cells, gains = _cell_means(result), np.ones(3, np.float32)
        if self._level_mix < 1 and self._unmoved.any():
            before, now = (each[self._unmoved].mean(0).clip(1e-4) for each in (self._result, cells))
            gains = _blend(before * self._gains, now, self._level_mix) / now
            gains = gains.clip(1 / _LARGEST_GAIN, _LARGEST_GAIN)
            # A lamp that stays on is adapted to as fast as goes unseen.
            self._pace *= 1.15 if np.abs(now - before).mean() < _UNSEEN_STEP else 0.6
        self._result, self._gains = cells, gains
        levelled: Image = result * gains
        return levelled

    def _start_again(self) -> None:
        self._scene, self._fade, self._mix, self._level_mix = self._last, 0.0, 1.0, 1.0


def _blend(old: Value, new: Value, mix: float) -> Value:
    return new if mix == 1 else old + (new - old) * mix


def _ramp(value: float, ends: tuple[float, float]) -> float:
    return float(np.interp(value, ends, [0, 1]))


def _median(values: Array) -> float:
    """NumPy's own takes twenty times as long on so few values."""
    return float(np.sort(values)[len(values) // 2])


def _lit(before: Array, now: Array) -> Array:
    """The cells that have a vote. Black bars round the picture must not outvote a cut."""
    lit: Array = np.maximum(before, now).max(-1) > 0.02 * _LEVEL
    return lit if lit.any() else ~lit


def _changes(before: Array, now: Array) -> Array:
    """Of each lit cell, relative to its light. The darkest, mostly noise, take the median's."""
    lit = _lit(before, now)
    before, now = before[lit], now[lit]
    light = (before + now).mean(1) / 2
    changes: Array = np.abs(now - before).mean(1) / (light.clip(_median(light)) + _LEVEL)
    return changes


def _unmoved(before: Array, now: Array) -> Array:
    """The cells that changed no more than most. The network spreads a change to the neighbours."""
    steps = np.abs(now - before).mean(2)
    moved = steps > 4 * _median(steps[_lit(before, now)]) + _LEVEL
    return ~np.asarray(sliding_window_view(np.pad(moved, 1), (3, 3)).any((2, 3)))


def _brightening(before: Array, now: Array) -> float:
    if not now.size:
        return 0.0
    return math.log((now.mean() + 0.1 * _LEVEL) / (before.mean() + 0.1 * _LEVEL))


def _suits(used: Array, measured: Array) -> bool:
    """Cells do not show texture, but the invariant's mean and deviation, which come first, do."""
    distance = np.abs(used[:2] - measured[:2]).sum() / min(used[1], measured[1])
    return bool(np.isfinite(measured).all() and distance <= _FARTHEST_INVARIANT)


def _cell_means(image: Image, row_step: int = 1) -> Array:
    """The mean colour of each cell, from 0 to 1, in which noise has averaged out."""
    sample = image[::row_step]
    down, across = (
        np.arange(min(_CELLS, side) + 1) * side // min(_CELLS, side) for side in sample.shape[:2]
    )
    bands = np.array([sample[top:end].sum(0, np.float32) for top, end in pairwise(down)])
    white = 1 if image.dtype.kind == "f" else np.iinfo(image.dtype).max
    totals = np.outer(np.diff(down), np.diff(across))[..., None] * white
    return np.asarray(np.add.reduceat(bands, across[:-1], 1) / totals, np.float32)
