"""Image quality metrics, by name."""

import importlib
import importlib.metadata
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from tpcnet.core.pixels import Image, psnr, to_unit
from tpcnet.errors import ImageError, UnavailableError, install_hint
from tpcnet.evaluation import backbones
from tpcnet.evaluation.downloads import from_url
from tpcnet.evaluation.niqe import Niqe
from tpcnet.evaluation.ssim import ssim

Metric = Callable[[Image, Any], float]  # the result, and its ground truth or None

_PRISTINE_MODEL = (
    "https://raw.githubusercontent.com/2020shijingyi/TPCNet/123b09fbc46dc5be8bce296f13f0efdec9d5589d/loss/niqe_pris_params.npz",
    "2a7c182a68c9e7f1",
)


def load_metric(name: str, niqe_model: Path | None = None) -> Metric:
    if name == "psnr":
        return psnr
    if name == "ssim":
        return _ssim
    if name == "niqe":
        niqe = Niqe(niqe_model or from_url(*_PRISTINE_MODEL))
        return lambda result, _: niqe(result)
    if name == "lpips":
        return _lpips(backbones.alexnet(), "alex")
    if name == "lpips-vgg":
        return _lpips(backbones.vgg16(stages=5), "vgg")
    return _from_pyiqa(name)


def _batch(image: Image, smallest: int, metric: str) -> Tensor:
    if min(image.shape[:2]) < smallest:
        raise ImageError(f"{metric} needs at least {smallest}x{smallest} pixels")
    return torch.tensor(to_unit(image)).permute(2, 0, 1)[None]


def _ssim(result: Image, truth: Image) -> float:
    return ssim(_batch(result, 11, "SSIM"), _batch(truth, 11, "SSIM")).item()


def _lpips(features: backbones.Features, name: str) -> Metric:
    """Zhang et al., 2018, version 0.1. torchmetrics carries the learned channel weights."""
    file = f"torchmetrics/functional/image/lpips_models/{name}.pth"
    try:
        path = importlib.metadata.distribution("torchmetrics").locate_file(file)
    except importlib.metadata.PackageNotFoundError as error:
        raise UnavailableError(f"LPIPS needs the [train] extra; {install_hint('train')}") from error
    learned = torch.load(str(path), map_location="cpu", weights_only=True)

    def directions(image: Image) -> list[Tensor]:
        levels = (level.relu() for level in features(_batch(image, 32, "LPIPS")))
        return [level / (level.norm(dim=1, keepdim=True) + 1e-10) for level in levels]

    @torch.inference_mode()
    def distance(result: Image, truth: Image) -> float:
        levels = enumerate(zip(directions(result), directions(truth), strict=True))
        return sum(
            (learned[f"lin{index}.model.1.weight"] * (a - b).square()).sum(1).mean().item()
            for index, (a, b) in levels
        )

    return distance


def _from_pyiqa(name: str) -> Metric:
    try:
        scorer = importlib.import_module("pyiqa").create_metric(name, device="cpu")
    except ImportError as error:
        raise UnavailableError(
            f"{name} needs pyiqa, which is for non-commercial use; get it with: pip install pyiqa"
        ) from error
    except (OSError, RuntimeError) as error:
        raise UnavailableError(f"pyiqa cannot load {name} ({error}); connect once") from error
    return lambda result, _: float(scorer(_batch(result, 192, name)))
