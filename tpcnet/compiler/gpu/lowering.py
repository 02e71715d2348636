"""Respelling a program for tensor cores. Every change is exact, and the program stays as it was."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from tpcnet.compiler.gpu import nodes as g
from tpcnet.compiler.program import Program, UnsupportedGraphError
from tpcnet.compiler.rewrites import Moments
from tpcnet.graph.lifting import nodes as n

# Up to here, nine times the arithmetic on tensor cores spares writing a map and reading it again.
_MOST_FOLDED_INPUTS = 64
_LARGEST_HEAD = 64
_ALL_ROUND = n.Padding(1, 1, 1, 1)


class Lowered:
    def __init__(self, program: Program) -> None:
        self._readers = Counter(each for node in program.nodes for each in node.inputs)
        self.made: dict[n.Node, n.Node] = {}  # for each node of the program, one of equal value
        for node in program.nodes:
            self.made[node] = self._lower(node, tuple(self.made[each] for each in node.inputs))
        result = self.made[program.nodes[-1]]
        for _ in range(2):  # the dense convolutions, and then the depthwise ones that read those
            self._join_siblings(_in_order(result))
        self.nodes = _in_order(result)
        self.statistics = {self.made[node]: place for node, place in program.statistics.items()}

    def _lower(self, node: n.Node, inputs: tuple[n.Node, ...]) -> n.Node:
        is_only_reader = all(self._readers[each] == 1 for each in node.inputs)
        match node:
            case n.Convolution():
                return _convolution(node, inputs[0], is_only_reader)
            case n.Elementwise(operator="Add") if is_only_reader and (total := _sum(*inputs)):
                return total
            case n.Resize() if node.halves and is_only_reader and _is_plain_3x3(inputs[0]):
                assert isinstance(inputs[0], g.Dense)
                return replace(inputs[0], level=node.level, is_halved=True)
            case n.Join() if not g.is_thin(node):
                ends = np.cumsum([each.channels for each in inputs])[:-1]
                return _matrices(inputs, np.split(np.eye(node.channels), ends, 1))
            case n.Select() if not g.is_thin(inputs[0]):
                if g.is_thin(node) or node.first % g.CHANNEL_MULTIPLE or g.is_view(inputs[0]):
                    picking = np.eye(node.channels, inputs[0].channels, node.first, np.float32)
                    return _matrices(inputs, [picking])
            case n.AttentionWeights():
                return _attention(node, inputs[0])
            case n.Attend():
                mixed = g.Mix(inputs, inputs[0].channels, node.level)
                return _matrices((mixed,), [node.projection])
            case n.DepthToSpace():
                return _spread(node, inputs[0])
            case n.ChannelNorm() | n.Resize() if g.is_thin(node):
                raise refusal(node, "has fewer than eight channels")
            case n.InstanceNorm() | Moments() if node.channels > 1:
                raise refusal(node, "has more than one channel")
            case n.Quantised():
                raise refusal(node, "is in INT8")
        return replace(node, inputs=inputs)

    def _join_siblings(self, nodes: list[n.Node]) -> None:
        """Convolutions side by side, whose results must be stored anyway, become one."""
        families: dict[object, dict[n.Node, None]] = defaultdict(dict)
        for node in nodes:
            if isinstance(node, n.HalvedTaps):
                raise refusal(node, "is not read by a 1 by 1 convolution")
            if isinstance(node, n.Convolution) and (kin := _kin(node.source)):
                families[kin][node.source] = None
        views: dict[n.Node, n.Node] = {}
        viewed = {node.source for node in nodes if g.is_view(node)}
        for family in map(list, families.values()):
            if len(family) > 1 and viewed.isdisjoint(family) and (joined := _stacked(family)):
                nodes, first = [*nodes, joined], 0
                for each in family:
                    views[each] = n.Select((joined,), each.channels, each.level, first)
                    first += g.pitch(each)
        for node in nodes:
            node.inputs = tuple(views.get(each, each) for each in node.inputs)
        self.made = {node: views.get(made, made) for node, made in self.made.items()}


def refusal(node: n.Node, reason: str) -> UnsupportedGraphError:
    return UnsupportedGraphError(
        f"the cuda backend cannot compile this graph: {node} {reason}; export it again with the "
        "default options, or use --backend tensorrt"
    )


def _in_order(result: n.Node) -> list[n.Node]:
    """Depth first, so that a map is made shortly before it is read."""
    done: dict[n.Node, None] = {}
    waiting = [result]
    while waiting:
        if missing := [each for each in waiting[-1].inputs if each not in done]:
            waiting.append(missing[0])
        else:
            done[waiting.pop()] = None
    return list(done)


def _dense(
    inputs: tuple[n.Node, ...],
    kernels: list[n.Weights],
    level: int,
    bias: n.Weights | None = None,
    padding: n.Padding | None = None,
    is_halved: bool = False,
) -> n.Node:
    channels = len(kernels[0])
    dense = g.Dense(
        tuple(g.Widened((i,), i.channels, i.level) if g.is_thin(i) else i for i in inputs),
        channels,
        level,
        tuple(map(n.as_weights, kernels)),
        np.zeros(channels, np.float32) if bias is None else bias,
        padding or n.Padding(),
        is_halved=is_halved,
    )
    return g.Narrowed((dense,), channels, level) if channels < g.CHANNEL_MULTIPLE else dense


def _matrices(inputs: tuple[n.Node, ...], matrices: list[n.Weights]) -> n.Node:
    return _dense(inputs, [each[:, :, None, None] for each in matrices], inputs[0].level)


def _convolution(node: n.Convolution, source: n.Node, is_only_reader: bool) -> n.Node:
    if isinstance(source, n.HalvedTaps) and node.is_pointwise:
        kernel = node.kernel.reshape(node.channels, -1, 3, 3)
        return _dense(source.inputs, [kernel], node.level, node.bias, _ALL_ROUND, is_halved=True)
    if not g.is_thin(node) and node.groups == node.channels == source.channels:
        return (is_only_reader and _folded(node, source)) or replace(node, inputs=(source,))
    grouped = node.kernel.reshape(node.groups, -1, *node.kernel.shape[1:])
    kernel = np.einsum("goihw,gj->gojihw", grouped, np.eye(node.groups, dtype=np.float32))
    kernel = kernel.reshape(node.channels, source.channels, *node.kernel.shape[2:])
    if g.is_thin(node) and g.is_thin(source):
        return replace(node, inputs=(source,), kernel=kernel, groups=1)
    return _dense((source,), [kernel], node.level, node.bias, node.padding)


def _folded(depthwise: n.Convolution, source: n.Node) -> g.Dense | None:
    """A 1×1 convolution and the depthwise one after it, as one dense convolution."""
    taps = depthwise.kernel
    if not (isinstance(source, g.Dense) and source.is_pointwise) or depthwise.padding.replicate:
        return None
    is_narrow = sum(each.channels for each in source.inputs) <= _MOST_FOLDED_INPUTS
    if not is_narrow or depthwise.stride > 1 or taps[0].size > g.LEAST_SIDE:
        return None
    return replace(
        source,
        kernels=tuple(kernel * taps for kernel in source.kernels),
        bias=0 * source.bias if depthwise.bias is None else depthwise.bias,
        padding=depthwise.padding,
        tap_bias=source.bias[:, None] * taps.reshape(len(taps), -1) if source.bias.any() else None,
    )


def _sum(first: n.Node, second: n.Node) -> n.Node | None:
    if isinstance(first, g.Narrowed) and isinstance(second, g.Narrowed):
        total = _sum(first.source, second.source)
        return total and replace(first, inputs=(total,))
    if not (isinstance(first, g.Dense) and isinstance(second, g.Dense)):
        return None
    is_alike = (first.geometry, first.channels) == (second.geometry, second.channels)
    if not is_alike or first.tap_bias is not None:
        return None
    return replace(
        first,
        inputs=first.inputs + second.inputs,
        kernels=first.kernels + second.kernels,
        bias=first.bias + second.bias,
    )


def _is_plain_3x3(node: n.Node) -> bool:
    plain = node.level, node.level, (3, 3), _ALL_ROUND, False, False
    return isinstance(node, g.Dense) and node.geometry == plain


def _spread(node: n.DepthToSpace, source: n.Node) -> n.Node:
    is_matrix = isinstance(source, g.Dense) and source.is_pointwise and not source.bias.any()
    if not is_matrix or source.level != node.level + 1:
        raise refusal(node, "does not spread attention over cells of 2 by 2")
    assert isinstance(source, g.Dense)
    if node.channel_major:
        kernels = [k.reshape(node.channels, 2, 2, -1).transpose(0, 3, 1, 2) for k in source.kernels]
    else:
        kernels = [k.reshape(2, 2, node.channels, -1).transpose(2, 3, 0, 1) for k in source.kernels]
    return _dense(source.inputs, kernels, node.level)


def _attention(node: n.AttentionWeights, source: n.Node) -> g.Attention:
    attention = g.Attention((), node.channels, node.level, node.heads, node.temperature)
    if attention.head_size > _LARGEST_HEAD or node.channels < g.CHANNEL_MULTIPLE:
        raise refusal(node, f"has under eight channels, or over {_LARGEST_HEAD} in a head")
    band, place = np.divmod(np.arange(node.channels), attention.queries_in_band)
    queries = 2 * attention.side * band + place
    placing = np.zeros((2 * attention.side * attention.bands, source.channels), np.float32)
    placing[np.concatenate([queries, queries + attention.side]), np.arange(source.channels)] = 1
    attention.inputs = (_placed(source, placing),)
    return attention


def _placed(node: n.Node, placing: n.Weights) -> n.Node:
    """The map with its channels in other places, and zeros between them."""

    def moved(weights: n.Weights) -> n.Weights:
        return np.tensordot(placing, weights, 1)

    if isinstance(node, g.Dense):
        return replace(
            node,
            channels=len(placing),
            kernels=tuple(map(moved, node.kernels)),
            bias=moved(node.bias),
            tap_bias=None if node.tap_bias is None else moved(node.tap_bias),
        )
    if isinstance(node, n.Convolution):
        return replace(
            node,
            inputs=(_placed(node.source, placing),),
            channels=len(placing),
            groups=len(placing),
            kernel=moved(node.kernel),
            bias=None if node.bias is None else moved(node.bias),
        )
    return _matrices((node,), [placing])


def _kin(node: n.Node) -> object:
    """What convolutions must have in common to be stacked."""
    if isinstance(node, g.Dense):
        return node.inputs, node.geometry
    if isinstance(node, n.Convolution) and g.is_view(node.source) and node.bias is None:
        return node.source.source, node.level, node.padding, node.kernel.shape[2:]
    return None


def _stacked(family: list[Any]) -> n.Node | None:
    def stack(parts: Iterable[n.Weights]) -> n.Weights:
        return np.concatenate(
            [
                np.pad(part, [(0, g.pitch(each) - len(part))] + [(0, 0)] * (part.ndim - 1))
                for each, part in zip(family, parts, strict=True)
            ]
        )

    first, ends = family[0], np.cumsum([0, *map(g.pitch, family)]).tolist()
    if isinstance(first, n.Convolution):  # depthwise, so they must read the whole map in order
        whole = first.source.source
        if [*(each.source.first for each in family), whole.channels] != ends:
            return None
        kernel = stack(each.kernel for each in family)
        return replace(first, inputs=(whole,), channels=ends[-1], groups=ends[-1], kernel=kernel)
    return replace(
        first,
        channels=ends[-1],
        kernels=tuple(map(stack, zip(*(each.kernels for each in family), strict=True))),
        bias=stack(each.bias for each in family),
        tap_bias=None if first.tap_bias is None else stack(each.tap_bias for each in family),
    )
