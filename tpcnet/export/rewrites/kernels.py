"""Convolutions made from computed kernels."""

import torch
from torch import Tensor, nn


def fixed_conv(
    kernel: Tensor,
    bias: Tensor | None = None,
    *,
    stride: int = 1,
    groups: int = 1,
    replicate: bool = False,
) -> nn.Conv2d:
    """Keeps the size at stride 1; a strided one is not padded. A matrix is a 1×1 kernel."""
    if kernel.ndim == 2:
        kernel = kernel[:, :, None, None]
    outputs, inputs, height, width = kernel.shape
    conv = nn.Conv2d(
        inputs * groups,
        outputs,
        (height, width),
        stride,
        padding=(height // 2, width // 2) if stride == 1 else 0,
        groups=groups,
        bias=False,
        padding_mode="replicate" if replicate else "zeros",
        device="meta",
    )
    conv.weight = _constant(kernel)
    conv.bias = None if bias is None else _constant(bias)
    return conv


def fixed_depthwise(kernel: Tensor) -> nn.Conv2d:
    return fixed_conv(kernel, groups=len(kernel))


def weight_of(module: nn.Module) -> Tensor:
    return module.get_parameter("weight").detach()


def zero_extend(tensor: Tensor, length: int, dim: int = 0) -> Tensor:
    shape = list(tensor.shape)
    shape[dim] = length - shape[dim]
    return torch.cat([tensor, tensor.new_zeros(shape)], dim)


def _constant(values: Tensor) -> nn.Parameter:
    copy = values.detach().clone(memory_format=torch.contiguous_format)
    return nn.Parameter(copy, requires_grad=False)
