"""The simplified PyTorch network in 16 bits, with the same FP32 islands as the FP16 graph."""

import re
from functools import partial

import torch
from torch import Tensor, nn

# `graph.islands` finds the same parts in a graph, and says why they need FP32.
_ISLANDS = re.compile(
    r"^colour_space\b|^lfe\.invariant\b|\.(inverse_deviation|attention\.weights)\b"
)


def lower_precision(simplified: nn.Module, dtype: torch.dtype) -> None:
    """In place. The network still takes and gives FP32."""
    for name, module in simplified.named_modules():
        if not _ISLANDS.search(name):
            for tensor in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
                tensor.data = tensor.data.to(dtype)
            if isinstance(module, nn.Conv2d):
                module.register_forward_pre_hook(partial(_cast_inputs, dtype))
        elif not _ISLANDS.search(name.rpartition(".")[0]) and name != "colour_space":
            module.register_forward_pre_hook(partial(_cast_inputs, torch.float32))
            module.register_forward_hook(partial(_cast_output, dtype))


def _cast_inputs(dtype: torch.dtype, _: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    return (inputs[0].to(dtype),)


def _cast_output(dtype: torch.dtype, _: nn.Module, _inputs: object, output: Tensor) -> Tensor:
    return output.to(dtype)
