"""The records of a plan, in 64-bit words, and how generated code reads and writes them.

A link is the distance in bytes from its record to another, so a plan works wherever it is copied
to. A list is a count, and then that many links. Fields under "for a size" are `layout`'s to fill.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum, IntFlag, auto

from tpcnet.compiler.cpu.ir import Value

MARGIN = 16  # zero lanes on either side of each plane: a convolution's padding
LINE = 64  # bytes


class Purpose(IntFlag):
    """What a call wants."""

    EVERYTHING = auto()
    RESULT = auto()  # with all statistics given, as in a tile
    FIRST_SCALE = auto()  # the statistics up to there


class _FromZero(IntEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return count


class Picture(_FromZero):
    """The caller's image. Strides are in bytes. `engines/src/fused.cpp` passes these too."""

    ADDRESS = auto()
    ROW_STRIDE = auto()
    COLUMN_STRIDE = auto()
    CHANNEL_STRIDE = auto()
    HEIGHT = auto()
    WIDTH = auto()
    VALUE_BYTES = auto()


class Header(_FromZero):
    BUFFERS = auto()  # each after those that lie below it
    STAGES = auto()
    # For a size. Memory holds a row of zeros, then whole tensors, then each strip's rings.
    HEIGHT = auto()
    WIDTH = auto()
    STRIPS = auto()
    WHOLES_START = auto()
    RINGS_START = auto()
    RINGS_BYTES = auto()
    # For a call. The vectors are those of `graph.statistics`, and may be null.
    MEMORY = auto()
    MEASURED = auto()
    HELD = auto()
    MIX = auto()
    NOT_FINITE = auto()
    PURPOSE = auto()


# The header goes on with two pictures, and the 16 floats of `graph.grid`.
SOURCE = len(Header)
RESULT = SOURCE + len(Picture)
GRID = RESULT + len(Picture)
HEADER_WORDS = GRID + 8


class Buffer(_FromZero):
    PLANES = auto()
    LEVEL = auto()
    RING = auto()  # how many rows each strip holds, or 0 for the whole tensor
    SUMS_BYTES = auto()
    BELOW = auto()  # the buffers that must end before it starts
    # For a size.
    START = auto()
    END = auto()
    PITCH = auto()  # bytes from one plane to the next
    ROW_BYTES = auto()
    ROWS = auto()
    HEIGHT = auto()


class Stage(_FromZero):
    STEPS = auto()
    STATISTICS = auto()
    BEFORE = auto()  # how long before a strip's first row any step starts
    AFTER = auto()


class Step(_FromZero):
    KERNEL = auto()
    LEVEL = auto()
    LAG = auto()  # at time t it makes the row that starts at image row t − lag
    BEFORE = auto()  # image rows that it makes beyond its strip
    AFTER = auto()
    PURPOSES = auto()  # a call for any other skips it
    PLANES = auto()
    PAIRS = auto()  # of channels
    ROWS = auto()  # its output's, and then those that it reads
    # For a size.
    WIDTH = auto()
    ROUNDED_WIDTH = auto()
    FINER_PITCH = auto()
    PITCH = auto()
    COARSER_PITCH = auto()
    ARRAYS = auto()  # and on


class Read(_FromZero):
    BUFFER = auto()
    PLANE = auto()
    OFFSET = auto()
    CLAMPED = auto()


class Statistic(_FromZero):
    SUMS = auto()
    START = auto()  # in the vector of all statistics
    CHANNELS = auto()  # 0 for the instance norm
    # The instance norm's floats.
    EPSILON = auto()
    MEAN = auto()
    DEVIATION = auto()
    # An attention block's.
    PER_HEAD = auto()
    TEMPERATURE = auto()
    PROJECTION = auto()  # tile × channel × 16 floats
    PACKED = auto()
    TILES = auto()
    TILE = auto()
    TABLE = auto()  # the mixing's
    FIRST_WEIGHT = auto()  # these three count the table's 32-bit words
    TILE_STRIDE = auto()
    PLANE_STRIDE = auto()


class Record:
    """`fixed` promises that nothing writes to it while the function runs."""

    def __init__(self, address: Value, fixed: bool = False) -> None:
        self.address, self._fixed = address, fixed

    def __getitem__(self, field: int) -> Value:
        return (self.address + 8 * field).load("i64", self._fixed)

    def __setitem__(self, field: int, value: Value) -> None:
        (self.address + 8 * field).store(value)

    def pointer(self, field: int) -> Value:
        return (self.address + 8 * field).load("ptr", self._fixed)

    def link(self, field: int) -> "Record":
        return Record(self.address + self[field], self._fixed)

    def item(self, field: int, index: Value) -> "Record":
        items = self.link(field)
        entry = Record(items.address + index * 8, self._fixed)
        return Record(items.address + entry[1], self._fixed)

    def count(self, field: int) -> Value:
        return self.link(field)[0]

    @contextmanager
    def each(self, field: int) -> Iterator["Record"]:
        with self.address.code.loop(self.count(field)) as index:
            yield self.item(field, index)
