"""From a program to the CPU's steps.

A node becomes an expression that is not yet stored, and its reader builds on that expression. So
element-wise work fuses with the convolution before it. An expression is stored, as a step of its
own, when several nodes read it or when its reader needs whole rows of it.
"""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from tpcnet.compiler.cpu import steps as s
from tpcnet.compiler.cpu.records import CACHE_LINE, MARGIN, MOST_ROWS
from tpcnet.compiler.cpu.target import Target
from tpcnet.compiler.program import Program, UnsupportedGraphError
from tpcnet.compiler.rewrites import Moments
from tpcnet.graph.lifting import nodes as n

_NARROWEST_PACKED = 8  # narrower tensors are the network's ends, which stay in FP32
_ONE_PIXEL_OF_ZEROS = n.Padding(1, 1, 1, 1)


@dataclass(frozen=True)
class _Joined:
    """Tensors whose channels count as one map's. A convolution reads them where they are."""

    parts: list[s.Load]


class Lowered:
    """A program as the steps for one kind of processor."""

    def __init__(self, program: Program, target: Target) -> None:
        if program.info.form != "simplified" or program.info.precision == "int8":
            raise UnsupportedGraphError(
                "the llvm backend takes no graph that was exported with --plain, --target or "
                "--precision int8; export it without them, or use --backend openvino"
            )
        self.program, self.target = program, target
        self.steps: list[s.Step] = []
        self.statistics: list[s.Attention | s.InstanceNorm] = []
        self._values: dict[n.Node, s.Expression | _Joined] = {}
        self._moments: dict[n.Node, tuple[s.Scalar, s.Scalar]] = {}
        self._attention_sums: dict[n.Node, s.Tensor] = {}
        self._diagonals: dict[tuple[s.Tensor, int, int], list[s.Load]] = {}
        self._awaited_sums: dict[s.Expression, s.Tensor] = {}
        self._halvings: set[s.Expression] = set()

        readers = Counter(each for node in program.nodes for each in node.inputs)
        for node in program.nodes:
            # Such a norm stands for two readers of its input: the mean and the difference.
            if isinstance(node, n.ChannelNorm) and node.centring == "subtraction":
                readers[node.source] += 1
        for node in program.nodes:
            self._node = node
            if node in program.statistics:
                self._measure(node)
                continue
            self._values[node] = value = self._lowered(node)
            if node in program.early_sums:
                self._values[node] = self._store(self._expression(node), ends_stage=True)
            elif readers[node] > 1 and not isinstance(value, _Joined | s.Scalar):
                self._values[node] = self._store(value)
        self._store(s.Export(0, 0, self._load(program.nodes[-1])))
        # One step of each kind, from which the kernel for all of that kind is written.
        self.kernel_examples = list({step.key: step for step in self.steps}.values())

    def _lowered(self, node: n.Node) -> s.Expression | _Joined:
        channels, level = node.channels, node.level
        match node:
            case n.Input():
                return self._store(s.Import(channels, level))
            case n.Constant(channels=1):
                return _scalar(node.values)
            case n.Elementwise():
                return self._apply(node.operator, *map(self._expression, node.inputs))
            case n.Convolution():
                return self._convolution(node)
            case n.Join():
                joined = _Joined(list(map(self._load, node.inputs)))
                is_odd = any(part.channels % 2 for part in joined.parts)
                return joined if is_odd else self._copy(joined)
            case n.Select():
                return self._select(self._load(node.source), node.first, channels)
            case n.Resize(halves=True):
                return self._halved_convolution(self._expression(node.source))
            case n.Resize():
                return s.Doubled(channels, level, self._load(node.source))
            case n.HalvedTaps():
                return self._halved_taps(self._load(node.source))
            case n.DepthToSpace(channel_major=False) if level == node.source.level - 1:
                self._require_even(channels)
                return s.Shuffled(channels, level, self._load(node.source))
            case n.ChannelNorm(centring="matrix" | "subtraction"):
                self._require_even(node.group_size)
                is_padded = {channels, node.source.channels} != {node.groups * node.group_size}
                self._require(not is_padded, "a norm over padded channels")
                source = self._load(node.source)
                return self._store(s.Normalised(channels, level, source, node.groups, node.epsilon))
            case n.InstanceNorm():
                mean, deviation = self._moments[node.inputs[1]]
                centred = self._apply("Sub", self._load(node.source), mean)
                return self._apply("Div", centred, deviation)
            case n.Attend():
                return self._attend(node)
        raise self._refusal(f"this kind of {type(node).__name__}")

    def _refusal(self, what: str) -> UnsupportedGraphError:
        where = f" (at {self._node.name!r})" if self._node.name else ""
        return UnsupportedGraphError(
            f"the llvm backend has no kernel for {what}{where}; use --backend openvino"
        )

    def _require(self, condition: object, what: str) -> None:
        if not condition:
            raise self._refusal(what)

    def _require_even(self, channels: int) -> None:
        self._require(channels % 2 == 0, "a network with odd widths")

    def _expression(self, node: n.Node) -> s.Expression:
        if isinstance(value := self._values[node], _Joined):
            value = self._values[node] = self._store(self._copy(value))
        return value

    def _load(self, node: n.Node) -> s.Load:
        self._require(not isinstance(node, n.Constant), "a constant in place of a map")
        return self._store(self._expression(node))

    def _store(self, value: s.Expression, exact: bool = False, ends_stage: bool = False) -> s.Load:
        """Adds the step that computes it, unless it is stored already and nothing more is asked."""
        if isinstance(value, s.Load) and not (exact or ends_stage):
            return value
        can_pack = value.channels >= _NARROWEST_PACKED and value.channels % 2 == 0
        leaves = list(value.leaves())
        # Threads repeat the rows that their strips need from beyond their edges. Ending a stage at
        # each halving keeps those few.
        ends_stage |= not self._halvings.isdisjoint(leaves)
        packed = self.target.bf16 and can_pack and not exact
        tensor = s.Tensor(value.channels, value.level, packed, ends_stage)
        awaited = [self._awaited_sums[leaf] for leaf in leaves if leaf in self._awaited_sums]
        self.steps.append(step := s.Step(value, tensor, awaited))
        self._require(len(step.reads) < MOST_ROWS, "a step that reads so many rows")
        return s.Load(value.channels, value.level, tensor)

    def _apply(self, operator: str, *operands: s.Expression) -> s.Expression:
        first, last = operands[0], operands[-1]
        channels = max(each.channels for each in operands)
        is_sum = operator == "Add" and first.channels == last.channels
        if is_sum and isinstance(first, s.Dense) and isinstance(last, s.Dense):
            return replace(first, terms=first.terms + last.terms, bias=first.bias + last.bias)
        fused, has_dense = [], False
        for each in operands:
            computed = [leaf for leaf in each.leaves() if not isinstance(leaf, s.Load | s.Scalar)]
            dense = any(isinstance(leaf, s.Dense) for leaf in computed)
            # A kernel has registers for one dense convolution, and can spread one channel over
            # many only when it loads that channel from memory.
            apart = (dense and has_dense) or (bool(computed) and each.channels < channels)
            fused.append(self._store(each) if apart else each)
            has_dense |= dense and not apart
        return s.Apply(channels, max(each.level for each in operands), operator, fused)

    def _dense(self, terms: list[s.Term], bias: n.Weights | None = None) -> s.Dense:
        channels, level = len(terms[0].kernel), terms[0].source.level
        bias = np.zeros(channels, np.float32) if bias is None else bias
        return s.Dense(channels, level, terms, bias, self.target.bundle(s.even(channels)))

    def _copy(self, joined: _Joined, first: int = 0, channels: int | None = None) -> s.Dense:
        """These channels, or all, as a convolution: no other kernel moves them between planes."""
        total = sum(part.channels for part in joined.parts)
        kernel = np.eye(channels or total, total, first, np.float32)[:, :, None, None]
        return self._dense(_terms(joined, kernel))

    def _select(self, source: s.Load, first: int, channels: int) -> s.Expression:
        if source.tensor.packed and (first % 2 or channels % 2):  # it would split a lane
            return self._copy(_Joined([source]), first, channels)
        return replace(source, channels=channels, first=source.first + first)

    def _convolution(self, node: n.Convolution) -> s.Expression:
        kernel, padding = node.kernel, node.padding
        outputs, inputs, height, width = kernel.shape
        if isinstance(node.source, n.HalvedTaps):
            return self._on_halved_taps(self._load(node.source), kernel, node.bias)
        if node.groups > 1:
            fits = kernel.shape == (node.groups, 1, 3, 3) and padding == _ONE_PIXEL_OF_ZEROS
            self._require(fits and node.stride == 1 and node.bias is None, "these groups")
            return s.Depthwise(outputs, node.level, self._load(node.source), kernel.reshape(-1, 9))
        if node.stride > 1:
            fits = node.stride == height == width == 2 and not any(padding)
            fits = fits and np.array_equal(kernel, kernel[:, :, ::-1, ::-1], equal_nan=True)
            self._require(fits, "a strided convolution that is no pair downsampling")
            return self._dense(self._on_diagonals(self._load(node.source), kernel), node.bias)

        reach = 1 if padding.replicate else MARGIN
        centred = padding[:4] == 2 * (height // 2, width // 2)
        self._require(centred and width // 2 <= reach, "a filter so wide, or off its centre")
        value = self._values[node.source]
        joined = value if isinstance(value, _Joined) else _Joined([self._load(node.source)])
        # The exporter takes the two streams apart with convolutions that only select channels.
        if node.is_pointwise and node.bias is None and len(joined.parts) == 1:
            first = int(kernel[0].argmax())
            fits = kernel[0, first] == 1 and first + outputs <= inputs
            if fits and np.array_equal(kernel[:, :, 0, 0], np.eye(outputs, inputs, first)):
                return self._select(joined.parts[0], first, outputs)
        return self._dense(_terms(joined, kernel, padding.replicate), node.bias)

    def _on_diagonals(self, source: s.Load, kernel: n.Weights) -> list[s.Term]:
        """A 2×2 kernel with one weight along each diagonal is two 1×1 kernels on their sums."""
        key = source.tensor, source.first, source.channels
        if key not in self._diagonals:
            self._diagonals[key] = [
                self._store(s.Diagonal(source.channels, source.level + 1, source, anti))
                for anti in (False, True)
            ]
        sums = self._diagonals[key]
        return [s.Term(each, kernel[:, :, :1, at : at + 1]) for at, each in enumerate(sums)]

    def _halved_convolution(self, value: s.Expression) -> s.Dense:
        """Halves the taps first, so that only a quarter of the pixels are convolved."""
        if isinstance(value, s.Dense) and len(value.terms) == 1:
            (term,) = value.terms
            if term.kernel.shape[2:] == (3, 3) and not term.replicate:
                return self._on_halved_taps(self._halved_taps(term.source), term.kernel, value.bias)
        raise self._refusal("halving anything but a 3 by 3 convolution")

    def _halved_taps(self, source: s.Load) -> s.Load:
        self._require_even(source.channels)
        return self._store(s.HalvedTaps(9 * source.channels, source.level + 1, source))

    def _on_halved_taps(self, taps: s.Load, kernel: n.Weights, bias: n.Weights | None) -> s.Dense:
        by_pair = kernel.reshape(len(kernel), -1, 2, 9).transpose(0, 1, 3, 2)
        dense = self._dense([s.Term(taps, by_pair.reshape(len(kernel), -1, 1, 1))], bias)
        self._halvings.add(dense)
        return dense

    def _measure(self, node: n.Node) -> None:
        """Adds the step that sums over the image for this statistic."""
        if isinstance(node, n.AttentionWeights):
            source = self._store(self._expression(node.source), exact=True)
            per_head = node.channels // node.heads
            gram = s.Gram(0, node.level, source, per_head)
            self._attention_sums[node] = self._sums(gram, node.channels * (per_head + 2))
            return
        assert isinstance(node, Moments)
        self._require(node.level == 0, "an instance norm at a coarser scale")
        sums = self._sums(s.Moments(0, node.level, self._load(node.source)), 4)
        self._moments[node] = mean, deviation = _scalar(0), _scalar(1)
        self._awaited_sums[mean] = sums
        start, epsilon = self.program.statistics[node].start, _scalar(node.epsilon).value
        self.statistics.append(s.InstanceNorm(sums, start, epsilon, mean.value, deviation.value))

    def _sums(self, value: s.Expression, vectors: int) -> s.Tensor:
        """`vectors` counts the vectors of floats that it adds up; one of doubles counts twice."""
        tensor = self._store(value, ends_stage=True).tensor
        tensor.sums_bytes = -(-4 * self.target.lanes * vectors // CACHE_LINE) * CACHE_LINE
        return tensor

    def _attend(self, node: n.Attend) -> s.Load:
        """A 1×1 convolution, whose weights are written once the attention weights are known."""
        weights = node.inputs[1]
        assert isinstance(weights, n.AttentionWeights)
        self._require(weights in self._attention_sums, "attention weights that are used twice")
        self._require_even(node.channels)
        self._require_even(weights.channels)
        # The values are smaller than what they are made from, so it is they that wait.
        values = self._store(self._expression(node.source), ends_stage=True)
        mixing = self._dense([s.Term(values, node.projection[:, :, None, None])])
        mixing.sparse = False
        self._awaited_sums[mixing] = sums = self._attention_sums.pop(weights)
        start, per_head = self.program.statistics[weights].start, weights.channels // weights.heads
        self.statistics.append(s.Attention(sums, start, weights.temperature, per_head, mixing))
        return self._store(mixing)


def _terms(joined: _Joined, kernel: n.Weights, replicate: bool = False) -> list[s.Term]:
    terms, start = [], 0
    for part in joined.parts:
        terms.append(s.Term(part, kernel[:, start : start + part.channels], replicate))
        start += part.channels
    return terms


def _scalar(value: n.Weights | float) -> s.Scalar:
    return s.Scalar(0, 0, np.array(value, np.float32).reshape(1))
