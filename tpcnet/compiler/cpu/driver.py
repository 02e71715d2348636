"""The generated loop that takes a stage's steps down one strip of the image together."""

from tpcnet.compiler.cpu.ir import Function, Value
from tpcnet.compiler.cpu.layout import first_row
from tpcnet.compiler.cpu.records import (
    MARGIN,
    MOST_ROWS,
    Buffer,
    Header,
    Read,
    Record,
    Stage,
    Statistic,
    Step,
)
from tpcnet.core.config import SIDE_MULTIPLE


def run(name: str, kernels: list[Function]) -> Function:
    """Takes the plan, a stage and a strip. The strips of one stage may run at once."""
    code = Function(name, "ptr", "i64", "i64")
    plan, strip = Record(code.arguments[0], fixed=True), code.arguments[2]
    stage, height = plan.item(Header.STAGES, code.arguments[1]), plan[Header.HEIGHT]
    top, bottom = (
        height / SIDE_MULTIPLE * (strip + edge) / plan[Header.STRIPS] * SIDE_MULTIPLE
        for edge in (0, 1)
    )
    with stage.each(Stage.STATISTICS) as statistic:
        sums = statistic.link(Statistic.SUMS)
        code.clear(first_row(plan, sums, strip), sums[Buffer.SUMS_BYTES])

    table, rows = code.table_of(kernels), code.reserve(f"[{MOST_ROWS} x ptr]")
    start, stop = (top - stage[Stage.BEFORE]).at_least(0), bottom + stage[Stage.AFTER]
    with code.loop(stop, start=start) as time, stage.each(Stage.STEPS) as step:
        level, line = step[Step.LEVEL], time - step[Step.LAG]
        y, first = line >> level, (top - step[Step.BEFORE]).at_least(0)
        wanted = line.compare("sge", first) & (line < bottom + step[Step.AFTER]) & (line < height)
        wanted &= (step[Step.PURPOSES] & plan[Header.PURPOSE]) > 0
        with code.when(wanted & line.compare("eq", y << level)):
            with code.loop(step.count(Step.ROWS)) as index:
                (rows + index * 8).store(_address(plan, step.item(Step.ROWS, index), line, strip))
            kernel = (table + step[Step.KERNEL] * 8).load("ptr")
            code.lines.append(f"call void {kernel.name}({rows}, {y}, {step.address})")
            # Memory is shared among tensors, so each row clears its own margins.
            margin = code.constant(f"<{MARGIN} x i32>", 0)
            with code.loop(step[Step.PLANES]) as plane:
                lanes = rows.load("ptr") + plane * step[Step.PITCH]
                (lanes + -4 * MARGIN).store(margin)
                (lanes + step[Step.ROUNDED_WIDTH] * 4).store(margin)
    return code


def _address(plan: Record, read: Record, line: Value, strip: Value) -> Value:
    """Of the row that `read` asks for, or of the row of zeros if that is outside the image."""
    buffer = read.link(Read.BUFFER)
    asked = (line + read[Read.OFFSET]) >> buffer[Buffer.LEVEL]
    row = asked.clip(0, buffer[Buffer.HEIGHT] - 1)
    inside = row.compare("eq", asked) | (read[Read.CLAMPED] > 0)
    place = row.apply("urem", buffer[Buffer.ROWS]) * buffer[Buffer.ROW_BYTES]
    planes = first_row(plan, buffer, strip) + place + read[Read.PLANE] * buffer[Buffer.PITCH]
    return inside.choose(planes, plan.pointer(Header.MEMORY) + 4 * MARGIN)
