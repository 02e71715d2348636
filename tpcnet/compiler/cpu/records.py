"""The records of a plan, in 64-bit words, and how generated code reads and writes them.

A record is a row of words, whose meanings the classes here list. A link to another record is the
distance to it in bytes, so a plan works wherever it is copied to. A list is a count followed by
that many links. `plan` fills most fields once; `layout` fills those marked "for a size" or "for a
call" before each run.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum, IntFlag, auto

from tpcnet.compiler.cpu.ir import Value

MARGIN = 16  # zero lanes on either side of each plane: a convolution's padding
CACHE_LINE = 64  # bytes
MOST_ROWS = 128  # that one step reads and writes


class Purpose(IntFlag):
    """What a call wants. It skips the steps that do not lead there."""

    EVERYTHING = auto()
    RESULT = auto()  # only the image: all statistics are given, as they are for a tile
    FIRST_SCALE = auto()  # only the statistics up to the encoder's first scale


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
    BUFFERS = auto()  # in order from the bottom of memory up
    STAGES = auto()
    # For a size. Memory holds a row of zeros, then whole tensors, then each strip's rings.
    HEIGHT = auto()
    WIDTH = auto()
    STRIPS = auto()
    WHOLES_START = auto()
    RINGS_START = auto()
    RINGS_BYTES = auto()
    # For a call. MEASURED, HELD and MIX point to the vectors of `graph.statistics`, or are null.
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
    BEFORE = auto()  # the most image rows that any step makes above its strip
    AFTER = auto()  # how far past the strip's last row the stage must run to finish all steps


class Step(_FromZero):
    KERNEL = auto()
    LEVEL = auto()
    LAG = auto()  # at time t it makes the row that starts at image row t − lag
    BEFORE = auto()  # how many image rows it makes above its strip, and below
    AFTER = auto()
    PURPOSES = auto()  # the `Purpose`s that it serves
    PLANES = auto()
    PAIRS = auto()  # of channels
    ROWS = auto()  # a list of `Read`s: the row that it writes, and then those that it reads
    # For a size.
    WIDTH = auto()
    ROUNDED_WIDTH = auto()
    FINER_PITCH = auto()
    PITCH = auto()
    COARSER_PITCH = auto()
    ARRAYS = auto()  # a link to each of its arrays, in this word and those after it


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
    PROJECTION = auto()  # bundle × channel × 16 floats
    PACKED = auto()
    BUNDLES = auto()
    BUNDLE = auto()
    TABLE = auto()  # of the convolution that applies the weights
    FIRST_WEIGHT = auto()  # these three count the table's 32-bit words
    BUNDLE_STRIDE = auto()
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
