"""The generated code that fits a plan to one call: its size, its memory and its images."""

from tpcnet.compiler.cpu.ir import Function, Value, Variable
from tpcnet.compiler.cpu.records import (
    CACHE_LINE,
    GRID,
    MARGIN,
    RESULT,
    SOURCE,
    Buffer,
    Header,
    Picture,
    Purpose,
    Record,
    Stage,
    Step,
)
from tpcnet.core.config import SIDE_MULTIPLE

_LEAST_ROWS_PER_STRIP = 32  # threads repeat the rows at the edges of their strips


def fit(name: str, lanes: int) -> Function:
    """Takes the plan, a height, a width and a number of threads. Gives the bytes that it needs."""
    code = Function(name, "ptr", "i64", "i64", "i64")
    plan, threads = Record(code.arguments[0]), code.arguments[3]
    height, width = (_rounded_up(side, SIDE_MULTIPLE) for side in code.arguments[1:3])
    strips = (height / _LEAST_ROWS_PER_STRIP).clip(1, threads)

    def rounded(level: Value) -> Value:
        return _rounded_up(width >> level, lanes)

    def pitch(level: Value) -> Value:
        """An odd number of cache lines, so that planes spread over the cache's sets."""
        return (((rounded(level) + MARGIN) * 4 + (CACHE_LINE - 1)) / CACHE_LINE | 1) * CACHE_LINE

    longest_row, wholes, rings = (Variable(height.like(0)) for _ in range(3))
    with plan.each(Header.BUFFERS) as buffer:
        level, in_ring, start = buffer[Buffer.LEVEL], buffer[Buffer.RING] > 0, Variable(width * 0)
        with buffer.each(Buffer.BELOW) as below:
            start.value = start.value.at_least(below[Buffer.END])
        buffer[Buffer.START], buffer[Buffer.PITCH] = start.value, pitch(level)
        buffer[Buffer.HEIGHT] = height >> level
        buffer[Buffer.ROWS] = rows = in_ring.choose(buffer[Buffer.RING], height >> level)
        row = buffer[Buffer.PLANES] * pitch(level) + buffer[Buffer.SUMS_BYTES] + CACHE_LINE
        buffer[Buffer.ROW_BYTES] = row
        buffer[Buffer.END] = end = start.value + rows * row
        longest_row.value = longest_row.value.at_least(row)
        rings.value = in_ring.choose(rings.value.at_least(end), rings.value)
        wholes.value = in_ring.choose(wholes.value, wholes.value.at_least(end))
    with plan.each(Header.STAGES) as stage, stage.each(Stage.STEPS) as step:
        level = step[Step.LEVEL]
        step[Step.WIDTH], step[Step.ROUNDED_WIDTH] = width >> level, rounded(level)
        for change in (-1, 0, 1):
            step[Step.PITCH + change] = pitch((level + change).at_least(0))

    slack = pitch(width * 0) * 2  # lanes past a row's end are loaded, and never used
    plan[Header.HEIGHT], plan[Header.WIDTH], plan[Header.STRIPS] = height, width, strips
    plan[Header.WHOLES_START] = longest_row.value + slack
    plan[Header.RINGS_START] = plan[Header.WHOLES_START] + wholes.value
    plan[Header.RINGS_BYTES] = rings.value
    return code.giving(plan[Header.RINGS_START] + strips * rings.value + slack + CACHE_LINE)


def begin(name: str) -> Function:
    """Takes the plan, that memory, and a `Picture` of each end. Gives the number of strips."""
    code = Function(name, "ptr", "ptr", "ptr", "ptr")
    plan, memory, source, result = Record(code.arguments[0]), *code.arguments[1:]
    plan[Header.MEMORY] = _rounded_up(memory.cast("ptrtoint", "i64"), CACHE_LINE)
    code.clear(plan.pointer(Header.MEMORY), plan[Header.WHOLES_START])
    for start, picture in ((SOURCE, source), (RESULT, result)):
        for word in Picture:
            plan[start + word] = Record(picture)[word]
    for field in (Header.MEASURED, Header.HELD, Header.MIX, Header.NOT_FINITE):
        plan[field] = code.constant("i64", 0)
    plan[Header.PURPOSE] = code.constant("i64", Purpose.EVERYTHING)
    for level in range(4):  # the ramps of a whole image; for a tile the caller replaces them
        for axis, side in enumerate((Header.HEIGHT, Header.WIDTH)):
            span = ((plan[side] >> level) - 1).at_least(1).cast("sitofp", "float")
            ramp = plan.address + (8 * GRID + 16 * level + 8 * axis)
            ramp.store(span.like(0))
            (ramp + 4).store(span.like(1) / span)
    return code.giving(plan[Header.STRIPS])


def first_row(plan: Record, buffer: Record, strip: Value) -> Value:
    ring = plan[Header.RINGS_START] + strip * plan[Header.RINGS_BYTES]
    region = (buffer[Buffer.RING] > 0).choose(ring, plan[Header.WHOLES_START])
    return plan.pointer(Header.MEMORY) + region + buffer[Buffer.START] + 4 * MARGIN


def _rounded_up(value: Value, multiple: int) -> Value:
    return (value + (multiple - 1)) / multiple * multiple
