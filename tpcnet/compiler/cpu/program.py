"""A network as steps that each make one row of one tensor.

A row holds its channels one after another, as planes of 32-bit lanes along x. So 12 channels fill
a vector as well as 200 do, and nothing needs a shuffle across channels. In a packed tensor each
lane holds two channels in BF16, which is what the processor's dot product takes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tpcnet.compiler.cpu.records import GRID
from tpcnet.core.pixels import Image


def even(channels: int) -> int:
    return channels + channels % 2


@dataclass(eq=False)
class Tensor:
    channels: int
    level: int  # its sides are the image's, halved this often
    packed: bool
    ends_stage: bool = False  # nothing reads it until all of it is there
    sums_bytes: int = 0  # in place of channels: what each strip adds up over its rows

    @property
    def planes(self) -> int:
        return even(self.channels) // (1 + self.packed)


@dataclass(frozen=True)
class Read:
    """For output row r, the row that lies `offset` image rows below r's first."""

    tensor: Tensor
    first_plane: int
    offset: int
    clamped: bool = False  # beyond the edge: the edge's row, and not zeros


@dataclass(eq=False)
class Node:
    """What a step computes. Nodes of one `key` share a kernel; `arrays` are its data.

    A number among those is a field of the plan's header.
    """

    channels: int
    level: int

    def key(self) -> tuple[Any, ...]:
        return (type(self).__name__,)

    def reads(self) -> list[Read]:
        return []

    def arrays(self) -> list[Image | int]:
        return []

    def leaves(self) -> Iterator["Node"]:
        yield self


@dataclass(eq=False)
class Load(Node):
    """Some of a tensor's channels. A single channel stands for all."""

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
class Scalar(Node):
    value: Image

    def arrays(self) -> list[Image | int]:
        return [self.value]


@dataclass(eq=False)
class Apply(Node):
    operator: str
    operands: list[Node]

    def key(self) -> tuple[Any, ...]:
        return self.operator, *(operand.key() for operand in self.operands)

    def leaves(self) -> Iterator[Node]:
        for operand in self.operands:
            yield from operand.leaves()


@dataclass(eq=False)
class Of(Node):
    source: Load

    def key(self) -> tuple[Any, ...]:
        return type(self).__name__, self.source.key()

    def reads(self) -> list[Read]:
        return self.source.rows([0])


@dataclass(eq=False)
class Depthwise(Of):
    kernel: Image  # C×9

    def reads(self) -> list[Read]:
        return self.source.rows([-1, 0, 1])

    def arrays(self) -> list[Image | int]:
        kernel = self.kernel[: self.channels]
        if not self.source.tensor.packed:
            return [np.ascontiguousarray(kernel)]
        halves = np.arange(self.channels, dtype=np.uint32)[:, None] % 2  # the other half is zero
        return [_bf16(kernel) << (16 * halves)]


@dataclass(eq=False)
class Diagonal(Of):
    """The sum of each 2×2 cell's diagonal, or anti-diagonal."""

    anti: bool

    def reads(self) -> list[Read]:
        return self.source.rows([1, 0] if self.anti else [0, 1])


class Shuffled(Of):
    """Channels (row, column, c) of a coarser tensor, spread over 2×2 cells."""


class Resampled(Of):
    def arrays(self) -> list[Image | int]:
        """The start and step of the grid's ramp, for rows and for columns."""
        return [GRID + 2 * self.level]


class Doubled(Resampled):
    def reads(self) -> list[Read]:
        return self.source.rows([-1, 1], clamped=True, level=self.level)


class HalvedTaps(Resampled):
    """The nine taps of a 3×3 convolution, each halved in size: (pair, tap, channel of the pair)."""

    def reads(self) -> list[Read]:
        return self.source.rows([-1, 0, 1, 2])


@dataclass(eq=False)
class Normalised(Of):
    groups: int

    def key(self) -> tuple[Any, ...]:
        return *super().key(), self.groups


@dataclass(eq=False)
class Gram(Of):
    """For each query: its products with its head's keys, its square, and the square of its key."""

    per_head: int

    def key(self) -> tuple[Any, ...]:
        return *super().key(), self.per_head


class Moments(Of):
    """The sum of one channel, and of its squares, in doubles."""


class Import(Node):
    def arrays(self) -> list[Image | int]:
        return [0]


class Export(Of):
    def arrays(self) -> list[Image | int]:
        return [0]


@dataclass(frozen=True)
class Term:
    source: Load
    kernel: Image  # outputs × inputs × height × width
    replicate: bool = False


@dataclass(eq=False)
class Dense(Node):
    """A sum of convolutions. Each tile of outputs reads only the planes that it has weights for."""

    terms: list[Term]
    bias: Image
    tile: int
    table: Image | None = None

    def key(self) -> tuple[Any, ...]:
        terms = ((t.source.tensor.packed, t.kernel.shape[2:], t.replicate) for t in self.terms)
        return "Dense", self.tile, *terms

    def reads(self) -> list[Read]:
        return [
            read
            for term in self.terms
            for read in term.source.rows(taps(term.kernel.shape[2]), term.replicate)
        ]

    def arrays(self) -> list[Image | int]:
        if self.table is None:
            self.table = self.lay_out([term.kernel for term in self.terms])
        return [self.table]

    def lay_out(self, kernels: list[Image], sparse: bool = True) -> Image:
        """For each tile: its biases; then for each term a count, and that many (plane, weights)."""
        tiles = even(self.channels) // self.tile
        parts = [_sized(self.bias, self.channels).view(np.uint32).reshape(tiles, -1)]
        for term, kernel in zip(self.terms, kernels, strict=True):
            kernel = _sized(kernel[:, : term.source.channels], self.channels)
            if term.source.tensor.packed:
                words = _bf16(kernel[:, ::2]) | _bf16(kernel[:, 1::2]) << 16
            else:
                words = (kernel + np.float32(0)).view(np.uint32)  # with no negative zero
            words = words.reshape(tiles, self.tile, words.shape[1], -1).transpose(0, 2, 3, 1)
            words = words.reshape(*words.shape[:2], -1)
            planes = np.broadcast_to(np.arange(words.shape[1]), words.shape[:2])[..., None]
            if sparse and not (used := words.any(2)).all():
                planes = np.argsort(~used, 1, kind="stable")[:, : used.sum(1).max(), None]
                words = np.take_along_axis(words, planes, 1)
            entries = np.concatenate([planes.astype(np.uint32), words], 2)
            parts += [np.full((tiles, 1), entries.shape[1], np.uint32), entries.reshape(tiles, -1)]
        return np.concatenate(parts, 1)

    def places_of_weights(self) -> tuple[int, int]:
        """In a tile of one 1×1 term that is not sparse: where they start, and a plane's stride."""
        return self.tile + 2, self.tile + 1


@dataclass(eq=False)
class Attention:
    """`mixing` becomes the projection times the attention weights."""

    sums: Tensor
    start: int  # in the vector of `graph.statistics`
    temperature: Image
    per_head: int
    projection: Image | None = None  # outputs × channels
    mixing: Dense | None = None


@dataclass(eq=False)
class InstanceNorm:
    sums: Tensor
    start: int
    epsilon: Image
    mean: Image
    deviation: Image


def taps(size: int) -> range:
    return range(-(size // 2), size // 2 + 1)


def _sized(values: Image, channels: int) -> Image:
    sized = np.zeros((even(channels), *values.shape[1:]), np.float32)
    sized[:channels] = values[:channels]
    return sized


def _bf16(values: Image) -> Image:
    bits = (values + np.float32(0)).view(np.uint32)
    rounded: Image = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return rounded


@dataclass(eq=False)
class Step:
    node: Node
    output: Tensor  # of no channels where the step leaves only sums, or the caller's image
    after: list[Tensor] = field(default_factory=list)  # whose statistics it needs

    def __post_init__(self) -> None:
        self.reads = [read for leaf in self.node.leaves() for read in leaf.reads()]
        self.arrays = [array for leaf in self.node.leaves() for array in leaf.arrays()]
        self.key = self.node.key(), self.output.packed
