"""The Triton code for a node's value at some pixels, from the stored maps up."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from tpcnet.compiler.gpu import nodes as g
from tpcnet.compiler.gpu.access import Access, Channels, Index, Pixels
from tpcnet.compiler.gpu.fusion import NARROW, WIDEST_SUMS, Kernel
from tpcnet.compiler.gpu.lowering import refusal
from tpcnet.compiler.gpu.source import Pool, Source
from tpcnet.graph.lifting import nodes as n

# With these, the lanes past a map's last channel stay finite, so that zero weights cancel them.
_TAME = {
    "Add": "{0} + {1}",
    "Mul": "{0} * {1}",
    "PRelu": "tl.where({0} < 0, {0} * {1}, {0})",
    "Sub": "{0} - {1}",
    "Tanh": "tanh({0})",
}
_OPERATORS = _TAME | {
    "Atan": "atan({0})",
    "Clip": "tl.where({0} > {2}, {2}, tl.where({0} < {1}, {1}, {0}))",
    "Cos": "tl.cos({0})",
    "Div": "{0} / {1}",
    "Equal": "({0} == {1}).to(tl.float32)",
    "Floor": "tl.floor({0})",
    "Greater": "({0} > {1}).to(tl.float32)",
    "IsNaN": "({0} != {0}).to(tl.float32)",
    "Less": "({0} < {1}).to(tl.float32)",
    "Log": "tl.log({0})",
    "Max": "tl.maximum({0}, {1}, tl.PropagateNan.ALL)",
    "Min": "tl.minimum({0}, {1}, tl.PropagateNan.ALL)",
    "Pow": "power({0}, {1})",
    "Sigmoid": "1 / (1 + tl.exp(-{0}))",
    "Sin": "tl.sin({0})",
    "Sqrt": "tl.sqrt_rn({0})",
    "Where": "tl.where({0} != 0, {1}, {2})",
}


@dataclass(frozen=True)
class Blocks:
    """How a kernel's work is shared out. It changes the speed, and the result only by rounding."""

    pixels: int  # in one matrix
    warps: int
    rows: int = 1  # such matrices below one another in a program, which share their loads
    channels: int = 0  # of the output in a program, or 0 for all
    stages: int = 1  # how far a loop's loads run ahead
    # How many taps are loaded before any is multiplied. With 0, the taps are a loop.
    taps: int = 3
    patches: int = 1  # that a program takes in turn, with weights that it loads only once


def matrix_side(channels: int) -> int:
    """Of a matrix of weights, so that no load of it needs a mask."""
    return max(g.whole_width(channels), min(WIDEST_SUMS, g.round_up(channels, g.LEAST_SIDE)))


class Expressions:
    def __init__(self, source: Source, kernel: Kernel, blocks: Blocks, precision: str) -> None:
        self._source, self._kernel, self._blocks = source, kernel, blocks
        self._let, self._access = source.let, Access(source)
        self.type = "tl.float16" if precision == "fp16" else "tl.float32"
        # Three TF32 products are as exact as FP32, and still run on tensor cores.
        self._exactness = "" if precision == "fp16" else ', input_precision="tf32x3"'
        # In a kernel that spreads: the pixels in hand, their cells, and their place in a cell.
        self.cells: tuple[Pixels, Pixels, str] | None = None

    def dot(self, left: str, right: str, sums: str) -> None:
        self._source.line(f"{sums} = tl.dot({left}, {right}, {sums}{self._exactness})")

    def wide(self, node: n.Node, at: Pixels, channels: Channels) -> str:
        """FP32, pixels × channels."""
        if node not in self._kernel.computed or g.is_view(node):
            return self._let(f"{self.rounded(node, at, channels)}.to(tl.float32)")
        return self._once((node, at, channels), lambda: self._wide(node, at, channels))

    def rounded(self, node: n.Node, at: Pixels, channels: Channels) -> str:
        """In the type of a stored map."""
        if node in self._kernel.computed and not g.is_view(node):
            return self._let(f"{self.wide(node, at, channels)}.to({self.type})")
        return self._let("tl.load({}, {}, 0.0)".format(*self._access.wide(node, at, channels)))

    def thin(self, node: n.Node, at: Pixels, channel: int) -> str:
        """FP32, one number for each pixel."""
        if node not in self._kernel.computed:
            return self._let("tl.load({}, {}, 0.0)".format(*self._access.thin(node, at, channel)))
        return self._once((node, at, channel), lambda: self._thin(node, at, channel))

    def _once(self, key: object, write: Callable[[], str]) -> str:
        if key not in self._source.known:
            name = write()
            self._source.known[key] = name
        return self._source.known[key]

    def _thin(self, node: n.Node, at: Pixels, channel: int) -> str:
        match node:
            case n.Input():
                return self._let(f"read_image(frame, image, {self._coordinates(at)}, {channel})")
            case n.Constant():
                return self._let(f"tl.full([1], {_literal(node.values[channel])}, tl.float32)")
            case n.Elementwise():
                inputs = (self.thin(each, at, channel % each.channels) for each in node.inputs)
                return self._let(_OPERATORS[node.operator].format(*inputs))
            case n.Join():
                planes = [(each, index) for each in node.inputs for index in range(each.channels)]
                return self.thin(planes[channel][0], at, planes[channel][1])
            case n.Select():
                return self.thin(node.source, at, node.first + channel)
            case n.InstanceNorm():
                moments = f"{self._source.buffer(node.inputs[1])} + 2 * image"
                value = self.thin(node.source, at, 0)
                return self._let(f"({value} - tl.load({moments})) / tl.load({moments} + 1)")
            case n.Convolution():
                bias = 0 if node.bias is None else node.bias[channel]
                terms = [f"tl.full([{self._blocks.pixels}], {_literal(bias)}, tl.float32)"]
                for index, row, column in np.argwhere(node.kernel[channel]).tolist():
                    tap = self._access.tap(at, node.source.level, node.padding, row, column)
                    weight = _literal(node.kernel[channel, index, row, column])
                    value = self.thin(node.source, tap, index)
                    if node.source in self._kernel.computed and any(node.padding):
                        value = self._let(f"tl.where({self._access.inside(tap)}, {value}, 0.0)")
                    terms.append(f"{value} * {weight}")
                return self._let(" + ".join(terms))
        assert isinstance(node, g.Narrowed)
        channels = Channels.all_of(node)
        value, lanes = self.wide(node.source, at, channels), self._access.lanes(channels)
        return self._let(f"tl.sum(tl.where({lanes} == {channel}, {value}, 0.0), 1)")

    def _coordinates(self, at: Pixels) -> str:
        return ", ".join(self._access.coordinates(at))

    def _wide(self, node: n.Node, at: Pixels, channels: Channels) -> str:
        match node:
            case n.Constant():
                return self._vector(node, np.resize(node.values, node.channels), channels)
            case n.Elementwise():
                return self._elementwise(node, at, channels)
            case n.Convolution():
                return self._depthwise(node, at, channels)
            case n.Resize():
                corners, fractions = self._access.neighbours(at, node.source.level)
                value = self._between(node.source, corners, fractions, channels)
                return self._let(f"settled({value}).to(tl.float32)")
            case n.ChannelNorm():
                return self._norm(node, at, channels)
            case g.Widened():
                value, lanes = "0.0", self._access.lanes(channels)
                for index in range(node.channels):
                    plane = self.thin(node.source, at, index)
                    value = self._let(f"tl.where({lanes} == {index}, {plane}[:, None], {value})")
                return value
            case g.Mix():
                side, sums = matrix_side(node.channels), self._zeros(channels)
                matrix = f"{self._source.buffer(node.inputs[1])} + image.to(tl.int64) * {side**2}"
                self._add_products(sums, node, node.source, matrix, at, channels)
                return sums
        assert isinstance(node, g.Dense)
        return self._dense(node, at, channels)

    def _vector(
        self, key: object, values: n.Weights, channels: Channels, pool: Pool | None = None
    ) -> str:
        padded = np.pad(values, (0, matrix_side(len(values)) - len(values)))
        address = (pool or self._source.numbers).address(key, padded)
        return self._let(f"tl.load({address} + {self._access.lanes(channels)})")

    def _elementwise(self, node: n.Elementwise, at: Pixels, channels: Channels) -> str:
        def operand(each: n.Node) -> str:
            if isinstance(each, n.Constant) and each.channels == 1:
                return self._let(f"tl.load({self._source.numbers.address(each, each.values)})")
            if each.channels == 1:
                return self._let(f"{self.thin(each, at, 0)}[:, None]")
            return self.wide(each, at, channels)

        value = self._let(_OPERATORS[node.operator].format(*map(operand, node.inputs)))
        if node.operator in _TAME:
            return value
        return self._let(
            f"tl.where({self._access.lanes(channels)} < {node.channels}, {value}, 0.0)"
        )

    def _depthwise(self, node: n.Convolution, at: Pixels, channels: Channels) -> str:
        """In the stored type: in FP16, one instruction serves two channels."""

        def weights(key: object, values: n.Weights) -> str:
            return self._vector(key, values, channels, self._source.matrices)

        total = None if node.bias is None else weights(node, node.bias)
        for row, column in np.ndindex(node.kernel.shape[2:]):
            tap = self._access.tap(at, node.source.level, node.padding, row, column)
            value = self.rounded(node.source, tap, channels)
            weight = weights((node, row, column), node.kernel[:, 0, row, column])
            total = self._let(f"{value} * {weight}" + (f" + {total}" if total else ""))
        return self._let(f"{total}.to(tl.float32)")

    def _between(
        self, source: n.Node, corners: list[Pixels], fractions: list[str], channels: Channels
    ) -> str:
        """In the stored type."""

        def blend(near: str, far: str, fraction: str) -> str:
            return self._let(f"{near} + {fraction}.to({self.type})[:, None] * ({far} - {near})")

        values = [self.rounded(source, corner, channels) for corner in corners]
        left, right = (blend(values[side], values[2 + side], fractions[0]) for side in (0, 1))
        return blend(left, right, fractions[1])

    def _norm(self, node: n.ChannelNorm, at: Pixels, channels: Channels) -> str:
        lanes, size = self._access.lanes(channels), node.group_size
        groups = [self._let(f"{lanes} // {size} == {group}") for group in range(node.groups)]

        def of_means(value: str, finish: str) -> str:
            """In each lane, a function of its group's mean. Lanes of no group get zero."""
            result = "0.0"
            for group in groups:
                mean = f"tl.sum(tl.where({group}, {value}, 0.0), 1)[:, None] * {1 / size}"
                result = self._let(f"tl.where({group}, {finish.format(mean)}, {result})")
            return result

        value = self.wide(node.source, at, channels)
        if node.centring:
            value = self._let(f"{value} - {of_means(value, '{}')}")
        inverse = f"tl.rsqrt({{}} + {_literal(node.epsilon)})"
        return self._let(f"{value} * {of_means(self._let(f'{value} * {value}'), inverse)}")

    def _zeros(self, channels: Channels) -> str:
        return self._source.variable(
            f"tl.zeros([{self._blocks.pixels}, {channels.width}], tl.float32)"
        )

    def _dense(self, node: g.Dense, at: Pixels, channels: Channels) -> str:
        sums = self._zeros(channels)
        for index, (source, kernel) in enumerate(zip(node.inputs, node.kernels, strict=True)):
            matrix = self._matrices((node, index), kernel.reshape(*kernel.shape[:2], -1).T)
            self._add_products(sums, node, source, matrix, at, channels)
        if node.tap_bias is not None:
            taps = self._access.lanes(Channels(0, g.LEAST_SIDE))
            (rows, columns), across = self._access.coordinates(at), node.size[1]
            each_tap = Pixels(
                at.level,
                self._let(f"{rows}[:, None] + ({taps} // {across} - {node.padding.top})"),
                self._let(f"{columns}[:, None] + ({taps} % {across} - {node.padding.left})"),
            )
            inside = f"tl.where({self._access.inside(each_tap)}, 1.0, 0.0).to({self.type})"
            matrix = self._matrices(node, node.tap_bias.T[None])
            self.dot(inside, self._weights(matrix, node, Channels(0, g.LEAST_SIDE), channels), sums)
        if not node.bias.any():
            return sums
        return self._let(f"{sums} + {self._vector(node, node.bias, channels)}")

    def _matrices(self, key: object, matrices: n.Weights) -> str:
        """Taps × inputs × outputs."""
        room = [(0, 0), *((0, matrix_side(side) - side) for side in matrices.shape[1:])]
        return self._source.matrices.address(key, np.pad(matrices, room))

    def _weights(self, matrix: str, node: n.Node, inputs: Channels, outputs: Channels) -> str:
        rows = f"({inputs.first} + tl.arange(0, {inputs.width})[:, None])"
        columns = f"({outputs.first} + tl.arange(0, {outputs.width})[None, :])"
        load = f"tl.load({matrix} + {rows} * {matrix_side(node.channels)} + {columns})"
        is_kept = self._blocks.patches > 1 and not self._source.follows_a_loop(load)
        return self._source.early(load) if is_kept else self._let(load)

    def _add_products(
        self, sums: str, node: n.Node, source: n.Node, matrix: str, at: Pixels, outputs: Channels
    ) -> None:
        """For every tap and every few input channels, written out or as a loop."""
        dense = node if isinstance(node, g.Dense) else None
        rows, columns = dense.size if dense and not dense.spreads else (1, 1)
        width = self._input_width(source, is_halved=bool(dense and dense.is_halved))
        padding = dense.padding if dense else n.Padding()
        steps = -(-source.channels // width)
        tap_length = matrix_side(source.channels) * matrix_side(node.channels)
        if dense and dense.spreads:
            if not self.cells or self.cells[0] != at:
                raise refusal(node, "is spread over cells, and then read from elsewhere")
            at, matrix = self.cells[1], f"{matrix} + {self.cells[2]} * {tap_length}"

        def operands(row: Index, column: Index, first: Index) -> tuple[str, str]:
            inputs = Channels(first if steps > 1 else 0, width)
            tap = self._access.tap(at, source.level, padding, row, column)
            if dense and dense.is_halved:
                corners = [tap.shifted(*each) for each in product((0, 1), repeat=2)]
                fractions = self._access.neighbours(at, source.level)[1]
                left = self._let(f"settled({self._between(source, corners, fractions, inputs)})")
            elif is_loaded:
                left = self.rounded(source, tap, inputs)
            else:
                left = self._let(f"settled({self.rounded(source, tap, inputs)})")
            own = f"{matrix} + ({row} * {columns} + {column}) * {tap_length}"
            return left, self._weights(own, node, inputs, outputs)

        def add(taps: list[tuple[Index, Index, Index]]) -> None:
            # No load moves up past a product, so those that come first are in flight together.
            for pair in [operands(*tap) for tap in taps]:
                self.dot(*pair, sums)

        is_loaded = source not in self._kernel.computed or g.is_view(source)
        together = self._blocks.taps
        if rows * columns * steps == 1 or (together and steps == 1):
            places = list(product(range(rows), range(columns)))
            together = len(places) if len(places) <= together + 1 else together
            for start in range(0, len(places), together):
                add([(*place, 0) for place in places[start : start + together]])
        elif together or (dense and dense.is_halved):  # the taps of a row share their loads
            with self._source.loop(rows * steps) as index:
                row: Index = f"({index} % {rows})" if rows > 1 else 0
                add([(row, each, f"{index} // {rows} * {width}") for each in range(columns)])
        else:
            with self._source.loop(rows * columns * steps) as index:
                row = f"({index} // {steps * columns})" if rows > 1 else 0
                column = f"({index} // {steps} % {columns})" if columns > 1 else 0
                add([(row, column, f"{index} % {steps} * {width}")])

    def _input_width(self, source: n.Node, is_halved: bool) -> int:
        """How many of its channels go into one product. Fewer, where filters fill the registers."""
        whole, kernel = g.whole_width(source.channels), self._kernel
        is_filtered = is_halved or (kernel.is_gate(source) and source not in kernel.outputs)
        if source in kernel.computed and not g.is_view(source):
            if not is_filtered or kernel.needs_all_channels(source):
                return whole
        elif (
            not is_filtered
            and self.type == "tl.float16"
            and -source.channels % NARROW <= NARROW // 4
        ):
            return NARROW
        return (
            g.LEAST_SIDE if is_filtered and source.channels == 3 * g.LEAST_SIDE else min(whole, 32)
        )


def _literal(number: float) -> str:
    return repr(float(number)) if math.isfinite(number) else f'float("{float(number)}")'
