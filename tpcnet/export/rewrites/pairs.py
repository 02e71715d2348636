"""The pair downsampling and the 1×1 convolution after it are one 2×2 convolution of stride 2.

A 1×1 weight w on a channel that is the mean of a cell's diagonal is the 2×2 kernel w·[½ 0; 0 ½]
on the channel itself, and likewise for the anti-diagonal.
"""

import torch
from torch import Tensor

from tpcnet.export.rewrites.kernels import weight_of
from tpcnet.model.attention import CrossGuidedAttention


def fold_pairs(attention: CrossGuidedAttention) -> tuple[Tensor, Tensor]:
    """The kernels of the query side and of the key side, each reading [x, y] at full size."""
    query, key = weight_of(attention.query_value[0]), weight_of(attention.key_value[0])
    if attention.middle:
        zeros = torch.zeros_like(query)
        return torch.cat([query, zeros], 1), torch.cat([zeros, key], 1)
    anti, diagonal = attention.pairs.anti[:, 0], attention.pairs.diagonal[:, 0]
    return query * torch.cat([anti, diagonal]), key * torch.cat([diagonal, anti])
