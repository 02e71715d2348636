"""The generated code that turns a stage's sums into what the later stages read."""

from collections.abc import Callable

from tpcnet.compiler.cpu.ir import Function, Value, Variable
from tpcnet.compiler.cpu.layout import first_row
from tpcnet.compiler.cpu.records import Header, Record, Stage, Statistic
from tpcnet.compiler.cpu.row import bf16_pairs
from tpcnet.core.config import ATTENTION_NORM_FLOOR

WIDEST_BUNDLE = 16
MORE, DONE, NOT_FINITE = 1, 0, -1


def finish(name: str, lanes: int) -> Function:
    """Takes the plan, and a stage whose strips have all run. Gives MORE, DONE or NOT_FINITE."""
    code = Function(name, "ptr", "i64")
    plan, index = Record(code.arguments[0]), code.arguments[1]
    with plan.item(Header.STAGES, index).each(Stage.STATISTICS) as record:
        statistic = _Statistic(plan, record, lanes)
        with code.when(record[Statistic.CHANNELS] < 1):
            statistic.instance_norm()
        with code.when(record[Statistic.CHANNELS] > 0):
            statistic.attention()
    at_the_end = (plan[Header.NOT_FINITE] > 0).choose(index.like(NOT_FINITE), DONE)
    return code.giving((index + 1 < plan.count(Header.STAGES)).choose(index.like(MORE), at_the_end))


class _Statistic:
    def __init__(self, plan: Record, record: Record, lanes: int) -> None:
        self.code, self.plan, self.record, self.lanes = plan.address.code, plan, record, lanes
        self.zero = self.code.constant("i64", 0)

    def instance_norm(self) -> None:
        plan, record = self.plan, self.record
        pixels = (plan[Header.HEIGHT] * plan[Header.WIDTH]).cast("sitofp", "double")
        mean, square = (self._total(self.zero + at, "double") / pixels for at in (0, 1))
        epsilon = record.link(Statistic.EPSILON).address.load("float")
        variance = (square - mean * mean).cast("fptrunc", "float") + epsilon
        values = mean.cast("fptrunc", "float"), self.code.intrinsic("sqrt.f32", variance)
        for index, field in enumerate((Statistic.MEAN, Statistic.DEVIATION)):
            record.link(field).address.store(self._shared(values[index], self.zero + index))

    def attention(self) -> None:
        """Writes the projection times the attention weights into the table that applies them."""
        code, record = self.code, self.record
        channels, size = record[Statistic.CHANNELS], record[Statistic.PER_HEAD]
        sums = first_row(self.plan, record.link(Statistic.SUMS), self.zero)

        def slot(query: Value, index: Value) -> Value:
            """`Gram`'s sums, once added up, are kept in the first strip's first lanes."""
            return sums + (query * (size + 2) + index) * (4 * self.lanes)

        with code.loop(channels * (size + 2)) as index:
            total = self._total(index, "float").cast("fptrunc", "float")
            slot(self.zero, index).store(self._shared(total, index))
        with code.loop(channels) as query:
            self._softmax(query, slot)
        with code.loop(record[Statistic.BUNDLES]) as bundle, code.loop(channels / 2) as pair:
            low, high = (self._mixed(bundle, pair * 2 + half, slot) for half in (0, 1))
            with code.when(record[Statistic.PACKED] > 0):
                self._store_weights(bundle, pair, bf16_pairs(low, high))
            with code.when(record[Statistic.PACKED] < 1):
                self._store_weights(bundle, pair * 2, low)
                self._store_weights(bundle, pair * 2 + 1, high)

    def _softmax(self, query: Value, slot: Callable[[Value, Value], Value]) -> None:
        code, size = self.code, self.record[Statistic.PER_HEAD]
        temperature = (self.record.link(Statistic.TEMPERATURE).address + query * 4).load("float")

        def norm(square: Value) -> Value:
            return code.intrinsic("sqrt.f32", square.load("float")).at_least(ATTENTION_NORM_FLOOR)

        peak, total = Variable(temperature.like(-3e38)), Variable(temperature.like(0))
        with code.loop(size) as key:
            score = slot(query, key).load("float") / norm(slot(query, size))
            score = score / norm(slot(query / size * size + key, size + 1)) * temperature
            slot(query, key).store(score)
            peak.value = peak.value.at_least(score)
        with code.loop(size) as key:
            weight = code.intrinsic("exp.f32", slot(query, key).load("float") - peak.value)
            slot(query, key).store(weight)
            total.value += weight
        with code.loop(size) as key:
            slot(query, key).store(slot(query, key).load("float") / total.value)

    def _mixed(self, bundle: Value, key: Value, slot: Callable[[Value, Value], Value]) -> Value:
        """The weights from one channel of the values to a bundle of outputs, as words."""
        record, floats = self.record, f"<{WIDEST_BUNDLE} x float>"
        size, total = record[Statistic.PER_HEAD], Variable(self.code.constant(floats, 0))
        first = key / size * size
        with self.code.loop(first + size, start=first) as query:
            place = (bundle * record[Statistic.CHANNELS] + query) * (4 * WIDEST_BUNDLE)
            projection = (record.link(Statistic.PROJECTION).address + place).load(floats)
            total.value += projection * slot(query, key - first).load("float").splat(WIDEST_BUNDLE)
        return total.value.cast("bitcast", f"<{WIDEST_BUNDLE} x i32>")

    def _store_weights(self, bundle: Value, plane: Value, words: Value) -> None:
        record = self.record
        index = bundle * record[Statistic.BUNDLE_STRIDE] + plane * record[Statistic.PLANE_STRIDE]
        place = record.link(Statistic.TABLE).address + (index + record[Statistic.FIRST_WEIGHT]) * 4
        length = record[Statistic.BUNDLE].cast("trunc", "i32").splat(WIDEST_BUNDLE)
        inside = self.code.vector("i32", range(WIDEST_BUNDLE)) < length
        place.store(inside.choose(words, place.load(words.type)))

    def _total(self, index: Value, kind: str) -> Value:
        """Adds up one vector of sums, over its lanes and over the strips."""
        code, doubles = self.code, f"<{self.lanes} x double>"
        total, stride = Variable(code.constant(doubles, 0)), self.lanes * (4 << (kind == "double"))
        with code.loop(self.plan[Header.STRIPS]) as strip:
            sums = first_row(self.plan, self.record.link(Statistic.SUMS), strip) + index * stride
            total.value += sums.load(f"<{self.lanes} x {kind}>").cast("fpext", doubles)
        reduce = f"vector.reduce.fadd.v{self.lanes}f64"
        return code.intrinsic(reduce, code.constant("double", 0), total.value)

    def _shared(self, measured: Value, index: Value) -> Value:
        """Reports a measured value, and gives it mixed with the held one, as `measuring` does."""
        plan, used = self.plan, Variable(measured)
        place = (self.record[Statistic.START] + index) * 4
        with self.code.when(plan[Header.MEASURED] > 0):
            (plan.pointer(Header.MEASURED) + place).store(measured)
        with self.code.when(plan[Header.HELD] > 0):
            held, mix = ((plan.pointer(f) + place).load("float") for f in (Header.HELD, Header.MIX))
            used.value = held * (mix.like(1) - mix) + measured * mix
        return used.value
