"""Exact rewrites. Each replaces a module with an equal one, built from that module's weights."""

import copy
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from tpcnet.export.rewrites.blocks import JoinedDualBlock, fold_guided_block
from tpcnet.export.rewrites.colour import AffineYCbCr, sum_head
from tpcnet.export.rewrites.down import fold_down
from tpcnet.export.rewrites.invariant import SeparableInvariant
from tpcnet.export.rewrites.streams import SelectedProduct, select_reflected_light
from tpcnet.export.rewrites.up import FoldedUp
from tpcnet.model import TPCNet
from tpcnet.model.blocks import DualBlock, GuidedBlock, ReflectedLight
from tpcnet.model.colour import YCbCr
from tpcnet.model.invariant import ColourInvariant
from tpcnet.model.layers import Down, Up
from tpcnet.model.network import Head
from tpcnet.model.physics import LightAtCamera

# A rewrite returns None where it would not pay.
REWRITES: dict[type[nn.Module], Callable[[Any], nn.Module | None]] = {
    YCbCr: AffineYCbCr,
    ColourInvariant: SeparableInvariant,
    DualBlock: JoinedDualBlock,
    GuidedBlock: fold_guided_block,
    ReflectedLight: select_reflected_light,
    Down: fold_down,
    Up: FoldedUp,
    LightAtCamera: SelectedProduct,
    Head: sum_head,
}


@torch.no_grad()
def simplify(model: TPCNet) -> tuple[TPCNet, Counter[str]]:
    """A copy of `model` with every rewrite applied, and how many modules of each kind it hit."""
    simplified = copy.deepcopy(model).double()  # so that each folded weight is rounded once
    hits: Counter[str] = Counter()
    for name, module in list(simplified.named_modules()):
        rewrite = REWRITES.get(type(module))
        if rewrite and (replacement := rewrite(module)) is not None:
            simplified.set_submodule(name, replacement)
            hits[type(module).__name__] += 1
    return simplified.float().eval().requires_grad_(False), hits
