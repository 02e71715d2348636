"""The colour invariant's mix and filters, as convolutions with constant weights.

The mix is linear, so it folds into the filters, which makes one 3→7 convolution. Each filter is
an outer product, G = g·gᵀ and ∂G = d·gᵀ, so that convolution is a row pass and a column pass:
2K taps in place of K².
"""

import torch
from torch import Tensor, nn

from tpcnet.deploy.rewrites.kernels import fixed_conv
from tpcnet.model.invariant import EPSILON, ColourInvariant, log_normalise


class SeparableInvariant(nn.Module):
    def __init__(self, invariant: ColourInvariant) -> None:
        super().__init__()
        gaussian, _, horizontal = invariant.filters()[:, 0]
        bell, slope = gaussian.sum(0), horizontal.sum(0)
        self.rows = fixed_conv(torch.cat([invariant.mix * bell, invariant.mix * slope]))
        # Planes that were smoothed along rows are differentiated along columns, and the reverse.
        columns = torch.stack(3 * [slope] + 3 * [bell])[:, None, :, None]
        identity = torch.eye(6).to(bell)[:, :, None, None]
        self.derivatives = fixed_conv(identity * columns)
        # Six copies cost no more than one, and save a broadcast.
        intensity = (identity[:1] * bell[:, None]).expand(6, -1, -1, -1)
        self.intensity = fixed_conv(intensity, bell.new_full((6,), EPSILON))
        self.total = fixed_conv(bell.new_ones(1, 6))

    def forward(self, image: Tensor) -> Tensor:
        rows = self.rows(image)
        ratio = self.derivatives(rows) / self.intensity(rows)
        return log_normalise(self.total(ratio * ratio))
