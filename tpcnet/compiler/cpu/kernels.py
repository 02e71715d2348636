"""The loops that make one row."""

from itertools import pairwise, product

from tpcnet.compiler.cpu import steps as s
from tpcnet.compiler.cpu.expressions import evaluate, lerp, ramps
from tpcnet.compiler.cpu.ir import Function, Value, Variable
from tpcnet.compiler.cpu.records import RESULT, SOURCE, Header, Picture, Record
from tpcnet.compiler.cpu.row import Row
from tpcnet.compiler.cpu.target import Target

_PIXEL_TYPES = {1: "i8", 2: "i16", 4: "float"}


def kernel(name: str, step: s.Step, target: Target) -> Function:
    row, expression = Row(name, step, target), step.expression
    match expression:
        case s.Import():
            _import(row, expression)
        case s.Export():
            _export(row, expression)
        case s.Normalised():
            _normalise(row, expression)
        case s.HalvedTaps():
            _halve_taps(row, expression)
        case s.Gram():
            _gram(row, expression)
        case s.Moments():
            _moments(row, expression)
        case _ if dense := [leaf for leaf in expression.leaves() if isinstance(leaf, s.Dense)]:
            _convolve(row, dense[0])
        case _:
            with row.code.loop(row.pairs) as pair, row.code.loop(row.rounded_width, row.lanes) as x:
                row.store(evaluate(row, expression, pair, x, []), pair, x)
    return row.code


def _convolve(row: Row, dense: s.Dense) -> None:
    """A bundle of outputs, for two vectors of pixels, stays in registers as the inputs go by."""
    paired = row.rounded_width / (2 * row.lanes) * (2 * row.lanes)
    with row.code.loop(paired, 2 * row.lanes) as left:
        _convolve_at(row, dense, [left, left + row.lanes])
    with row.code.when(paired < row.rounded_width):
        _convolve_at(row, dense, [paired])


def _convolve_at(row: Row, dense: s.Dense, places: list[Value]) -> None:
    cursor = Variable(row.data[dense])
    with row.code.loop(row.pairs, dense.bundle // 2) as first_pair:
        biases = [row.number(cursor.value, index) for index in range(dense.bundle)]
        totals = [[Variable(bias) for bias in biases] for _ in places]
        cursor.value += 4 * dense.bundle
        lines = iter(row.rows[dense])
        for term in dense.terms:
            own_lines = [next(lines) for _ in range(term.kernel.shape[2])]
            _add_term(row, term, own_lines, places, cursor, totals)
        for index, (x, sums) in product(range(dense.bundle // 2), zip(places, totals, strict=True)):
            pair, convolved = first_pair + index, [sums[2 * index + at].value for at in (0, 1)]
            row.store(evaluate(row, row.step.expression, pair, x, convolved), pair, x)


def _add_term(
    row: Row,
    term: s.Term,
    lines: list[Value],
    places: list[Value],
    cursor: Variable,
    totals: list[list[Variable]],
) -> None:
    def whole_number() -> Value:
        number = cursor.value.load("i32", fixed=True).cast("zext", "i64")
        cursor.value += 4
        return number

    def tap(line: Value, plane: Value, x: Value, shift: int) -> Value:
        lanes = row.lanes_at(line, term.source, plane, x + shift)
        if not (term.replicate and shift):
            return lanes
        on_edge = row.is_column(x, x.like(0) if shift < 0 else row.width - 1)
        return on_edge.choose(row.lanes_at(line, term.source, plane, x), lanes)

    with row.code.loop(whole_number()):
        plane = whole_number()
        for line, x in product(lines, places):
            row.fetch_ahead(line, term.source, plane, x)
        for line, shift in product(lines, s.taps(term.kernel.shape[3])):
            inputs, weights = [tap(line, plane, x, shift) for x in places], cursor.value
            for index, sums in enumerate(zip(*totals, strict=True)):
                weight = row.number(weights, index, "i32")
                for total, lanes in zip(sums, inputs, strict=True):
                    total.value = row.accumulate(
                        total.value, lanes, weight, term.source.tensor.packed
                    )
            cursor.value += 4 * len(totals[0])


def _normalise(row: Row, expression: s.Normalised) -> None:
    code, pairs = row.code, row.pairs / expression.groups
    share = code.constant("float", 0.5) / pairs.cast("sitofp", "float")
    with (
        code.loop(row.rounded_width, row.lanes) as x,
        code.loop(x.like(expression.groups)) as group,
    ):
        start = group * pairs

        def mean(centre: Value | None) -> Value:
            totals = [Variable(code.constant(row.floats, 0)) for _ in range(2)]
            with code.loop(start + pairs, start=start) as pair:
                values = row.load(row.rows[expression][0], expression.source, pair, x)
                for total, value in zip(totals, values, strict=True):
                    total.value += value if centre is None else (value - centre) * (value - centre)
            return (totals[0].value + totals[1].value) * share.splat(row.lanes)

        centre = mean(None)
        deviation = code.intrinsic(f"sqrt.v{row.lanes}f32", mean(centre) + expression.epsilon)
        scale = deviation.like(1) / deviation
        with code.loop(start + pairs, start=start) as pair:
            values = row.load(row.rows[expression][0], expression.source, pair, x)
            row.store([(value - centre) * scale for value in values], pair, x)


def _halve_taps(row: Row, expression: s.HalvedTaps) -> None:
    code = row.code
    with code.loop(row.pairs / 9) as pair, code.loop(row.rounded_width, row.lanes) as x:
        down, across = ramps(row, expression, x)
        lines = []
        for line in row.rows[expression]:
            samples = [
                row.every_other(line, expression.source, pair, x * 2 + at) for at in range(-1, 3)
            ]
            lines.append([list(map(lerp, *each, 2 * [across])) for each in pairwise(samples)])
            for tap in range(3) if len(lines) > 1 else ():
                values = list(map(lerp, lines[-2][tap], lines[-1][tap], 2 * [down]))
                row.store(values, pair * 9 + (3 * (len(lines) - 2) + tap), x)


def _gram(row: Row, expression: s.Gram) -> None:
    """Adds this row's sums to the strip's own, lane by lane."""
    code, size, channels = row.code, expression.per_head, row.pairs
    with code.loop(channels) as query:
        first_key = channels + query / size * size
        totals = [Variable(code.constant(row.floats, 0)) for _ in range(size + 2)]
        with code.loop(row.rounded_width, row.lanes) as x:
            planes = [query, channels + query, *(first_key + index for index in range(size))]
            own, own_key, *keys = (
                row.lanes_at(row.rows[expression][0], expression.source, at, x) for at in planes
            )
            factors = [*((own, key) for key in keys), (own, own), (own_key, own_key)]
            for total, (first, second) in zip(totals, factors, strict=True):
                total.value = row.accumulate(total.value, first, second, packed=False)
        for index, total in enumerate(totals):
            place = row.output + (query * len(totals) + index) * (4 * row.lanes)
            place.store(place.load(row.floats) + total.value)


def _moments(row: Row, expression: s.Moments) -> None:
    code, doubles = row.code, f"<{row.lanes} x double>"
    places = [row.output + index * 8 * row.lanes for index in (0, 1)]
    total, squares = (Variable(place.load(doubles)) for place in places)
    with code.loop(row.rounded_width, row.lanes) as x:
        value = row.load(row.rows[expression][0], expression.source, x.like(0), x)[0].cast(
            "fpext", doubles
        )
        total.value += value
        squares.value += value * value
    places[0].store(total.value)
    places[1].store(squares.value)


def _import(row: Row, expression: s.Import) -> None:
    """Pads with zeros past the image's edges.

    The next strip's thread may be reading this row already, so no lane may ever hold anything but
    its final value. Clearing the row first would break that.
    """
    code, pitch = row.code, row.pitch(0)
    image = Record(row.data[expression] + 8 * SOURCE, fixed=True)
    filled = (row.y < image[Picture.HEIGHT]).choose(image[Picture.WIDTH], 0)
    for plane in range(4):
        with code.loop(row.rounded_width, start=filled if plane < 3 else 0) as x:
            (row.output + pitch * plane + x * 4).store(code.constant("float", 0))
    for size, kind in _PIXEL_TYPES.items():
        with code.when(_holds(row, image, size)), code.loop(image[Picture.WIDTH]) as x:
            for channel in range(3):
                value = _pixel(row, image, x, channel).load(kind).cast("uitofp", "float")
                value = value if kind == "float" else value / (256**size - 1)
                (row.output + pitch * channel + x * 4).store(value)


def _export(row: Row, expression: s.Export) -> None:
    code, image = row.code, Record(row.data[expression] + 8 * RESULT, fixed=True)
    for size, kind in _PIXEL_TYPES.items():
        with code.when(_holds(row, image, size)), code.loop(image[Picture.WIDTH]) as x:
            for channel in range(3):
                value = (row.rows[expression][0] + row.pitch(0) * channel + x * 4).load("float")
                with code.when((value - value).compare("uno", 0)):
                    Record(row.data[expression])[Header.NOT_FINITE] = x.like(1)
                if kind != "float":
                    level = code.intrinsic("rint.f32", value.clip(0, 1) * (256**size - 1))
                    value = level.cast("fptosi", "i32").cast("trunc", kind)
                _pixel(row, image, x, channel).store(value)


def _holds(row: Row, image: Record, size: int) -> Value:
    return image[Picture.VALUE_BYTES].compare("eq", size) & (row.y < image[Picture.HEIGHT])


def _pixel(row: Row, image: Record, x: Value, channel: int) -> Value:
    line = image.pointer(Picture.ADDRESS) + row.y * image[Picture.ROW_STRIDE]
    return line + x * image[Picture.COLUMN_STRIDE] + image[Picture.CHANNEL_STRIDE] * channel
