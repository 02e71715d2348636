"""Attention weights from one Gram matrix.

(q/|q|)·(k/|k|)ᵀ = q·kᵀ / (|q|·|k|ᵀ), and the Gram matrix of [q, k] holds q·kᵀ in a corner and the
squared norms on its diagonal. So q and k are read once and never written. Heads are a
block-diagonal mask on the one c×c matrix.
"""

import torch
from torch import Tensor, nn

from tpcnet.core.config import ATTENTION_NORM_FLOOR
from tpcnet.model.attention import CrossGuidedAttention

_MASKED = -1e30
_NARROW = 32


class GramWeights(nn.Module):
    identity: Tensor
    temperature: Tensor
    mask: Tensor

    def __init__(self, attention: CrossGuidedAttention) -> None:
        super().__init__()
        self.channels = channels = attention.channels
        temperature = attention.temperature.detach().flatten()
        head = torch.arange(channels, device=temperature.device) // (channels // attention.heads)
        self.register_buffer("identity", torch.eye(2 * channels).to(temperature))
        self.register_buffer("temperature", temperature[head, None])
        self.register_buffer("mask", (head[:, None] != head).to(temperature) * _MASKED)

    def forward(self, query_key: Tensor) -> Tensor:
        """N×2c×H×W to N×c×c."""
        pixels = query_key.permute(0, 2, 3, 1)
        batch, height, width, channels = pixels.shape
        if self.channels < _NARROW:
            # Narrow blocks are the large ones: a sum of row sums is more exact, and more parallel.
            rows = pixels.reshape(-1, width, channels)
            gram = (rows.transpose(1, 2) @ rows).reshape(-1, height, channels, channels).sum(1)
        else:
            pixels = pixels.reshape(batch, -1, channels)
            gram = pixels.transpose(1, 2) @ pixels
        norms = (gram * self.identity).sum(2, keepdim=True).sqrt()
        norms = norms.clamp(min=ATTENTION_NORM_FLOOR)
        cosines = (gram / norms / norms.transpose(1, 2))[:, : self.channels, self.channels :]
        return (cosines * self.temperature + self.mask).softmax(-1)
