"""`Up` without its join.

M·[resize(K∗x), skip] = resize((M₁K)∗x) + M₂·skip, since a 1×1 convolution commutes with a resize.
A PReLU with one slope is a leaky ReLU, which runtimes fuse into the convolution.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tpcnet.export.rewrites.kernels import fixed_conv, weight_of
from tpcnet.model.layers import Up, resize


class FoldedUp(nn.Module):
    def __init__(self, up: Up) -> None:
        super().__init__()
        from_coarse, from_skip = weight_of(up.merge)[:, :, 0, 0].chunk(2, 1)
        self.conv = fixed_conv(torch.einsum("om,mihw->oihw", from_coarse, weight_of(up.conv)))
        self.skip = fixed_conv(from_skip)
        self.slope = up.prelu.weight.item()

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        return F.leaky_relu(self.skip(skip) + resize(self.conv(features), 2.0), self.slope)
