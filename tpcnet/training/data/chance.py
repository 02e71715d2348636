"""Random values for each sample of a batch. They follow from the step, so a run can resume."""

import math

import numpy as np
import torch
from torch import Tensor


class Chance:
    """Every draw is shaped batch×channels×1×1, to broadcast over images."""

    def __init__(self, batch: int, device: torch.device, *key: int) -> None:
        self.batch, self.device = batch, device
        seed = int(np.random.SeedSequence(key).generate_state(1)[0])
        self.generator = torch.Generator(device).manual_seed(seed)

    def uniform(self, low: float = 0.0, high: float = 1.0, channels: int = 1) -> Tensor:
        draw = torch.rand(self.batch, channels, 1, 1, generator=self.generator, device=self.device)
        return low + (high - low) * draw

    def log_uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return self.uniform(math.log(low), math.log(high), channels).exp()

    def happens(self, probability: float) -> Tensor:
        return self.uniform() < probability

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(self.batch, *shape, generator=self.generator, device=self.device)
