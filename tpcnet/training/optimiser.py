"""Muon for the dense convolutions and Adam for the rest, or Adam alone, as one object."""

from typing import Any

import torch
from torch import Tensor, nn

from tpcnet.training.recipe import Recipe

_SMALLEST_MATRIX_SIDE = 8  # below it lie depthwise kernels and the layers that touch pixels


def _as_matrix(kernel: Tensor) -> Tensor:
    """A view for a channels-last kernel, so that Muon, which takes only matrices, updates it."""
    return kernel.permute(0, 2, 3, 1).flatten(1)


class Optimiser:
    def __init__(self, model: nn.Module, recipe: Recipe) -> None:
        self._clip = recipe.gradient_clip
        self._parameters = list(model.parameters())
        self._kernels = {
            parameter: _as_matrix(parameter.detach())
            for parameter in self._parameters
            if recipe.optimiser == "muon"
            and parameter.ndim == 4
            and min(parameter.shape[:2]) >= _SMALLEST_MATRIX_SIDE
        }
        if any(kernel.data_ptr() != view.data_ptr() for kernel, view in self._kernels.items()):
            raise ValueError("the model must be in the channels-last memory format")
        others = [parameter for parameter in self._parameters if parameter not in self._kernels]
        betas = (0.9, 0.99) if self._kernels else (0.9, 0.999)
        self._parts: list[torch.optim.Optimizer] = [
            torch.optim.Adam(others, betas=betas, fused=True)
        ]
        if self._kernels:
            muon = torch.optim.Muon(
                list(self._kernels.values()),
                weight_decay=recipe.weight_decay,
                adjust_lr_fn="match_rms_adamw",
            )
            self._parts.append(muon)

    def step(self, learning_rate: float) -> bool:
        """Apply and clear the gradients. Says False, and changes nothing, if they overflowed."""
        finite = bool(nn.utils.clip_grad_norm_(self._parameters, self._clip).isfinite())
        if finite:
            for kernel, view in self._kernels.items():
                view.grad = None if kernel.grad is None else _as_matrix(kernel.grad)
            for part in self._parts:
                part.param_groups[0]["lr"] = learning_rate
                part.step()
        for parameter in self._parameters:
            parameter.grad = None
        return finite

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{part_index}.{index}.{name}": value
            for part_index, part in enumerate(self._parts)
            for index, state in part.state_dict()["state"].items()
            for name, value in state.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        states: list[dict[int, dict[str, Any]]] = [{} for _ in self._parts]
        for key, value in tensors.items():
            part_index, index, name = key.split(".")
            parameter = self._parts[int(part_index)].param_groups[0]["params"][int(index)]
            if value.shape == parameter.shape:  # fused Adam needs the parameter's own strides
                value = torch.empty_like(parameter).copy_(value)
            states[int(part_index)].setdefault(int(index), {})[name] = value
        for part, state in zip(self._parts, states, strict=True):
            part.load_state_dict(part.state_dict() | {"state": state})
