"""Which maps are stored, and so what each kernel computes.

A kernel writes only its own pixels, and reads others' only from earlier kernels. So the programs
of a launch may run in any order.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from tpcnet.compiler.gpu import nodes as g
from tpcnet.graph.lifting import nodes as n

NARROW = 64  # channels that a kernel holds in registers beside its sums
WIDEST_SUMS = 128  # more output channels are shared among several programs
_WIDEST_AFTER_GATE = 256  # since each such program would compute the gate again


@dataclass(eq=False)
class Kernel:
    outputs: list[n.Node]  # the maps that it stores, or one statistic
    computed: set[n.Node] = field(default_factory=set)  # with the outputs

    @property
    def statistic(self) -> n.Node | None:
        return self.outputs[0] if g.is_statistic(self.outputs[0]) else None

    @property
    def reads(self) -> set[n.Node]:
        """The stored maps and the statistics that it loads."""
        return {each for node in self.computed for each in node.inputs} - self.computed

    @property
    def spreading(self) -> list[g.Dense]:
        return [node for node in self.computed if isinstance(node, g.Dense) and node.spreads]

    @property
    def level(self) -> int:
        """Of the pixels that its programs share out. One that spreads takes whole cells."""
        return self.outputs[0].level + bool(self.spreading)

    @property
    def can_split_channels(self) -> bool:
        """Whether a program may make only some of the output's channels."""
        first = self.outputs[0]
        if len(self.outputs) > 1 or self.statistic or g.is_thin(first):
            return False
        has_gate = any(isinstance(e, g.Dense) and self.is_gate(e.source) for e in self.computed)
        return not has_gate and not self.needs_all_channels(first)

    def is_gate(self, node: n.Node) -> bool:
        return node in self.computed and _is_gate(node)

    def needs_all_channels(self, node: n.Node) -> bool:
        """Whether the kernel can compute it only with all its channels at once."""
        if node not in self.computed or g.is_thin(node) or isinstance(node, g.Dense | g.Mix):
            return False
        is_across = isinstance(node, n.ChannelNorm | g.Widened)
        return is_across or any(map(self.needs_all_channels, node.inputs))


def fuse(nodes: list[n.Node]) -> list[Kernel]:
    """In an order in which they can run."""
    kernels: list[Kernel] = []
    hosts: dict[n.Node, set[Kernel]] = defaultdict(set)  # the kernels that need each node
    stored = {each for node in nodes for each in node.inputs if _must_store(each, node)}
    for node in reversed(nodes):
        is_shared = len(hosts[node]) > 1 and not _is_cheap(node)
        is_map = not (isinstance(node, n.Constant) or g.is_view(node))
        if node is nodes[-1] or (is_map and (node in stored or is_shared)):
            kernels.append(Kernel([node]))
            hosts[node] = {kernels[-1]}
        for kernel in hosts[node]:
            kernel.computed.add(node)
        for each in node.inputs:
            hosts[each] |= hosts[node]
    return _with_epilogues(kernels[::-1])


def _must_store(node: n.Node, reader: n.Node) -> bool:
    if isinstance(node, n.Input) or g.is_statistic(node) or g.is_view(reader):
        return True
    if _reads_pixels_again(reader):
        return not _is_separable(node, reader)
    if isinstance(reader, n.ChannelNorm):
        return reader.channels > WIDEST_SUMS
    if isinstance(reader, g.Dense) and reader.is_pointwise and _is_gate(node):
        return reader.channels > _WIDEST_AFTER_GATE
    is_product = isinstance(reader, g.Dense | g.Mix)
    return is_product and (node.channels > NARROW or reader.channels > WIDEST_SUMS)


def _is_separable(first: n.Node, second: n.Node) -> bool:
    """A thin filter along rows and then along columns. A program's rows share the first."""
    if not (isinstance(first, n.Convolution) and isinstance(second, n.Convolution)):
        return False
    return g.is_thin(first) and first.kernel.shape[2] == second.kernel.shape[3] == 1


def _reads_pixels_again(node: n.Node) -> bool:
    if isinstance(node, g.Dense):
        is_by_cells = node.size == (2, 2) and node.level != node.source.level
        return not (node.is_pointwise or is_by_cells) or any(node.padding)
    if isinstance(node, n.Convolution):
        return node.kernel.shape[2:] != (1, 1) or node.stride > 1
    return isinstance(node, n.Resize)


def _is_gate(node: n.Node) -> bool:
    """Element-wise work on depthwise convolutions, which can go a few channels at a time."""
    if g.is_thin(node):
        return False
    is_elementwise = isinstance(node, n.Elementwise)
    if is_elementwise and any(isinstance(each, g.Dense) for each in node.inputs):
        return False
    return isinstance(node, n.Convolution) or (is_elementwise and any(map(_is_gate, node.inputs)))


def _is_cheap(node: n.Node) -> bool:
    """Whether computing it twice costs less than storing it."""
    if isinstance(node, n.Convolution):
        return isinstance(node.source, n.Input) and node.is_pointwise
    return isinstance(node, n.ChannelNorm) and node.channels <= NARROW


def _with_epilogues(kernels: list[Kernel]) -> list[Kernel]:
    """A kernel that works pixel by pixel joins the last one whose result it reads."""
    result: list[Kernel] = []
    for kernel in kernels:
        reads = kernel.reads
        host = next((each for each in reversed(result) if reads & {*each.outputs}), None)
        if host and _can_follow(kernel, host):
            host.outputs += kernel.outputs
            host.computed |= kernel.computed
        else:
            result.append(kernel)
    return result


def _can_follow(kernel: Kernel, host: Kernel) -> bool:
    level = host.outputs[0].level
    if kernel.statistic or host.statistic:
        return False
    if any(each.channels > WIDEST_SUMS for each in kernel.outputs + host.outputs):
        return False
    maps = [node for node in kernel.computed if not isinstance(node, n.Constant)]
    return all(
        node.level == node.source.level == level
        and not _reads_pixels_again(node)
        and not (g.is_view(node) and node.source in host.outputs)
        for node in maps
    )
