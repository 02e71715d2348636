"""The colour invariant's mix and filters, as convolutions with constant weights.

The mix is linear, so it folds into the filters, which makes one 3→7 convolution. Each filter is
an outer product, G = g·gᵀ and ∂G = d·gᵀ, so that convolution is a row pass and a column pass:
2K taps in place of K².
"""

import torch
from torch import Tensor, nn

from tpcnet.export.rewrites.kernels import fixed_conv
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
        self.intensity = fixed_conv(identity[:1] * bell[:, None], bell.new_full((1,), EPSILON))
        self.total = fixed_conv(bell.new_ones(1, 6))

    def forward(self, image: Tensor) -> Tensor:
        rows = self.rows(image)
        derivatives, intensity = self.derivatives(rows), self.intensity(rows)
        # No convolution may read a quotient: OpenCV 5 pads channels with zeros, divides those too,
        # and would spread their NaN.
        return log_normalise(self.total(derivatives * derivatives) / (intensity * intensity))
