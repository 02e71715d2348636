"""What a lifted network is made of.

Each node gives one feature map, except `AttentionWeights`. A map's *level* is how often the image's
sides were halved to reach it. Weights are logical: FP32, in ONNX's order, packed for no target.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

Weights = NDArray[np.float32]
NumberType = Literal["fp32", "fp16", "int8", "bool"]


class Footprint(NamedTuple):
    """The input pixels that one output pixel reads.

    They are offsets from the output's own position, scaled to the input's level and rounded down.
    """

    rows: range
    columns: range


def _square(start: int, stop: int) -> Footprint:
    return Footprint(range(start, stop), range(start, stop))


class Padding(NamedTuple):
    top: int = 0
    left: int = 0
    bottom: int = 0
    right: int = 0
    replicate: bool = False  # repeats the edge's pixels, where otherwise there are zeros


@dataclass(eq=False, repr=False)
class Node:
    inputs: tuple["Node", ...]
    channels: int
    level: int
    # The type in which the graph computes it. A target may be more exact.
    number_type: NumberType = field(default="fp32", kw_only=True)
    # The ONNX nodes that it stands for, in order. One that several nodes read through, such as a
    # Pad, belongs to each. Casts between floats, arithmetic on sizes and the conversion of the
    # result to interleaved pixels belong to none.
    onnx_nodes: tuple[onnx.NodeProto, ...] = field(default=(), kw_only=True)

    @property
    def name(self) -> str:
        """Of the ONNX node that gives its result. INT8 ranges are keyed by a convolution's."""
        return str(self.onnx_nodes[-1].name) if self.onnx_nodes else ""

    @property
    def source(self) -> "Node":
        return self.inputs[0]

    @property
    def footprint(self) -> Footprint | None:
        """None for a statistic, which reads the whole image."""
        return _square(0, 1)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {self.channels} channels, level {self.level})"


class Input(Node):
    """RGB in [0, 1], with sides that are multiples of 8."""


@dataclass(eq=False, repr=False)
class Constant(Node):
    values: Weights  # one for each channel


@dataclass(eq=False, repr=False)
class Elementwise(Node):
    """An input with one channel stands for all channels. Truth is 1 and falsehood 0.

    `Clip` takes a value and both bounds, and `PRelu` a value and a slope.
    """

    operator: str  # as ONNX calls it


@dataclass(eq=False, repr=False)
class Convolution(Node):
    kernel: Weights  # outputs × inputs of a group × height × width
    bias: Weights | None = None
    groups: int = 1
    padding: Padding = field(default_factory=Padding)

    @property
    def stride(self) -> int:
        return 1 << self.level - self.source.level

    @property
    def is_pointwise(self) -> bool:
        """Whether it is one matrix, applied to each pixel by itself."""
        return self.kernel.shape[2:] == (1, 1) and self.groups == self.stride == 1

    @property
    def footprint(self) -> Footprint:
        (height, width), (top, left, *_) = self.kernel.shape[2:], self.padding
        return Footprint(range(-top, height - top), range(-left, width - left))


class Join(Node):
    """Its inputs' channels, one input after another."""


@dataclass(eq=False, repr=False)
class Select(Node):
    """Some neighbouring channels of its input."""

    first: int


@dataclass(eq=False, repr=False)
class DepthToSpace(Node):
    """Spreads channels over square cells of pixels."""

    # The input's channels are ordered (row, column, channel), or with this (channel, row, column).
    channel_major: bool = False


class Resize(Node):
    """Bilinear with aligned corners, to the next level up or down."""

    @property
    def halves(self) -> bool:
        return self.level > self.source.level

    @property
    def footprint(self) -> Footprint:
        return _square(0, 2) if self.halves else _square(-1, 2)


@dataclass(eq=False, repr=False)
class HalvedTaps(Node):
    """The nine shifted maps that a 3×3 convolution reads, each halved as by `Resize`.

    Channels are ordered (channel, row, column), so a 1×1 convolution finishes the job.
    """

    # The ONNX Div nodes that turn positions into fractions of the side, for rows and for columns.
    # A graph of fixed size has constants there, and this is empty.
    ramps: tuple[onnx.NodeProto, ...] = ()

    @property
    def footprint(self) -> Footprint:
        return _square(-1, 3)


@dataclass(eq=False, repr=False)
class ChannelNorm(Node):
    """Zero mean and unit variance over each group of a pixel's channels.

    Channels past the last group are zeros: the lowering for ONNX Runtime pads with them.
    """

    groups: int
    group_size: int
    epsilon: float
    # How the graph removes the mean: with one matrix, or by subtracting it. With None, the input
    # counts as centred already, as behind a matrix that was rounded to INT8.
    centring: Literal["matrix", "subtraction"] | None
    # The ONNX nodes from the square to the deviation or its inverse, which FP16 cannot hold.
    deviation_nodes: tuple[onnx.NodeProto, ...]


@dataclass(eq=False, repr=False)
class InstanceNorm(Node):
    """Zero mean and unit variance over the whole of a map with one channel."""

    epsilon: float

    @property
    def footprint(self) -> None:
        return None


@dataclass(eq=False, repr=False)
class AttentionWeights(Node):
    """A `channels` × `channels` matrix for each image, from a map of queries and then keys.

    Each row is the softmax, within its head, of a query's cosines with the keys times the query's
    temperature. Norms are at least `ATTENTION_NORM_FLOOR`.
    """

    heads: int
    temperature: Weights  # one for each query
    gram: str | None  # the ONNX tensor with the input's Gram matrix; a plain graph has none

    @property
    def footprint(self) -> None:
        return None


@dataclass(eq=False, repr=False)
class Attend(Node):
    """projection · weights · values, at each pixel. Its inputs are the values and the weights."""

    projection: Weights  # outputs × channels of the values


@dataclass(eq=False, repr=False)
class Quantised(Node):
    """Its input, rounded to the nearest of `scale` × (−128 … 127)."""

    scale: float


def as_weights(values: Any) -> Weights:
    return np.asarray(values, np.float32)
