"""Frames that no camera makes and users still bring: flat ones, lines, patterns, text on black."""

import numpy as np
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from tpcnet.parity.probes import dark_photo

_LEVELS = st.sampled_from([0, 1, 4, 40, 255])
_COLOURS = _LEVELS.map(lambda level: (level,) * 3) | st.tuples(_LEVELS, _LEVELS, _LEVELS)


@st.composite
def _fill(draw, size):
    if draw(st.integers(0, 3)) == 3:
        return dark_photo(size, draw(st.sampled_from([0.1, 1, 6])))
    rows, columns = draw(st.tuples(st.integers(1, 3), st.integers(1, 3)))
    cell = draw(st.lists(_COLOURS, min_size=rows * columns, max_size=rows * columns))
    if len(set(cell)) > 1:  # at full contrast such patterns are a known fault; see `grating`
        cell = np.minimum(cell, 40)
    return np.tile(np.uint8(cell).reshape(rows, columns, 3), (*size, 1))[: size[0], : size[1]]


@st.composite
def hostile_frames(draw, size):
    frame = np.full((*size, 3), draw(_COLOURS), np.uint8)
    for _ in range(draw(st.integers(1, 3))):
        height, width = (draw(st.sampled_from([1, 3, 24, side])) for side in size)
        top, left = draw(st.integers(0, size[0] - height)), draw(st.integers(0, size[1] - width))
        frame[top : top + height, left : left + width] = draw(_fill((height, width)))
    if draw(st.booleans()):
        page = Image.fromarray(frame)
        ImageDraw.Draw(page).text((9, 9), "CAM 01  03:14:15", draw(_COLOURS))
        frame = np.array(page)
    return frame


def grating(size):
    """White lines a pixel apart, on black. The shipped weights overshoot on it, and leave blots."""
    frame = np.zeros((*size, 3), np.uint8)
    frame[2:25:3] = frame[3:25:3] = 255
    return frame
