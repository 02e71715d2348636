"""Muon, as `torch.optim.Muon` with `match_rms_adamw`, but on all matrices of a shape at once."""

import math
from collections import defaultdict

import torch
from torch import Tensor

from tpcnet.training.replay import Replayed

_MOMENTUM = 0.95
_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.775, 2.0315), 5
_ADAM_RMS = 0.2


def orthogonalised(matrices: list[Tensor]) -> list[Tensor]:
    """Each with its singular values brought near one, then scaled to the size of Adam's updates."""
    by_shape = defaultdict(list)
    for index, matrix in enumerate(matrices):
        by_shape[matrix.shape].append(index)
    linear, cubic, quintic = _NEWTON_SCHULZ
    results: dict[int, Tensor] = {}
    for (rows, columns), indices in by_shape.items():
        stack = torch.stack([matrices[index] for index in indices]).bfloat16()
        wide = stack.mT if rows > columns else stack
        wide = wide / wide.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
        for _ in range(_ITERATIONS):
            gram = wide @ wide.mT
            polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
            wide = torch.baddbmm(wide, polynomial, wide, beta=linear)
        stack = (wide.mT if rows > columns else wide).contiguous().float()
        results.update(zip(indices, stack * _ADAM_RMS * math.sqrt(max(rows, columns)), strict=True))
    return [results[index] for index in range(len(matrices))]


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: list[Tensor], weight_decay: float, cuda_graph: bool) -> None:
        super().__init__(matrices, {"lr": 0.0, "weight_decay": weight_decay})
        self._orthogonalised = Replayed(orthogonalised) if cuda_graph else orthogonalised

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        matrices = [matrix for matrix in group["params"] if matrix.grad is not None]
        for matrix in matrices:
            if not self.state[matrix]:
                self.state[matrix]["momentum_buffer"] = torch.zeros_like(matrix)
        gradients = [matrix.grad for matrix in matrices]
        momenta = [self.state[matrix]["momentum_buffer"] for matrix in matrices]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        updates = self._orthogonalised(list(torch._foreach_lerp(gradients, momenta, _MOMENTUM)))
        torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_add_(matrices, updates, alpha=-group["lr"])
