"""Writing LLVM's IR with Python's operators."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Value:
    code: "Function"
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def is_float(self) -> bool:
        return "float" in self.type or "double" in self.type

    def like(self, other: Any) -> "Value":
        return other if isinstance(other, Value) else self.code.constant(self.type, other)

    def apply(self, operator: str, other: Any) -> "Value":
        return self.code.emit(self.type, f"{operator} {self}, {self.like(other).name}")

    def __add__(self, other: Any) -> "Value":
        if self.type == "ptr":  # by bytes
            offset = other if isinstance(other, Value) else f"i64 {other}"
            return self.code.emit("ptr", f"getelementptr i8, {self}, {offset}")
        return self.apply("fadd contract" if self.is_float else "add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.apply("fsub contract" if self.is_float else "sub", other)

    def __mul__(self, other: Any) -> "Value":
        return self.apply("fmul contract" if self.is_float else "mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.apply("fdiv" if self.is_float else "udiv", other)

    def __and__(self, other: Any) -> "Value":
        return self.apply("and", other)

    def __or__(self, other: Any) -> "Value":
        return self.apply("or", other)

    def __lshift__(self, other: Any) -> "Value":
        return self.apply("shl", other)

    def __rshift__(self, other: Any) -> "Value":
        return self.apply("ashr", other)

    def compare(self, predicate: str, other: Any) -> "Value":
        lanes, is_vector, _ = self.type.partition(" x ")
        text = f"{'f' if self.is_float else 'i'}cmp {predicate} {self}, {self.like(other).name}"
        return self.code.emit(f"{lanes} x i1>" if is_vector else "i1", text)

    def __lt__(self, other: Any) -> "Value":
        return self.compare("olt" if self.is_float else "slt", other)

    def __gt__(self, other: Any) -> "Value":
        return self.compare("ogt" if self.is_float else "sgt", other)

    def choose(self, yes: "Value", no: Any) -> "Value":
        return self.code.emit(yes.type, f"select {self}, {yes}, {yes.like(no)}")

    def at_least(self, low: Any) -> "Value":
        return (self < low).choose(self.like(low), self)

    def clip(self, low: Any, high: Any) -> "Value":
        """NaN stays NaN."""
        raised = self.at_least(low)
        return (raised > high).choose(self.like(high), raised)

    def cast(self, how: str, to: str) -> "Value":
        return self if to == self.type else self.code.emit(to, f"{how} {self} to {to}")

    def load(self, kind: str, fixed: bool = False) -> "Value":
        """`fixed` promises that nothing writes there meanwhile, so the load may leave its loop."""
        return self.code.emit(
            kind, f"load {kind}, {self}, align 1" + ", !invariant.load !{}" * fixed
        )

    def store(self, value: "Value") -> None:
        self.code.lines.append(f"store {value}, {self}, align 1")

    def shuffle(self, other: "Value", lanes: Iterable[int]) -> "Value":
        mask = self.code.vector("i32", lanes)
        return self.code.emit(self.type, f"shufflevector {self}, {other}, {mask}")

    def splat(self, lanes: int) -> "Value":
        kind = f"<{lanes} x {self.type}>"
        first = self.code.emit(kind, f"insertelement {kind} poison, {self}, i32 0")
        return first.shuffle(first, lanes * [0])


class Variable:
    """LLVM keeps it in a register."""

    def __init__(self, first: Value) -> None:
        self._type, self._place = first.type, first.code.reserve(first.type)
        self.value = first

    @property
    def value(self) -> Value:
        return self._place.load(self._type)

    @value.setter
    def value(self, value: Value) -> None:
        self._place.store(value)


class Function:
    def __init__(self, name: str, *types: str) -> None:
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.arguments = [Value(self, kind, f"%a{index}") for index, kind in enumerate(types)]
        self.name, self._result = name, "void"
        self._head: list[str] = []

    def __str__(self) -> str:
        signature = f"{self._result.split()[0]} @{self.name}({', '.join(map(str, self.arguments))})"
        body = [*self._head, *self.lines, f"ret {self._result}"]
        return "\n".join([f"define {signature} nounwind {{", *body, "}"])

    def giving(self, result: Value) -> Self:
        self._result = str(result)
        return self

    def table_of(self, functions: list["Function"]) -> Value:
        entries = ", ".join(f"ptr @{each.name}" for each in functions)
        name = f"@{self.name}.table"
        self.declarations.add(f"{name} = private constant [{len(functions)} x ptr] [{entries}]")
        return Value(self, "ptr", name)

    def clear(self, address: Value, length: Value) -> None:
        self.declarations.add("declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)")
        self.lines.append(f"call void @llvm.memset.p0.i64({address}, i8 0, {length}, i1 false)")

    def prefetch(self, address: Value) -> None:
        """A hint to read it into the nearest cache. It never faults."""
        self.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.lines.append(f"call void @llvm.prefetch.p0({address}, i32 0, i32 3, i32 1)")

    def emit(self, kind: str, text: str) -> Value:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return Value(self, kind, name)

    def reserve(self, kind: str) -> Value:
        self._head.append(f"%s{len(self._head)} = alloca {kind}")
        return Value(self, "ptr", f"%s{len(self._head) - 1}")

    def constant(self, kind: str, number: float) -> Value:
        if kind.startswith("<"):
            return Value(self, kind, f"splat ({self.constant(kind[:-1].split(' x ')[1], number)})")
        if kind == "float":  # written as the double that equals it
            (number,) = struct.unpack("f", struct.pack("f", number))
        if kind in ("float", "double"):
            return Value(self, kind, f"0x{struct.pack('>d', number).hex()}")
        return Value(self, kind, str(int(number)))

    def vector(self, kind: str, numbers: Iterable[float]) -> Value:
        elements = [str(self.constant(kind, number)) for number in numbers]
        return Value(self, f"<{len(elements)} x {kind}>", f"<{', '.join(elements)}>")

    def intrinsic(self, name: str, *operands: Value) -> Value:
        """One that gives its first operand's type."""
        kind, types = operands[0].type, ", ".join(each.type for each in operands)
        self.declarations.add(f"declare {kind} @llvm.{name}({types})")
        return self.emit(kind, f"call {kind} @llvm.{name}({', '.join(map(str, operands))})")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        label = f"l{len(self.lines)}"
        self.lines += [f"br {condition}, label %{label}, label %{label}.end", f"{label}:"]
        yield
        self.lines += [f"br label %{label}.end", f"{label}.end:"]

    @contextmanager
    def loop(self, stop: Value, step: int = 1, start: Any = 0) -> Iterator[Value]:
        counter = Variable(stop.like(start))
        label = f"l{len(self.lines)}.again"
        self.lines += [f"br label %{label}", f"{label}:"]
        index = counter.value
        with self.when(index < stop):
            yield index
            counter.value = index + step
            self.lines += [f"br label %{label}", f"{label}.never:"]
