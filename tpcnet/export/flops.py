"""Counting arithmetic, from shapes alone."""

import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from tpcnet.core.config import padded_side
from tpcnet.model.invariant import ColourInvariant
from tpcnet.model.layers import Down, Up


@dataclass(frozen=True)
class Cost:
    parameters: int
    multiply_accumulates: int  # of convolutions and matrix products
    counted_by_paper: int  # besides those

    @property
    def gflops(self) -> float:
        """True FLOPs: two for each multiply-accumulate, in units of 10⁹."""
        return 2 * self.multiply_accumulates / 1e9

    @property
    def paper_gflops(self) -> float:
        """The paper's convention: fvcore's count, in which the two are one, divided by 2³⁰."""
        return (self.multiply_accumulates + self.counted_by_paper) / 2**30


def count_cost(model: nn.Module, size: tuple[int, int]) -> Cost:
    shapes_only = copy.deepcopy(model).to("meta").requires_grad_(False)
    extras = []

    def count_extras(module: nn.Module, _inputs: object, output: Tensor) -> None:
        per_value = 4  # fvcore's charge for a bilinear resize, and for an instance norm
        if isinstance(module, ColourInvariant):
            # The authors also smooth the second and third planes, and never use the results.
            per_value += 2 * (2 * module.radius + 1) ** 2
        extras.append(per_value * math.prod(output.shape))

    for module in shapes_only.modules():
        if isinstance(module, Down | Up | ColourInvariant):
            module.register_forward_hook(count_extras)
    with FlopCounterMode(display=False) as counter:
        shapes_only(torch.empty(1, 3, *map(padded_side, size), device="meta"))
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return Cost(parameters, counter.get_total_flops() // 2, sum(extras))
