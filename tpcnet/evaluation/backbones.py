"""Features of ImageNet classifiers, built from their weights alone: torchvision is not needed."""

import safetensors.torch
import torch
from torch import Tensor, nn

from tpcnet.evaluation.downloads import from_hub, from_url

_ALEXNET = "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth", "7be5be79"
_VGG16_STAGES = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))


class Features(nn.Module):
    """Takes RGB in [0, 1]; gives each stage's output, before its last ReLU."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, stages: list[nn.Sequential]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages).requires_grad_(False)
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406])[:, None, None])
        self.register_buffer("deviation", torch.tensor([0.229, 0.224, 0.225])[:, None, None])

    def forward(self, images: Tensor) -> list[Tensor]:
        levels = [self.stages[0]((images - self.mean) / self.deviation)]
        for index in range(1, len(self.stages)):
            levels.append(self.stages[index](levels[-1].relu()))
        return levels


def vgg16(stages: int) -> Features:
    weights = safetensors.torch.load_file(from_hub("timm/vgg16.tv_in1k", "model.safetensors"))
    built: list[nn.Sequential] = []
    for indices in _VGG16_STAGES[:stages]:
        layers = [layer for index in indices for layer in (_conv(weights, index), nn.ReLU())]
        built.append(nn.Sequential(*[nn.MaxPool2d(2)] * bool(built), *layers[:-1]))
    return Features(built)


def alexnet() -> Features:
    weights = torch.load(from_url(*_ALEXNET), weights_only=True)
    pooled = [nn.Sequential(nn.MaxPool2d(3, 2), _conv(weights, index)) for index in (3, 6)]
    rest = [nn.Sequential(_conv(weights, index)) for index in (8, 10)]
    return Features([nn.Sequential(_conv(weights, 0, stride=4)), *pooled, *rest])


def _conv(weights: dict[str, Tensor], index: int, stride: int = 1) -> nn.Conv2d:
    kernel, bias = (weights[f"features.{index}.{name}"] for name in ("weight", "bias"))
    outputs, inputs, side, _ = kernel.shape
    conv = nn.Conv2d(inputs, outputs, side, stride, padding=min(side // 2, 2), device="meta")
    conv.load_state_dict({"weight": kernel, "bias": bias}, assign=True)
    return conv
