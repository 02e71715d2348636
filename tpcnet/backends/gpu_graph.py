"""A graph as TensorRT and WebGPU should get it.

The export spells much as convolutions, since those are all that a CPU runtime does fast. On a GPU
they only move bytes. This undoes those rewrites, and keeps the ones that simplify attention.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from onnx import TensorProto

from tpcnet.compiler.rewrites import drop_unread_channels
from tpcnet.graph import Graph, scope_of
from tpcnet.graph.editing import Splice, element_types
from tpcnet.graph.half import for_gpu
from tpcnet.graph.lifting import lift
from tpcnet.graph.lifting import nodes as n
from tpcnet.graph.lifting.values import TO_INTERLEAVED, TO_PLANAR


def for_gpu_runtime(graph: Graph, precision: str) -> Graph:
    graph = for_gpu(graph, precision)
    return lightened(graph, graph)


def lightened(graph: Graph, liftable: Graph, norms_too: bool = True) -> Graph:
    """`liftable` is the graph, or one that was respelled into it. Every map keeps its name.

    Only a simplified graph changes, and none in INT8, whose ranges belong to its convolutions.
    """
    if graph.info.form != "simplified" or graph.info.precision == "int8":
        return graph
    proto = graph.copy_proto()
    new, types = Splice(proto, "light"), element_types(graph.proto)
    respellings = _respellings(liftable, norms_too)
    for node in proto.graph.node:
        if (result := node.output[0]) in respellings:
            new.scope = scope_of(node)
            respellings[result](_Writer(new, types[result]))
            new.nodes[-1].output[0] = result
        else:
            new.nodes.append(node)
    new.finish()
    return graph.changed(proto)


class _Writer:
    """Each method takes the name of a map, and gives that of its result."""

    def __init__(self, new: Splice, element_type: int) -> None:
        self._new, self._type = new, element_type

    def norm(self, node: n.ChannelNorm, source: str) -> str:
        """The operator takes its sums in FP32. A 0 in a shape keeps that side as it is."""
        new, pixels = self._new, self._new.Transpose(source, perm=TO_INTERLEAVED)
        if node.groups > 1:
            pixels = new.Reshape(pixels, [0, 0, 0, node.groups, node.group_size])
        ones = self._weights(np.ones(node.group_size, np.float32))
        pixels = new.LayerNormalization(pixels, ones, epsilon=node.epsilon)
        if node.groups > 1:
            pixels = new.Reshape(pixels, [0, 0, 0, node.channels])
        return new.Transpose(pixels, perm=TO_PLANAR)

    def halving(self, node: n.Convolution, source: str) -> str:
        kernel = node.kernel.reshape(node.channels, -1, 3, 3)
        full = self._convolved(source, kernel, node.bias, pads=[1, 1, 1, 1])
        options = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
        return self._new.Resize(full, "", [1, 1, 0.5, 0.5], **options)

    def convolution(self, node: n.Convolution, source: str) -> str:
        """Without the channels for which it has no weights."""
        kernel, groups = node.kernel, node.groups
        if groups == 1:
            read = np.flatnonzero(kernel.any((0, 2, 3)))
            if _reads_half_at_most(node):
                source = self._new.Slice(source, [read[0]], [read[-1] + 1], [1])
                kernel = kernel[:, read[0] : read[-1] + 1]
            if _is_diagonal(kernel):
                kernel, groups = kernel.sum(1, keepdims=True), len(kernel)
                if node.is_pointwise and node.bias is None and (kernel == 1).all():
                    return source if _reads_half_at_most(node) else self._new.Identity(source)
        options = {"group": groups, "pads": node.padding[:4], "strides": 2 * [node.stride]}
        return self._convolved(source, kernel, node.bias, **options)

    def _convolved(
        self, source: str, kernel: n.Weights, bias: n.Weights | None, **options: object
    ) -> str:
        weights = [self._weights(each) for each in (kernel, bias) if each is not None]
        return self._new.Conv(source, *weights, **options)

    def _weights(self, values: n.Weights) -> str:
        in_half = self._type == TensorProto.FLOAT16
        return self._new.constant(values, np.float16 if in_half else np.float32)


def _respellings(graph: Graph, norms_too: bool) -> dict[str, Callable[[_Writer], str]]:
    """By the name of the map that each gives."""
    nodes = list(lift(graph).nodes)
    shapes = {node: node.kernel.shape for node in nodes if isinstance(node, n.Convolution)}
    is_shared = len(drop_unread_channels(nodes)) > len(nodes)
    narrowed = [node for node, shape in shapes.items() if node.kernel.shape != shape]
    if is_shared or any(node.padding.replicate for node in narrowed):  # only in an edited graph
        nodes, narrowed = list(lift(graph).nodes), []
    found: dict[str, Callable[[_Writer], str]] = {}

    def add(method: Callable[..., str], first: n.Node, last: n.Node) -> None:
        source, result = first.onnx_nodes[0].input[0], last.onnx_nodes[-1].output[0]
        found[result] = partial(method, node=last, source=source)

    for node in nodes:
        if isinstance(node, n.ChannelNorm):
            is_whole = node.groups * node.group_size == node.source.channels
            if norms_too and node.centring and is_whole:
                add(_Writer.norm, node, node)
        elif isinstance(node, n.Convolution) and not node.padding.replicate:
            if isinstance(node.source, n.HalvedTaps):
                add(_Writer.halving, node.source, node)
            elif node in narrowed or _is_mostly_zeros(node):
                add(_Writer.convolution, node, node)
    return found


def _is_mostly_zeros(node: n.Convolution) -> bool:
    is_plain = node.groups == 1 and node.kernel.any()
    return bool(is_plain and (_reads_half_at_most(node) or _is_diagonal(node.kernel)))


def _reads_half_at_most(node: n.Convolution) -> bool:
    read = np.flatnonzero(node.kernel.any((0, 2, 3)))
    return bool(read.size and 2 * (read[-1] + 1 - read[0]) <= node.kernel.shape[1])


def _is_diagonal(kernel: n.Weights) -> bool:
    outputs, inputs = kernel.shape[:2]
    return 1 < outputs == inputs and not kernel[~np.eye(outputs, dtype=bool)].any()
