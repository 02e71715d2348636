"""The text of one kernel as it is written, with the arguments and weights that it needs."""

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from tpcnet.graph.lifting import nodes as n

_ALIGNMENT = 64  # numbers; weights start where the widest loads can
_INDEX = "turn"  # and a number


class Pool:
    """Weights laid end to end, behind one of the kernel's arguments."""

    def __init__(self, name: str) -> None:
        self._name, self._starts = name, dict[object, int]()
        self._parts = [np.zeros(0, np.float32)]

    def address(self, key: object, weights: n.Weights) -> str:
        if key not in self._starts:
            self._starts[key] = sum(map(len, self._parts))
            self._parts.append(np.pad(weights.ravel(), (0, -weights.size % _ALIGNMENT)))
        return f"{self._name} + {self._starts[key]}"

    def array(self) -> n.Weights:
        return np.concatenate([*self._parts, np.zeros(_ALIGNMENT)]).astype(np.float32)


class Source:
    """Nothing but numbers comes here from a graph, so a graph cannot put code in a kernel."""

    def __init__(self) -> None:
        self._lines, self._early = list[str](), dict[str, str]()
        self.buffers: dict[n.Node, str] = {}  # an argument for each stored map and statistic
        self.matrices, self.numbers = Pool("matrices"), Pool("numbers")  # the second is FP32
        self.known = ChainMap[object, str]()  # the variables that are in scope
        self._count = 0

    def line(self, text: str) -> None:
        self._lines.append("    " * len(self.known.maps) + text)

    def variable(self, expression: str) -> str:
        """A new one, which a loop may change."""
        self._count += 1
        self.line(f"v{self._count} = {expression}")
        return f"v{self._count}"

    def let(self, expression: str) -> str:
        """Computes each expression once."""
        if expression not in self.known:
            self.known[expression] = self.variable(expression)
        return self.known[expression]

    def early(self, expression: str) -> str:
        """Computed once, before all else. It may name only arguments, `image` and `split`."""
        if expression not in self._early:
            self._early[expression] = f"e{len(self._early)}"
        return self._early[expression]

    @staticmethod
    def follows_a_loop(expression: str) -> bool:
        return _INDEX in expression

    def body(self, head: list[str]) -> list[str]:
        early = [f"{name} = {expression}" for expression, name in self._early.items()]
        return [*(f"    {line}" for line in head + early), *self._lines]

    def buffer(self, node: n.Node) -> str:
        return self.buffers.setdefault(node, f"buffer{len(self.buffers)}")

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self.known = self.known.new_child()
        yield
        self.known = self.known.parents

    @contextmanager
    def loop(self, count: int) -> Iterator[str]:
        self._count += 1
        index = f"{_INDEX}{self._count}"
        with self.block(f"for {index} in range({count})"):
            yield index
