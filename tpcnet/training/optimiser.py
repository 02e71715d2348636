"""Muon for the dense convolutions and Adam for the rest, or Adam alone, as one object."""

import torch
from torch import Tensor, nn

from tpcnet.training.muon import Muon
from tpcnet.training.recipe import Recipe

_SMALLEST_MATRIX_SIDE = 8  # below it lie depthwise kernels and the layers that touch pixels
_ADAM_STATE, _MUON_STATE = ("step", "exp_avg", "exp_avg_sq"), ("momentum_buffer",)


def _as_matrix(kernel: Tensor) -> Tensor:
    """A view for a channels-last kernel, so that Muon, which takes only matrices, updates it."""
    return kernel.permute(0, 2, 3, 1).flatten(1)


class Optimiser:
    def __init__(self, model: nn.Module, recipe: Recipe, cuda_graph: bool) -> None:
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
            self._parts.append(Muon(list(self._kernels.values()), recipe.weight_decay, cuda_graph))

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
        """Raises `ValueError` for tensors that are not the state of these parameters."""
        left = dict(tensors)
        for part_index, part in enumerate(self._parts):
            names = _ADAM_STATE if isinstance(part, torch.optim.Adam) else _MUON_STATE
            state = {}
            for index, parameter in enumerate(part.param_groups[0]["params"]):
                keys = {name: f"{part_index}.{index}.{name}" for name in names}
                if left.keys().isdisjoint(keys.values()):  # it has had no gradient yet
                    continue
                # Fused Adam needs the parameter's own strides.
                state[index] = {
                    name: _take(left, key, torch.empty(()) if name == "step" else parameter)
                    for name, key in keys.items()
                }
            part.load_state_dict(part.state_dict() | {"state": state})
        if left:
            raise ValueError(f"unknown tensor optimiser/{min(left)}")


def _take(tensors: dict[str, Tensor], key: str, like: Tensor) -> Tensor:
    value = tensors.pop(key, None)
    if value is None or value.shape != like.shape:
        raise ValueError(f"optimiser/{key} is missing or of the wrong shape")
    return torch.empty_like(like).copy_(value)
