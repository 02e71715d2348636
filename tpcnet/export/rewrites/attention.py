"""CG-MSA with no split, no join and no pixel shuffle.

One convolution makes [q, k] and another makes [v, u], in the order in which they are used. With A
the attention weights and P the projection, P·(A·v) = (P·A)·v, so v is multiplied once. In
channels-last memory, a shuffled row 2i+d is row i of v times the part of P·A for that d: the
product lands in place.
"""

import torch
from torch import Tensor, nn

from tpcnet.export.rewrites.gram import GramWeights
from tpcnet.export.rewrites.kernels import fixed_conv, fixed_depthwise, weight_of
from tpcnet.export.rewrites.norm import fold_scale_and_shift
from tpcnet.export.rewrites.pairs import fold_pairs
from tpcnet.model.attention import CrossGuidedAttention
from tpcnet.model.layers import ChannelNorm


class FoldedAttention(nn.Module):
    """Takes features under `BareNorm`: x and y apart, or, in a dual block, joined."""

    projection: Tensor

    def __init__(self, attention: CrossGuidedAttention, norm: ChannelNorm) -> None:
        super().__init__()
        c = attention.channels
        self.outputs, self.scale = attention.position.out_channels, 1 if attention.middle else 2
        self.position = fixed_conv(*fold_scale_and_shift(weight_of(attention.position), norm))

        def regroup(query_side: Tensor, key_side: Tensor) -> tuple[Tensor, Tensor]:
            return torch.cat([query_side[:c], key_side[:c]]), torch.cat(
                [key_side[c:], query_side[c:]]
            )

        dense = regroup(*fold_pairs(attention))
        local = regroup(weight_of(attention.query_value[1]), weight_of(attention.key_value[1]))
        self.query_key, self.values = (
            _Projection(*fold_scale_and_shift(kernel, norm), depthwise, attention.dual)
            for kernel, depthwise in zip(dense, local, strict=True)
        )
        self.fuse_values = attention.fuse_values
        self.weights = GramWeights(attention)
        # From (channel, row, column) × c to row × c × (column, channel).
        projection = weight_of(attention.project).reshape(self.outputs, self.scale, self.scale, c)
        self.register_buffer("projection", projection.permute(1, 3, 2, 0).flatten(2).contiguous())

    def forward(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        mixing = self.weights(self.query_key(x, y)).transpose(1, 2)[:, None] @ self.projection
        value = self.fuse_values(self.values(x, y)).permute(0, 2, 3, 1)
        if self.scale == 1:
            rows = value.flatten(1, 2) @ mixing[:, 0]
        else:
            rows = value[:, :, None] @ mixing[:, None]
        batch, _, height, width = x.shape
        return self.position(x) + rows.reshape(batch, height, width, self.outputs).permute(
            0, 3, 1, 2
        )


class _Projection(nn.Module):
    def __init__(self, kernel: Tensor, bias: Tensor, depthwise: Tensor, joined: bool) -> None:
        super().__init__()
        stride = kernel.shape[-1]
        if joined:
            self.from_both = fixed_conv(kernel, bias, stride=stride)
        else:
            from_x, from_y = kernel.chunk(2, 1)
            self.from_x = fixed_conv(from_x, bias, stride=stride)
            self.from_y = fixed_conv(from_y, stride=stride)
            self.from_both = fixed_conv(from_x + from_y, bias, stride=stride)
        self.depthwise = fixed_depthwise(depthwise)

    def forward(self, x: Tensor, y: Tensor | None) -> Tensor:
        if y is None or y is x:
            return self.depthwise(self.from_both(x))
        return self.depthwise(self.from_x(x) + self.from_y(y))
