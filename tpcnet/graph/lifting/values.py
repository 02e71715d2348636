"""The graph as the pass sees it: operators, and what is known about the values between them."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from tpcnet.errors import ModelError
from tpcnet.graph.lifting.nodes import Node, Padding

Shape = tuple[int, ...]
Array = NDArray[Any]

TO_INTERLEAVED, TO_PLANAR = [0, 2, 3, 1], [0, 3, 1, 2]
RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")
# How far a constant may be from the number that it stands for, relative to that number.
ROUNDING = {"fp32": 2.0**-22, "fp16": 2.0**-10}


def refusal(subject: str, problem: str) -> ModelError:
    return ModelError(
        f"the graph is not one that tpcnet knows: {subject} {problem}; "
        "use the file as `tpcnet export` wrote it"
    )


@dataclass(eq=False, slots=True)
class Operator:
    proto: onnx.NodeProto
    position: int
    kind: str
    inputs: list["Value"]  # an optional input that is left out is ABSENT
    attributes: dict[str, Any]  # with the defaults filled in
    element_type: int  # of its result

    def refusal(self, problem: str) -> ModelError:
        return refusal(f"{self.kind!r} (node {self.position}, {self.proto.name!r})", problem)

    def require(self, condition: Any, problem: str) -> None:
        if not condition:
            raise self.refusal(problem)

    def require_attributes(self, **expected: Any) -> None:
        for name, value in expected.items():
            if self.attributes[name] != value:
                raise self.refusal(f"has {name}={self.attributes[name]!r}, not {value!r}")

    def constant(self, index: int) -> Array:
        """An input that depends on neither the pixels nor the image's size."""
        value = self.inputs[index]
        if value.array is None or value.varies:
            raise self.refusal(f"needs a constant as input {index}")
        return value.array

    def known(self, index: int) -> Array:
        """An input that may depend on the image's size, but not on its pixels."""
        if (array := self.inputs[index].array) is None:
            raise self.refusal(f"needs input {index} to be known without the pixels")
        return array

    def beside_known(self) -> tuple["Value", int]:
        """For a sum or product: the operand that depends on pixels, and where the other one is."""
        known = int(self.inputs[0].array is None)
        return self.inputs[1 - known], known

    def axes(self, index: int, rank: int) -> list[int]:
        axes = self.constant(index).tolist()
        self.require(all(-rank <= axis < rank for axis in axes), "has an axis out of range")
        axes = [axis % rank for axis in axes]
        self.require(len(set(axes)) == len(axes), "repeats an axis")
        return axes


@dataclass(eq=False, slots=True)
class Value:
    """One of three things: a known `array`, a lifted `node`, or the inside of a larger part."""

    shape: Shape
    operator: Operator | None = None
    array: Array | None = None
    varies: bool = False  # the array depends on the image's size
    node: Node | None = None
    # Two ways to hold a node's map that only a convolution reads: with a border, or, for
    # `HalvedTaps`, with the nine taps side by side as cells of 3×3 pixels.
    padding: Padding = field(default_factory=Padding)
    in_cells: bool = False

    def is_from(self, *kinds: str) -> bool:
        return self.operator is not None and self.operator.kind in kinds

    def refusal(self, problem: str) -> ModelError:
        if self.operator is None:
            return refusal("an input or a constant", problem)
        return self.operator.refusal(problem)

    def made_by(self, kind: str, **attributes: Any) -> Operator:
        if self.operator is None or self.operator.kind != kind:
            raise self.refusal(f"stands where {kind} belongs")
        self.operator.require_attributes(**attributes)
        return self.operator

    def shaped(self, *shape: int) -> "Value":
        if self.shape != shape:
            raise self.refusal("gives the wrong shape")
        return self

    def before_reshaping(self) -> "Value":
        """The earliest value that has the same elements in the same order."""
        value = self
        while value.node is None and (operator := value.operator):
            source = operator.inputs[0]
            takes_all = operator.kind == "Gather" and source.shape[operator.attributes["axis"]] == 1
            same_count = math.prod(source.shape) == math.prod(value.shape)
            if not (operator.kind in RESHAPES or (takes_all and same_count)):
                break
            value = source
        return value

    def before_transposing(self, order: list[int]) -> "Value":
        return self.before_reshaping().made_by("Transpose", perm=order).inputs[0]

    @property
    def is_map(self) -> bool:
        """Whether it is a node's feature map, as N×C×H×W and nothing more."""
        node = self.node
        return node is not None and not (self.in_cells or any(self.padding))

    def map(self) -> Node:
        if self.node is None or not self.is_map:
            raise self.refusal("gives no feature map where one is needed")
        return self.node


ABSENT = Value(())


def is_close(found: Array, expected: Any, number_type: str) -> bool:
    """Whether `found` is `expected`, but for rounding to that type."""
    tolerance = ROUNDING.get(number_type, 0) * np.abs(expected)
    return found.shape == np.shape(expected) and bool((abs(found - expected) <= tolerance).all())
