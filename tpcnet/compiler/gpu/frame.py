"""What changes from one frame to the next. Kernels read it from memory, so a CUDA graph holds."""

from enum import IntEnum, auto


class Word(IntEnum):
    """The places in an array of 64-bit integers."""

    SOURCE = 0  # the image's address
    TARGET = auto()  # the result's, which has the same shape and type
    HEIGHT = auto()  # before padding
    WIDTH = auto()
    IS_BYTES = auto()  # and else FP32
    IS_INTERLEAVED = auto()  # N×H×W×3, with a clipped result; and else N×3×H×W
    SHARES_STATISTICS = auto()  # whether `held` and `mix` count
    NOT_FINITE = auto()  # the last kernel sets it


def ramp_place(level: int, axis: int) -> int:
    """Of a ramp's start in the vector of `graph.grid.grid_of`. Its step follows."""
    return 4 * level + 2 * axis
