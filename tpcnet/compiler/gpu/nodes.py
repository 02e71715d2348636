"""The nodes that only the GPU target has.

A *thin* map has fewer than eight channels. It is held as one FP32 vector for each channel, since
the network's ends need that precision. Every other map is *wide*: a matrix of pixels × channels.
"""

from dataclasses import dataclass, field

from tpcnet.compiler.rewrites import Moments
from tpcnet.graph.lifting import nodes as n

CHANNEL_MULTIPLE = 8  # in FP16, one load of 16 bytes
_PITCH_MULTIPLE = 4  # padding 12 channels to 16 would move a third more
LEAST_SIDE = 16  # of a matrix on tensor cores


@dataclass(eq=False, repr=False)
class Dense(n.Node):
    """The sum of one convolution for each input, all of one shape, on tensor cores.

    At a finer level than its inputs, each tap makes one pixel of a 2×2 cell: it *spreads*.
    """

    kernels: tuple[n.Weights, ...]  # outputs × inputs × height × width
    bias: n.Weights
    padding: n.Padding = field(default_factory=n.Padding)
    # Outputs × taps. Each counts only where its tap lies inside the map.
    tap_bias: n.Weights | None = None
    is_halved: bool = False  # the taps are halved as by `Resize`, and not by a stride

    @property
    def size(self) -> tuple[int, int]:
        return self.kernels[0].shape[2], self.kernels[0].shape[3]

    @property
    def spreads(self) -> bool:
        return self.level < self.source.level

    @property
    def is_pointwise(self) -> bool:
        return self.size == (1, 1) and self.level == self.source.level

    @property
    def geometry(self) -> tuple[object, ...]:
        has_tap_bias = self.tap_bias is not None
        return self.level, self.source.level, self.size, self.padding, self.is_halved, has_tap_bias


@dataclass(eq=False, repr=False)
class Attention(n.Node):
    """`AttentionWeights`, from a map that is ordered in *bands* of whole heads.

    A band is `side` places for queries and as many for their keys, so its Gram matrix is small.
    """

    heads: int
    temperature: n.Weights

    @property
    def head_size(self) -> int:
        return self.channels // self.heads

    @property
    def side(self) -> int:
        return whole_width(self.head_size)

    @property
    def queries_in_band(self) -> int:
        return self.side // self.head_size * self.head_size

    @property
    def bands(self) -> int:
        return -(-self.channels // self.queries_in_band)


class Mix(n.Node):
    """Values times attention weights, which are its two inputs."""


class Widened(n.Node):
    """A thin map as a wide one, for a `Dense` to read."""


class Narrowed(n.Node):
    """The few channels of a `Dense` as a thin map."""


def is_statistic(node: n.Node) -> bool:
    return isinstance(node, Attention | Moments)


def is_thin(node: n.Node) -> bool:
    return node.channels < CHANNEL_MULTIPLE and not isinstance(node, Dense | Widened)


def is_view(node: n.Node) -> bool:
    """Whether it is read straight from its source's memory."""
    return isinstance(node, n.Select) and not is_thin(node)


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def pitch(node: n.Node) -> int:
    """The numbers that one pixel takes in memory."""
    return node.channels if is_thin(node) else round_up(node.channels, _PITCH_MULTIPLE)


def whole_width(channels: int) -> int:
    """Of a matrix in registers that holds them all. Triton has only powers of two."""
    return max(LEAST_SIDE, 1 << (channels - 1).bit_length())
