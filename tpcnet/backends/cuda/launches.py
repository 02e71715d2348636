"""Turning a plan's kernels into Triton functions, and those into the launches of one shape."""

import functools
import linecache
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import triton
from torch import Tensor

from tpcnet.backends.torch_runners import DTYPES
from tpcnet.compiler.gpu import library
from tpcnet.compiler.gpu import nodes as g
from tpcnet.compiler.gpu.expressions import matrix_side
from tpcnet.compiler.gpu.frame import Word
from tpcnet.compiler.gpu.kernels import NAME, SIZES, Code, partial_length
from tpcnet.compiler.gpu.plan import Plan
from tpcnet.compiler.rewrites import Moments
from tpcnet.core.files import sha256
from tpcnet.graph.grid import grid_of
from tpcnet.graph.lifting import nodes as n


@functools.cache
def function_of(text: str, precision: str) -> Any:
    """Blocks of the network that differ only in their weights share one."""
    # Triton reads a function's source through `linecache`.
    file = f"<tpcnet kernel {sha256(text.encode())[:16]}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    names = vars(library) | ({"tanh": library.exact_tanh} if precision == "fp32" else {})
    exec(compile(text, file, "exec"), names)
    return triton.jit(names[NAME], do_not_specialize=SIZES)


@dataclass(frozen=True, eq=False)
class Launch:
    function: Any
    programs: tuple[int, int]
    arguments: tuple[object, ...]
    warps: int = 4
    stages: int = 1

    def __call__(self) -> None:
        self._run(warmup=False)

    def compile(self) -> Any:
        return self._run(warmup=True)

    def _run(self, warmup: bool) -> Any:
        options = {"num_warps": self.warps, "num_stages": self.stages}
        return self.function.run(*self.arguments, grid=self.programs, warmup=warmup, **options)


class Uploaded:
    """What every shape shares on the device: the weights, and what is said of each frame."""

    def __init__(self, plan: Plan, device: torch.device) -> None:
        self.plan, self.device, self.dtype = plan, device, DTYPES[plan.precision]
        self.frame = torch.zeros(len(Word), dtype=torch.int64, device=device)
        self.grid = torch.tensor(grid_of((0, 0), (8, 8)), device=device)
        self.shared = torch.zeros(3, plan.parts.length, device=device)  # held, mix and measured
        self._weights: dict[Code, tuple[Tensor, Tensor]] = {}
        self.temperatures = {
            node: torch.tensor(node.temperature, device=device)
            for node in plan.lowered.statistics
            if isinstance(node, g.Attention)
        }

    def weights(self, code: Code) -> tuple[Tensor, Tensor]:
        if code not in self._weights:
            self._weights[code] = (
                torch.tensor(code.matrices).to(self.device, self.dtype),
                torch.tensor(code.numbers, device=self.device),
            )
        return self._weights[code]


class Workspace:
    """The memory for batches of one shape, whose sides are multiples of 8."""

    def __init__(self, uploaded: Uploaded, shape: Sequence[int], block: Tensor) -> None:
        """`block` has the plan's `working_bytes`, and other shapes may use it too."""
        self._uploaded, (self._count, self._height, self._width) = uploaded, shape
        self.buffers: dict[n.Node, Tensor] = {
            node: block[place].view(torch.float32 if g.is_thin(node) else uploaded.dtype)
            for node, place in uploaded.plan.layout(
                self._count * self._height * self._width
            ).items()
        }
        for node in uploaded.plan.lowered.statistics:
            side = matrix_side(node.channels)
            length, dtype = (
                (2, torch.float32) if isinstance(node, Moments) else (side**2, uploaded.dtype)
            )
            self.buffers[node] = block.new_zeros(self._count * length, dtype=dtype)
        self._partial = block.new_empty(4, dtype=torch.float32)

    def launches(self, code: Code) -> list[Launch]:
        uploaded, sides = self._uploaded, (self._height, self._width)
        parts, statistic = code.parts(*sides), code.kernel.statistic
        length = statistic and self._count * parts * code.splits * partial_length(statistic)
        if length and length > len(self._partial):
            self._partial = self._partial.new_empty(length)
        arguments = (
            *(self.buffers[node] for node in code.buffers),
            self._partial,
            *uploaded.weights(code),
            uploaded.frame,
            uploaded.grid,
            *sides,
        )
        function, blocks = function_of(code.text, uploaded.plan.precision), code.blocks
        programs = parts * code.splits, self._count
        launch = Launch(function, programs, arguments, blocks.warps, blocks.stages)
        return [launch, self._finish(statistic, parts)] if statistic else [launch]

    def _finish(self, node: n.Node, parts: int) -> Launch:
        uploaded = self._uploaded
        place = uploaded.plan.lowered.statistics[node].start, uploaded.plan.parts.length
        common = self.buffers[node], self._partial, uploaded.frame, uploaded.shared, *place, parts
        if isinstance(node, Moments):
            pixels = self._height * self._width >> 2 * node.level
            return Launch(library.finish_moments, (1, self._count), (*common, pixels, node.epsilon))
        assert isinstance(node, g.Attention)
        own = uploaded.temperatures[node], node.head_size, matrix_side(node.channels), node.side
        return Launch(library.finish_attention, (node.channels, self._count), common + own, 8)
