"""Keeping feature maps in ONNX Runtime's blocked layout.

There, convolutions are fast on tensors stored in blocks of 16 channels (8 with AVX2), and any other
operator has its operands reordered first. Only these stay in blocks: a convolution with 16 inputs
or more, with its activation; an enlarging resize; and the sum or product of two blocked maps that
are known to have one shape. So the graph is respelled in those terms.
"""

import numpy as np
import onnx
from onnx import helper

from tpcnet.graph import scope_of
from tpcnet.graph.blocked.maps import BINARY, BLOCK, NARROWEST, RECTIFIERS, channels_of
from tpcnet.graph.editing import Splice, spell_as_leaky_relu
from tpcnet.graph.lifting.nodes import Weights


def keep_in_blocks(proto: onnx.ModelProto) -> None:
    spell_as_leaky_relu(proto)  # which is far faster there
    blocking, wanted = _Blocking(proto), set[str]()
    for node in reversed(proto.graph.node):  # a map is worth a block if a convolution reads it
        if node.op_type == "Conv" or (node.output[0] in wanted and blocking.can_block(node)):
            wanted.update(node.input)
    for node in proto.graph.node:
        blocking.respell(node, node.output[0] in wanted and blocking.can_block(node))
    blocking.new.finish()


class _Blocking:
    def __init__(self, proto: onnx.ModelProto) -> None:
        self.new, self._channels = Splice(proto, "layout"), channels_of(proto)
        self._constants = {tensor.name for tensor in proto.graph.initializer}
        self._twins: dict[str, str] = {}  # each is blocked, and has a block of channels or more

    def can_block(self, node: onnx.NodeProto) -> bool:
        if self._channels.get(node.output[0], 0) < NARROWEST:
            return False
        if node.op_type in BINARY:
            return self._constants.isdisjoint(node.input)
        if node.op_type == "Resize":
            scales = self._constants.intersection(node.input[2:3])
            return any(self.new.array(name).max() > 1 for name in scales)
        return node.op_type in ("Conv", "Tanh", *RECTIFIERS)

    def respell(self, node: onnx.NodeProto, block: bool) -> None:
        new, result = self.new, node.output[0]
        new.scope = scope_of(node)
        if node.op_type != "Conv" and not (block and self._twins.keys() & set(node.input)):
            new.nodes.append(node)
            return
        channels = self._channels[result]
        width = max(channels, BLOCK) if block else channels
        if node.op_type == "Conv":
            self._widen(node, width)
        elif node.op_type in BINARY:
            signs = (1, -1 if node.op_type == "Sub" else 1)
            node.op_type = "Mul" if node.op_type == "Mul" else "Add"
            node.input[:] = map(self._operand, list(node.input), signs, 2 * [channels])
        else:
            node.input[0] = self._twins[node.input[0]]
            if node.op_type == "LeakyRelu" and new.producer(node.input[0]).op_type != "Conv":
                node.input[0] = self._copy(node.input[0], width, width)
        if width != channels:
            node.output[0] = f"{result}.blocked"
        new.nodes.append(node)
        if width != channels:
            new.Slice(node.output[0], [0], [channels], [1], result=result)
        if block:
            self._twins[result] = node.output[0]

    def _widen(self, convolution: onnx.NodeProto, outputs: int) -> None:
        source, *names = convolution.input
        kernel, *bias = map(self.new.array, names)
        widened, inputs = source in self._twins, kernel.shape[1]
        group = next((each for each in convolution.attribute if each.name == "group"), None)
        if group and group.i > 1:  # depthwise, so its input must be as wide as its output
            if outputs > group.i and not widened:
                self._twins[source] = self._copy(source, group.i, outputs)
            widened, group.i = source in self._twins and outputs >= BLOCK, outputs
        elif widened:
            inputs = max(inputs, BLOCK)
        convolution.input[0] = self._twins[source] if widened else source
        if (shape := (outputs, inputs, *kernel.shape[2:])) != kernel.shape:
            arrays = [_zero_extend(kernel, shape), *(_zero_extend(b, (outputs,)) for b in bias)]
            convolution.input[1:] = map(self.new.constant, arrays)

    def _operand(self, name: str, sign: int, channels: int) -> str:
        """A convolution is the only way into the layout, and the only way to broadcast in it."""
        new, width = self.new, max(channels, BLOCK)
        if self._channels.get(name) == 1:
            return str(new.Conv(name, np.full((width, 1, 1, 1), float(sign))))
        if name not in self._twins:
            self._twins[name] = self._copy(name, channels, width)
        twin = self._twins[name]
        if sign > 0:
            return twin
        if (maker := new.producer(twin)).op_type == "Conv":
            negated = (-new.array(each) for each in maker.input[1:])
            attributes = {each.name: helper.get_attribute_value(each) for each in maker.attribute}
            return str(new.Conv(maker.input[0], *negated, **attributes))
        return self._copy(twin, width, width, sign)

    def _copy(self, name: str, inputs: int, outputs: int, factor: float = 1) -> str:
        if inputs == outputs:
            kernel = np.full((outputs, 1, 1, 1), float(factor))
            return str(self.new.Conv(name, kernel, group=outputs))
        return str(self.new.Conv(name, factor * np.eye(outputs, inputs)[:, :, None, None]))


def _zero_extend(values: Weights, shape: tuple[int, ...]) -> Weights:
    return np.pad(values, [(0, new - old) for old, new in zip(values.shape, shape, strict=True)])
