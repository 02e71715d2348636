"""The whole-image statistics: what NumPy works out between two stages of kernels."""

from dataclasses import dataclass

import numpy as np

from tpcnet.backends.llvm.program import Dense, Tensor
from tpcnet.pixels import Image

_NORM_FLOOR = 1e-12


@dataclass(eq=False)
class Attention:
    """`mixing` becomes the projection times the attention weights."""

    tensor: Tensor  # of the Gram step
    temperature: Image
    per_head: int
    projection: Image | None = None  # outputs × channels
    mixing: Dense | None = None

    def __post_init__(self) -> None:
        channels = len(self.temperature)
        self.length = (2 * channels) ** 2  # as in `deploy.statistics`; only its start is used
        rows = np.arange(channels)[:, None]
        self._keys = rows // self.per_head * self.per_head + np.arange(self.per_head)

    def measure(self, sums: Image) -> Image:
        """From thread × query × sum × lane."""
        return sums.sum((0, 3), np.float64).ravel()

    def apply(self, values: Image) -> None:
        assert self.mixing and self.mixing.table is not None and self.projection is not None
        sums = values.reshape(len(self.temperature), -1)
        norms = np.maximum(np.sqrt(sums[:, -2:]), _NORM_FLOOR)
        scores = sums[:, :-2] / norms[:, :1] / norms[self._keys, 1] * self.temperature
        scores = np.exp(scores - scores.max(1, keepdims=True))
        weights = (scores / scores.sum(1, keepdims=True)).astype(np.float32)
        # Head by head, the products are too small to wake BLAS's threads, which would fight ours.
        blocks = weights.reshape(-1, self.per_head, self.per_head)
        by_head = self.projection.reshape(-1, len(blocks), self.per_head).transpose(1, 0, 2)
        kernel = (by_head @ blocks).transpose(1, 0, 2).reshape(*self.projection.shape, 1, 1)
        self.mixing.table[...] = self.mixing.lay_out([kernel], sparse=False)


@dataclass(eq=False)
class InstanceNorm:
    tensor: Tensor
    epsilon: float
    values: Image  # the mean and the deviation, where a kernel reads them
    length = 2

    def measure(self, plane: Image) -> Image:
        rows = plane.mean(1)
        mean = rows.mean(dtype=np.float64)
        bands = np.array_split(plane, max(1, plane.size >> 16))  # each stays in the cache
        squares = sum(float(np.square(band - np.float32(mean)).sum()) for band in bands)
        return np.array([mean, np.sqrt(squares / plane.size + self.epsilon)], np.float32)

    def apply(self, values: Image) -> None:
        self.values[:] = values
