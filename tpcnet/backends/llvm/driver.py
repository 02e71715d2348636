"""The compiled loop that takes a stage's steps down the image together, and its tables."""

from enum import IntEnum, auto

from tpcnet.backends.llvm.ir import Function, Value
from tpcnet.backends.llvm.program import MARGIN

DRIVER = "drive"
MOST_ARRAYS, _MOST_ROWS = 12, 128


class _FromZero(IntEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return count


class StepField(_FromZero):
    """A step's record, in 64-bit words. Pitches are the bytes from one plane to the next."""

    KERNEL = auto()
    LEVEL = auto()
    LAG = auto()  # at time t it makes the row that starts at image row t − lag
    FIRST = auto()
    STOP = auto()
    PLANES = auto()
    PAIRS = auto()  # of channels
    WIDTH = auto()
    ROUNDED_WIDTH = auto()
    FINER_PITCH = auto()
    PITCH = auto()
    COARSER_PITCH = auto()
    ROW_COUNT = auto()
    ROWS = auto()  # its output's record, and then those of its reads
    ARRAYS = auto()


class RowField(_FromZero):
    ADDRESS = auto()
    BYTES = auto()
    RING = auto()  # how many rows the buffer holds
    OFFSET = auto()
    LEVEL = auto()
    HEIGHT = auto()
    CLAMPED = auto()


STEP_WORDS = StepField.ARRAYS + MOST_ARRAYS


def word(record: Value, index: int, kind: str = "i64") -> Value:
    return (record + 8 * index).load(kind, fixed=True)


def driver() -> Function:
    """Takes the steps' records, their count, the times to run from and to, and a row of zeros."""
    code = Function(DRIVER, "ptr", "i64", "i64", "i64", "ptr")
    records, count, start, stop, zeros = code.arguments
    rows = code.reserve(f"[{_MOST_ROWS} x ptr]")
    with code.loop(stop, start=start) as time, code.loop(count) as index:
        step = records + index * (8 * STEP_WORDS)
        level, top = word(step, StepField.LEVEL), time - word(step, StepField.LAG)
        y = top >> level
        wanted = y.compare("sge", word(step, StepField.FIRST)) & (y < word(step, StepField.STOP))
        with code.when(wanted & top.compare("eq", y << level)):
            with code.loop(word(step, StepField.ROW_COUNT)) as read:
                record = word(step, StepField.ROWS, "ptr") + read * (8 * len(RowField))
                (rows + read * 8).store(_address(record, top, zeros))
            kernel = word(step, StepField.KERNEL, "ptr")
            code.lines.append(f"call void {kernel.name}({rows}, {y}, {step})")
            # Memory is shared among tensors, so each row clears its own margins.
            margin = code.constant(f"<{MARGIN} x i32>", 0)
            with code.loop(word(step, StepField.PLANES)) as plane:
                lanes = rows.load("ptr") + plane * word(step, StepField.PITCH)
                (lanes + -4 * MARGIN).store(margin)
                (lanes + word(step, StepField.ROUNDED_WIDTH) * 4).store(margin)
    return code


def _address(record: Value, top: Value, zeros: Value) -> Value:
    address, size, ring, offset, level, height, clamped = (
        word(record, field, "ptr" if field is RowField.ADDRESS else "i64") for field in RowField
    )
    asked = (top + offset) >> level
    row = asked.clip(0, height - 1)
    inside = row.compare("eq", asked) | (clamped > 0)
    return inside.choose(address + row.apply("urem", ring) * size, zeros)
