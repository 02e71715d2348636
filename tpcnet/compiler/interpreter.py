"""What a program means, in plain NumPy: the oracle that every target is tested against.

It is written to be read, and is far too slow for photos. It computes in FP32 whatever a node's
number type, and adds up statistics in FP64.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tpcnet.compiler.program import Program
from tpcnet.compiler.rewrites import Moments
from tpcnet.core.config import ATTENTION_NORM_FLOOR, padded_side
from tpcnet.core.pixels import Image
from tpcnet.graph.lifting import nodes as n

Array = NDArray[Any]  # N×C×H×W, unless it is a statistic

_ELEMENTWISE: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Atan": np.arctan,
    "Clip": np.clip,
    "Cos": np.cos,
    "Div": np.divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Greater": np.greater,
    "IsNaN": np.isnan,
    "Less": np.less,
    "Log": np.log,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Pow": np.power,
    "PRelu": lambda value, slope: np.where(value < 0, value * slope, value),
    "Sigmoid": lambda value: 1 / (1 + np.exp(-value)),
    "Sin": np.sin,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Tanh": np.tanh,
    "Where": np.where,
}


def interpret(program: Program, batch: Image) -> Image:
    """Takes and gives what the program's graph does."""
    ends, (_, height, width, _) = program.ends, batch.shape
    if ends.interleaved:
        border = [(0, 0), (0, 0), *((0, padded_side(side) - side) for side in (height, width))]
        batch = np.pad(batch.transpose(0, 3, 1, 2).astype(np.float32) / ends.white, border)
    result = next(value for node, value in values(program, batch) if node is program.nodes[-1])
    if not ends.interleaved:
        return result
    levels = (result[:, :, :height, :width] * ends.white).clip(0, ends.white).transpose(0, 2, 3, 1)
    return levels.round().astype(np.uint8) if ends.uint8 else levels


def values(program: Program, planes: Image) -> Iterator[tuple[n.Node, Array]]:
    """Each node with its value, stage by stage, for N×3×H×W with sides that are multiples of 8."""
    kept: dict[n.Node, Array] = {}
    lifetimes = program.stages.lifetimes
    for stage, members in enumerate(program.stages.members):
        kept = {node: value for node, value in kept.items() if stage in lifetimes.get(node, ())}
        for node in members:
            inputs = [planes] if isinstance(node, n.Input) else [kept[i] for i in node.inputs]
            kept[node] = compute(node, *inputs)
            yield node, kept[node]


def compute(node: n.Node, *inputs: Array) -> Array:
    """One node's value, from those of its inputs."""
    with np.errstate(all="ignore"):  # the branch that a Where drops may well divide by zero
        return np.asarray(_computed(node, *inputs), np.float32)


def _computed(node: n.Node, *inputs: Array) -> Array:
    match node:
        case n.Input():
            return inputs[0]
        case n.Constant():
            return node.values[None, :, None, None]
        case n.Elementwise():
            return _ELEMENTWISE[node.operator](*inputs)
        case n.Convolution():
            return _convolution(node, *inputs)
        case n.Join():
            return np.concatenate(inputs, 1)
        case n.Select():
            return inputs[0][:, node.first : node.first + node.channels]
        case n.DepthToSpace():
            return _depth_to_space(node, *inputs)
        case n.Resize():
            return _resized(inputs[0], 0.5 if node.halves else 2)
        case n.HalvedTaps():
            taps = np.stack(list(_taps(inputs[0], n.Padding(1, 1, 1, 1), (3, 3), 1)), 2)
            return _resized(taps.reshape(len(taps), -1, *taps.shape[3:]), 0.5)
        case n.ChannelNorm():
            return _channel_norm(node, *inputs)
        case Moments():
            exact = inputs[0].astype(np.float64)
            variance = exact.var((2, 3), keepdims=True) + node.epsilon
            return np.stack([exact.mean((2, 3), keepdims=True), np.sqrt(variance)])
        case n.InstanceNorm():
            source, (mean, deviation) = inputs
            return (source - mean) / deviation
        case n.AttentionWeights():
            return _attention_weights(node, *inputs)
        case n.Attend():
            source, weights = inputs
            mixed = node.projection @ weights @ source.reshape(*source.shape[:2], -1)
            return mixed.reshape(len(source), -1, *source.shape[2:])
    assert isinstance(node, n.Quantised)
    return (inputs[0] / node.scale).round().clip(-128, 127) * node.scale


def _taps(source: Array, padding: n.Padding, size: tuple[int, ...], stride: int) -> Iterator[Array]:
    """The map as each position of a kernel sees it, row by row."""
    height, width = source.shape[2:]
    border = [(0, 0), (0, 0), (padding.top, padding.bottom), (padding.left, padding.right)]
    padded = np.pad(source, border, "edge" if padding.replicate else "constant")
    for y, x in product(*map(range, size)):
        yield padded[:, :, y : y + height : stride, x : x + width : stride]


def _convolution(node: n.Convolution, source: Array) -> Array:
    outputs, inputs, *size = node.kernel.shape
    taps = np.stack(list(_taps(source, node.padding, tuple(size), node.stride)), 2)
    batch, _, count, height, width = taps.shape
    matrices = node.kernel.reshape(node.groups, -1, inputs * count)
    result = matrices @ taps.reshape(batch, node.groups, inputs * count, -1)
    result = result.reshape(batch, outputs, height, width)
    return result if node.bias is None else result + node.bias[:, None, None]


def _depth_to_space(node: n.DepthToSpace, source: Array) -> Array:
    (batch, _, height, width), side = source.shape, 1 << node.source.level - node.level
    if node.channel_major:
        cells = source.reshape(batch, -1, side, side, height, width).transpose(0, 1, 4, 2, 5, 3)
    else:
        cells = source.reshape(batch, side, side, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    return cells.reshape(batch, -1, height * side, width * side)


def _resized(source: Array, factor: float) -> Array:
    for _ in range(2):  # the last axis, and then the one before
        last = source.shape[3] - 1
        positions = np.linspace(0, last, int(source.shape[3] * factor))
        near = positions.astype(int)
        first, second = source[..., near], source[..., np.minimum(near + 1, last)]
        source = (first + (positions - near) * (second - first)).swapaxes(2, 3)
    return source


def _channel_norm(node: n.ChannelNorm, source: Array) -> Array:
    (batch, _, height, width), live = source.shape, node.groups * node.group_size
    groups = source[:, :live].reshape(batch, node.groups, -1, height, width)
    if node.centring:
        groups = groups - groups.mean(2, keepdims=True)
    normalised = groups / np.sqrt(np.square(groups).mean(2, keepdims=True) + node.epsilon)
    zeros = [(0, 0), (0, node.channels - live), (0, 0), (0, 0)]
    return np.pad(normalised.reshape(batch, live, height, width), zeros)


def _attention_weights(node: n.AttentionWeights, source: Array) -> Array:
    rows = source.reshape(*source.shape[:2], -1).astype(np.float64)
    rows /= np.maximum(np.linalg.norm(rows, axis=2, keepdims=True), ATTENTION_NORM_FLOOR)
    queries, keys = np.split(rows, 2, 1)
    head = np.arange(node.channels) * node.heads // node.channels
    scores = queries @ keys.swapaxes(1, 2) * node.temperature[:, None]
    scores = np.where(head[:, None] == head, scores, -np.inf)
    weights = np.exp(scores - scores.max(2, keepdims=True))
    return weights / weights.sum(2, keepdims=True)
