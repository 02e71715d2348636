"""Steps that each make one row of one tensor, and the expressions that they compute.

A row holds its channels one after another, as planes of 32-bit lanes along x. So 12 channels fill
a vector as well as 200 do, and nothing needs a shuffle across channels. In a packed tensor each
lane holds two channels in BF16, which is what the processor's dot product takes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpcnet.compiler.cpu.records import GRID
from tpcnet.graph.lifting.nodes import Weights

Words = NDArray[np.uint32]  # each holds one float, or two in BF16
# What a kernel reads besides rows: an array, or the index of a word in the plan's header.
Data = Weights | Words | int


def even(channels: int) -> int:
    return channels + channels % 2


@dataclass(eq=False)
class Tensor:
    channels: int
    level: int  # its sides are the image's, halved this often
    packed: bool
    ends_stage: bool = False  # nothing reads it until all of it is there
    # A statistic's tensor has no channels. It holds this many bytes of sums for each strip.
    sums_bytes: int = 0

    @property
    def planes(self) -> int:
        return even(self.channels) // (1 + self.packed)


@dataclass(frozen=True)
class Read:
    """One row that a step reads, `offset` rows of the full-size image below the row it makes."""

    tensor: Tensor
    first_plane: int
    offset: int
    clamped: bool = False  # past the top or bottom it reads the nearest row, in place of zeros


@dataclass(eq=False)
class Expression:
    """What a step computes, as a tree whose `leaves` read memory.

    Steps whose expressions have the same `key` share a kernel, and differ in the rows that they
    read and in their `arrays`.
    """

    channels: int
    level: int

    def key(self) -> tuple[Any, ...]:
        return (type(self).__name__,)

    def reads(self) -> list[Read]:
        return []

    def arrays(self) -> list[Data]:
        return []

    def leaves(self) -> Iterator["Expression"]:
        yield self


@dataclass(eq=False)
class Load(Expression):
    """Some of a tensor's channels. Beside a wider operand, a single channel is repeated."""

    tensor: Tensor
    first: int = 0

    def key(self) -> tuple[Any, ...]:
        return "Load", self.tensor.packed, self.channels == 1

    def reads(self) -> list[Read]:
        return self.rows([0])

    def rows(self, offsets: Any, clamped: bool = False, level: int | None = None) -> list[Read]:
        plane, shift = (
            self.first // (1 + self.tensor.packed),
            self.level if level is None else level,
        )
        return [Read(self.tensor, plane, offset * 2**shift, clamped) for offset in offsets]


@dataclass(eq=False)
class Scalar(Expression):
    value: Weights

    def arrays(self) -> list[Data]:
        return [self.value]


@dataclass(eq=False)
class Apply(Expression):
    operator: str
    operands: list[Expression]

    def key(self) -> tuple[Any, ...]:
        return self.operator, *(operand.key() for operand in self.operands)

    def leaves(self) -> Iterator[Expression]:
        for operand in self.operands:
            yield from operand.leaves()


@dataclass(eq=False)
class OfRows(Expression):
    """It needs more than the pixel at its own place, so its source must be stored."""

    source: Load

    def key(self) -> tuple[Any, ...]:
        return type(self).__name__, self.source.key()

    def reads(self) -> list[Read]:
        return self.source.rows([0])


@dataclass(eq=False)
class Depthwise(OfRows):
    kernel: Weights  # C×9

    def reads(self) -> list[Read]:
        return self.source.rows([-1, 0, 1])

    def arrays(self) -> list[Data]:
        if not self.source.tensor.packed:
            return [np.ascontiguousarray(self.kernel)]
        # The dot product adds both halves of a lane, so the other channel's weight is zero.
        halves = np.arange(self.channels, dtype=np.uint32)[:, None] % 2
        return [_bf16(self.kernel) << (16 * halves)]


@dataclass(eq=False)
class Diagonal(OfRows):
    """The sum of each 2×2 cell's diagonal, or anti-diagonal."""

    anti: bool

    def reads(self) -> list[Read]:
        return self.source.rows([1, 0] if self.anti else [0, 1])


class Shuffled(OfRows):
    """Channels (row, column, c) of a coarser tensor, spread over 2×2 cells."""


class Resampled(OfRows):
    def arrays(self) -> list[Data]:
        """The header has the start and step of this level's ramps; see `graph.grid`."""
        return [GRID + 2 * self.level]


class Doubled(Resampled):
    def reads(self) -> list[Read]:
        return self.source.rows([-1, 1], clamped=True, level=self.level)


class HalvedTaps(Resampled):
    """The nine taps of a 3×3 convolution, each halved in size.

    Its channels are ordered by the source's pair of channels, then the tap, then within the pair.
    """

    def reads(self) -> list[Read]:
        return self.source.rows([-1, 0, 1, 2])


@dataclass(eq=False)
class Normalised(OfRows):
    groups: int
    epsilon: float

    def key(self) -> tuple[Any, ...]:
        return *super().key(), self.groups, self.epsilon


@dataclass(eq=False)
class Gram(OfRows):
    """For each query: its products with its head's keys, its square, and the square of its key."""

    per_head: int

    def key(self) -> tuple[Any, ...]:
        return *super().key(), self.per_head


class Moments(OfRows):
    """The sum of one channel, and of its squares, in doubles."""


class Import(Expression):
    """The caller's image, which the header describes."""

    def arrays(self) -> list[Data]:
        return [0]


class Export(OfRows):
    """Writes the caller's result, which the header describes."""

    def arrays(self) -> list[Data]:
        return [0]


@dataclass(frozen=True)
class Term:
    source: Load
    kernel: Weights  # outputs × inputs × height × width
    replicate: bool = False


@dataclass(eq=False)
class Dense(Expression):
    """A sum of convolutions, computed for a *bundle* of output channels at a time."""

    terms: list[Term]
    bias: Weights
    bundle: int  # how many outputs stay in registers together
    sparse: bool = True  # a bundle skips the planes for which all its weights are zero

    def key(self) -> tuple[Any, ...]:
        terms = ((t.source.tensor.packed, t.kernel.shape[2:], t.replicate) for t in self.terms)
        return "Dense", self.bundle, *terms

    def reads(self) -> list[Read]:
        return [
            read
            for term in self.terms
            for read in term.source.rows(taps(term.kernel.shape[2]), term.replicate)
        ]

    def arrays(self) -> list[Data]:
        return [self.table]

    @cached_property
    def table(self) -> Words:
        """The weights in the order in which the kernel reads them, with a row for each bundle.

        A row starts with the bundle's biases. Then, for each term, comes a count of planes, and for
        each of those its index and its weights.
        """
        bundles = even(self.channels) // self.bundle
        parts = [_sized(self.bias, self.channels).view(np.uint32).reshape(bundles, -1)]
        for term in self.terms:
            kernel = _sized(term.kernel, self.channels)
            if term.source.tensor.packed:
                words = _bf16(kernel[:, ::2]) | _bf16(kernel[:, 1::2]) << 16
            else:
                words = (kernel + np.float32(0)).view(np.uint32)  # with no negative zero
            words = words.reshape(bundles, self.bundle, words.shape[1], -1).transpose(0, 2, 3, 1)
            words = words.reshape(*words.shape[:2], -1)
            planes = np.broadcast_to(np.arange(words.shape[1]), words.shape[:2])[..., None]
            if self.sparse and not (used := words.any(2)).all():
                planes = np.argsort(~used, 1, kind="stable")[:, : used.sum(1).max(), None]
                words = np.take_along_axis(words, planes, 1)
            entries = np.concatenate([planes.astype(np.uint32), words], 2)
            parts += [
                np.full((bundles, 1), entries.shape[1], np.uint32),
                entries.reshape(bundles, -1),
            ]
        return np.concatenate(parts, 1)

    def places_of_weights(self) -> tuple[int, int]:
        """Where a row's first weight is, and how far apart its planes are, in words.

        This holds for a table of one 1×1 term that is not sparse.
        """
        return self.bundle + 2, self.bundle + 1


@dataclass(eq=False)
class Attention:
    """The kernel of `mixing` is the projection.

    Once `sums` is complete, its table is overwritten with the projection times the weights.
    """

    sums: Tensor
    start: int  # in the vector of `graph.statistics`
    temperature: Weights
    per_head: int
    mixing: Dense


@dataclass(eq=False)
class InstanceNorm:
    """Once `sums` is complete, `mean` and `deviation` are overwritten. Later steps read them."""

    sums: Tensor
    start: int
    epsilon: Weights
    mean: Weights
    deviation: Weights


def taps(size: int) -> range:
    return range(-(size // 2), size // 2 + 1)


def _sized(values: Weights, channels: int) -> Weights:
    """With zeros for the spare channel of an odd number."""
    sized = np.zeros((even(channels), *values.shape[1:]), np.float32)
    sized[:channels] = values
    return sized


def _bf16(values: Weights) -> Words:
    """In the low half of each word, rounded to the nearest, with ties to even."""
    bits = (values + np.float32(0)).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint32, copy=False)


@dataclass(eq=False)
class Step:
    expression: Expression
    output: Tensor  # it has no channels if the step only adds up sums, or writes the result
    after: list[Tensor] = field(default_factory=list)  # the sums that must be complete first

    def __post_init__(self) -> None:
        self.reads = [read for leaf in self.expression.leaves() for read in leaf.reads()]
        self.arrays = [array for leaf in self.expression.leaves() for array in leaf.arrays()]
        self.key = self.expression.key(), self.output.packed
