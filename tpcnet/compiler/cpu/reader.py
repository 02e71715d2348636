"""From a simplified graph to a program.

The wiring is the graph's. Element-wise operators are fused into whatever produces or reads them.
The parts that the rewrites spelled out for other runtimes are recognised by their module's name,
and put back together: norms, attention and halving.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from tpcnet.compiler.cpu import program as p
from tpcnet.compiler.cpu.records import LINE, MARGIN
from tpcnet.compiler.cpu.target import Target
from tpcnet.core.pixels import Image
from tpcnet.errors import UnavailableError
from tpcnet.graph import INPUT, OUTPUT, Graph, scope_of
from tpcnet.graph.editing import attribute_of
from tpcnet.graph.statistics import parts_of

_ELEMENTWISE = {"Add", "Sub", "Mul", "Div", "Tanh", "Sigmoid", "PRelu", "Log", "Clip"}
_NARROWEST_PACKED = 8  # narrower tensors are the network's ends, which stay in FP32


@dataclass(frozen=True)
class _Inside:
    """A value in the middle of a part that is read as a whole."""

    source: Any = None
    attention: p.Attention | None = None
    notes: tuple[Image, ...] = ()  # the constants met on the way


@dataclass(frozen=True)
class _Attended:
    """The two terms of an attention block's result, before the block's input is added."""

    position: p.Node
    mixed: p.Node


@dataclass(frozen=True)
class _Joined:
    parts: list[p.Load]
    replicate: bool = False


def why_unsupported(graph: Graph) -> str | None:
    info = graph.info
    if (info.form, info.precision, info.uint8, info.size) != ("simplified", "fp32", False, None):
        return "it takes only a graph exported with no options"
    if info.config.colour_space != "ycbcr" or info.config.without:
        return "it takes only the whole network in YCbCr"
    return "it takes only even widths" if any(width % 2 for width in info.config.widths) else None


class Program:
    def __init__(self, graph: Graph, target: Target) -> None:
        if reason := why_unsupported(graph):
            raise _unsupported(reason)
        self.target = target
        self.steps: list[p.Step] = []
        self.statistics: list[p.Attention | p.InstanceNorm] = []
        self.parts = parts_of(graph)
        self._starts = iter(self.parts.starts)
        self._constants = {tensor.name: tensor for tensor in graph.proto.graph.initializer}
        self._diagonals: dict[p.Tensor, list[p.Load]] = {}
        self._needs: dict[p.Node, p.Tensor] = {}
        self._halvings: set[p.Node] = set()

        nodes = graph.pixel_nodes()
        readers = Counter(name for node in nodes for name in node.input)
        self._values: dict[str, Any] = {INPUT: self._stored(p.Import(3, 0))}
        for node in nodes:
            try:
                results = self._read(node)
            except (AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
                # Another version of the exporter may spell a part in another way.
                raise _unsupported(f"it does not know the form of {node.name}") from error
            for name, value in zip(
                node.output, results if node.output[1:] else [results], strict=True
            ):
                shared = readers[name] > 1 and isinstance(value, p.Node)
                self._values[name] = self._stored(value) if shared else value
        self._stored(p.Export(0, 0, self._stored(self._values[OUTPUT])))
        self.kernel_examples = list({step.key: step for step in self.steps}.values())

    def _read(self, node: onnx.NodeProto) -> Any:
        scope, kind = scope_of(node), node.op_type
        operands = [self._values[name] for name in node.input if name in self._values]
        constants = tuple(self._constant(name) for name in node.input if name in self._constants)
        first = operands[0]
        if ".norm." in f"{scope}.":
            return self._norm(node, operands, constants)
        if scope.endswith(".attention.weights"):
            return self._gram(node, first, constants)
        if scope.endswith(".attention"):
            return self._attend(node, operands, constants)
        if kind == "Add" and isinstance(last := operands[-1], _Attended):
            # This sum waits for the weights, in half the memory of the input and its norm.
            early = self._stored(self._apply("Add", first, last.position), ends_stage=True)
            return self._apply("Add", early, last.mixed)
        if kind == "Conv":
            return self._convolution(node, first, *constants)
        if kind == "Resize":
            return self._resize(first, doubles=scope.startswith("up_"))
        if scope.startswith("down_") and (kind == "Pad" or isinstance(first, _Inside)):
            return first if isinstance(first, _Inside) else _Inside(first)
        if kind == "Pad" and attribute_of(node, "mode") == b"edge":
            return _Joined(self._parts(first), replicate=True)
        if kind == "Concat":
            return self._joined(list(map(self._stored, operands)))
        if kind == "Split":
            whole = self._stored(first)
            half = whole.channels // 2
            return [replace(whole, channels=half, first=whole.first + at) for at in (0, half)]
        if kind == "InstanceNormalization":
            return self._instance_norm(first, attribute_of(node, "epsilon", 1e-5))
        if kind == "LeakyRelu":
            return self._apply("PRelu", first, _scalar(attribute_of(node, "alpha", 0.01)))
        if kind in _ELEMENTWISE and all(constant.size == 1 for constant in constants):
            values = [
                self._values.get(name) or _scalar(self._constant(name)) for name in node.input
            ]
            return self._apply(kind, *values)
        raise _unsupported(f"it has no kernel for {node.name}")

    def _constant(self, name: str) -> Image:
        return numpy_helper.to_array(self._constants[name])

    def _stored(self, node: p.Node, exact: bool = False, ends_stage: bool = False) -> p.Load:
        if isinstance(node, p.Load) and not (exact or ends_stage):
            return node
        packed = self.target.bf16 and node.channels >= _NARROWEST_PACKED and not exact
        # Ending a stage at each halving keeps the rows that neighbouring threads both make few.
        halved = not self._halvings.isdisjoint(node.leaves())
        tensor = p.Tensor(node.channels, node.level, packed, ends_stage or halved)
        after = [self._needs[leaf] for leaf in node.leaves() if leaf in self._needs]
        self.steps.append(p.Step(node, tensor, after))
        return p.Load(node.channels, node.level, tensor)

    def _apply(self, operator: str, *operands: p.Node) -> p.Node:
        first, last = operands[0], operands[-1]
        if operator == "Add" and isinstance(first, p.Dense) and isinstance(last, p.Dense):
            return replace(first, terms=first.terms + last.terms, bias=first.bias + last.bias)
        wide = [each for each in operands if each.channels > 1]
        if len({each.channels for each in wide}) > 1:
            raise _unsupported("a gate of this model has dead channels")
        channels, level = max(each.channels for each in operands), max(o.level for o in operands)
        # A kernel has room for one convolution, and broadcasts only what is in memory.
        fused, has_dense = [], False
        for each in operands:
            dense = any(isinstance(leaf, p.Dense) for leaf in each.leaves())
            apart = dense and (has_dense or each.channels < channels)
            fused.append(self._stored(each) if apart else each)
            has_dense |= dense and not apart
        return p.Apply(channels, level, operator, fused)

    def _dense(self, terms: list[p.Term], bias: Image | None = None, channels: int = 0) -> p.Dense:
        outputs = len(terms[0].kernel)
        bias = np.zeros(outputs, np.float32) if bias is None else bias
        channels = channels or outputs
        return p.Dense(
            channels, terms[0].source.level, terms, bias, self.target.tile(p.even(channels))
        )

    def _parts(self, value: Any) -> list[p.Load]:
        return value.parts if isinstance(value, _Joined) else [self._stored(value)]

    def _joined(self, parts: list[p.Load]) -> Any:
        if any(part.channels % 2 for part in parts):
            return _Joined(parts)  # only a convolution reads it
        identity = np.eye(sum(part.channels for part in parts), dtype=np.float32)[:, :, None, None]
        return self._dense(_terms(_Joined(parts), identity))

    def _convolution(
        self, node: onnx.NodeProto, value: Any, kernel: Image, bias: Image | None = None
    ) -> p.Node:
        stride, scope = attribute_of(node, "strides", [1])[0], scope_of(node)
        if stride == 3:
            return self._halved(self._stored(value.source), kernel)
        joined = value if isinstance(value, _Joined) else _Joined(self._parts(value))
        source = joined.parts[0]
        if attribute_of(node, "group", 1) > 1:
            return p.Depthwise(source.channels, source.level, source, kernel.reshape(-1, 9))
        if stride == 2:
            return self._dense(self._on_diagonals(source, kernel), bias)
        if kernel.shape[3] // 2 > MARGIN:
            raise _unsupported("the colour invariant's filter is too wide")
        if scope.endswith((".light", ".reflectivity")):
            start = int(kernel[0].argmax())
            return replace(source, channels=len(kernel), first=source.first + start)
        channels = len(kernel)
        if scope.endswith((".iel.a.0", ".iel.b.0")) and bias is None:
            used = int(np.flatnonzero(kernel.any((1, 2, 3))).max(initial=0)) + 1
            channels = min(channels, -(-used // 8) * 8)  # the padding to 16 gains nothing here
        return self._dense(_terms(joined, kernel), bias, channels)

    def _on_diagonals(self, source: p.Load, kernel: Image) -> list[p.Term]:
        if not np.array_equal(kernel, kernel[:, :, ::-1, ::-1]):
            raise _unsupported("a 2x2 convolution is no pair downsampling")
        if source.tensor not in self._diagonals:
            self._diagonals[source.tensor] = [
                self._stored(p.Diagonal(source.channels, source.level + 1, source, anti))
                for anti in (False, True)
            ]
        sums = self._diagonals[source.tensor]
        return [p.Term(each, kernel[:, :, :1, at : at + 1]) for at, each in enumerate(sums)]

    def _resize(self, value: p.Node, doubles: bool) -> p.Node:
        if doubles:
            level = value.level - 1
            return p.Doubled(value.channels, level, self._stored(value))
        assert isinstance(value, p.Dense)
        return self._halved(value.terms[0].source, value.terms[0].kernel)

    def _halved(self, source: p.Load, kernel: Image) -> p.Dense:
        level = source.level + 1
        taps = self._stored(p.HalvedTaps(9 * source.channels, level, source))
        by_pair = kernel.reshape(len(kernel), -1, 2, 9).transpose(0, 1, 3, 2)
        dense = self._dense([p.Term(taps, by_pair.reshape(len(kernel), -1, 1, 1))])
        self._halvings.add(dense)
        return dense

    def _norm(self, node: onnx.NodeProto, operands: list[Any], constants: tuple[Image, ...]) -> Any:
        inside = [each for each in operands if isinstance(each, _Inside)]
        if not inside:
            return _Inside(self._stored(operands[0]))
        if node.op_type == "Mul" and scope_of(node).endswith(".norm"):
            source, (variance, *_) = inside[1].source, inside[1].notes
            return self._stored(p.Normalised(source.channels, source.level, source, len(variance)))
        is_variance = scope_of(node).endswith(".variance")
        return replace(inside[0], notes=constants) if is_variance else inside[0]

    def _gram(self, node: onnx.NodeProto, value: Any, constants: tuple[Image, ...]) -> _Inside:
        if not isinstance(value, _Inside):
            return _Inside(self._stored(value, exact=True))
        if node.op_type != "Softmax":
            noted = constants if node.op_type in ("Mul", "Add") else ()
            return replace(value, notes=value.notes + noted)
        source, channels = value.source, value.source.channels // 2
        by_shape = {note.shape: note for note in value.notes}
        temperature = by_shape.get((channels, 1), np.ones((channels, 1), np.float32))
        per_head = int((by_shape.get((channels, channels), np.zeros((1, channels)))[0] == 0).sum())
        sums = self._sums(p.Gram(0, source.level, source, per_head), channels * (per_head + 2))
        self.statistics.append(attention := p.Attention(*sums, temperature, per_head))
        return _Inside(attention=attention)

    def _sums(self, node: p.Node, vectors: int) -> tuple[p.Tensor, int]:
        tensor = self._stored(node, ends_stage=True).tensor
        tensor.sums_bytes = -(-4 * self.target.lanes * vectors // LINE) * LINE
        return tensor, next(self._starts)

    def _attend(
        self, node: onnx.NodeProto, operands: list[Any], constants: tuple[Image, ...]
    ) -> Any:
        first, last = operands[0], operands[-1]
        if node.op_type == "Add":
            attended = last.source
            if attended.level > first.level:
                attended = p.Shuffled(first.channels, first.level, attended)
            return _Attended(first, attended)
        if not isinstance(first, _Inside):
            # The values are smaller than what they are made from, so they wait for the weights.
            return _Inside(self._stored(first, ends_stage=True))
        if node.op_type != "MatMul":
            return first
        attention = last.attention
        if constants:
            by_channel = np.moveaxis(constants[0], -2, -1)
            attention.projection = by_channel.reshape(-1, by_channel.shape[-1])
            return first
        mixing = self._dense([p.Term(first.source, attention.projection[:, :, None, None])])
        mixing.table = mixing.lay_out([mixing.terms[0].kernel], sparse=False)
        attention.mixing, self._needs[mixing] = mixing, attention.sums
        return _Inside(self._stored(mixing))

    def _instance_norm(self, value: p.Node, epsilon: float) -> p.Node:
        source, mean, deviation = self._stored(value), _scalar(0), _scalar(1)
        sums = self._sums(p.Moments(0, source.level, source), 4)
        floats = _scalar(epsilon).value, mean.value, deviation.value
        self.statistics.append(p.InstanceNorm(*sums, *floats))
        self._needs[mean] = sums[0]
        return self._apply("Div", self._apply("Sub", source, mean), deviation)


def _terms(joined: _Joined, kernel: Image) -> list[p.Term]:
    starts = np.cumsum([0, *(part.channels for part in joined.parts)])
    return [
        p.Term(part, kernel[:, start : start + part.channels], joined.replicate)
        for part, start in zip(joined.parts, starts, strict=False)
    ]


def _scalar(value: Any) -> p.Scalar:
    return p.Scalar(0, 0, np.array(value, np.float32).reshape(1))


def _unsupported(reason: str) -> UnavailableError:
    return UnavailableError(f"the llvm backend cannot run this model: {reason}; use openvino")
