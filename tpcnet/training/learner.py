"""One model under training: its step, its moving average, and their state."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import torch
from torch import Tensor, nn
from torch._dynamo.exc import BackendCompilerFailed
from torch._inductor.exc import GPUTooOldForTriton, TritonMissing
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import get_ema_multi_avg_fn

from tpcnet.core.config import ModelConfig
from tpcnet.core.hardware import cpu_has_bf16
from tpcnet.errors import TPCNetError, UnavailableError
from tpcnet.model import TPCNet
from tpcnet.model.attention import CrossGuidedAttention
from tpcnet.model.blocks import DualBlock, GuidedBlock
from tpcnet.model.invariant import ColourInvariant
from tpcnet.training.losses import Loss, PeakWatch
from tpcnet.training.optimiser import Optimiser
from tpcnet.training.recipe import Recipe
from tpcnet.training.replay import Replayed


def fresh_model(config: ModelConfig, seed: int) -> TPCNet:
    """Random weights, scaled so that training starts near the identity and sees the photo."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        model = TPCNet(config)
        for parameter in model.head.parameters():
            parameter.mul_(0.1)
        # A dark photo is a hundredth the size of its colour invariant, which would drown it.
        model.lfe.embed.weight[:, :3] *= 8
        model.lfe.embed.weight[:, 3:] *= 0.1
    return model


def has_fast_bf16(device: torch.device) -> bool:
    """GPUs before Ampere, such as the T4 and the V100, only emulate it."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return cpu_has_bf16()


class SlicedPairs(nn.Module):
    """`PairDownsample` as sums of slices, which fuse; a strided depthwise gradient is slow."""

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        top, bottom = features[:, :, ::2], features[:, :, 1::2]
        return (top[..., 1::2] + bottom[..., ::2]) / 2, (top[..., ::2] + bottom[..., 1::2]) / 2


@contextmanager
def _explained_failures() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise TPCNetError("the GPU ran out of memory; lower --batch or --crop") from error
    except (BackendCompilerFailed, GPUTooOldForTriton, TritonMissing) as error:
        cause = str(error).strip().partition("\n")[0]
        raise UnavailableError(f"torch.compile failed ({cause}); pass --no-compile") from error


class Learner:
    def __init__(
        self,
        model: TPCNet,
        recipe: Recipe,
        device: torch.device,
        *,
        bf16: bool,
        compiled: bool,
        cuda_graph: bool = False,
    ) -> None:
        self.recipe, self._device, self._bf16 = recipe, device, bf16
        for module in model.modules():
            if isinstance(module, CrossGuidedAttention) and recipe.first_temperature:
                module.temperature.detach().clamp_(min=recipe.first_temperature)
        self.model = model.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.average: TPCNet = copy.deepcopy(self.model).requires_grad_(False).eval()
        self._optimiser = Optimiser(self.model, recipe, cuda_graph)
        self._loss = Loss(recipe, model.colour_space).to(device)
        self._peaks = PeakWatch(self.model) if recipe.peak_penalty else None
        for module in list(self.model.modules()):
            if isinstance(module, DualBlock | GuidedBlock):
                if compiled or device.type == "cuda":
                    module.set_submodule("attention.pairs", SlicedPairs())
                # Block by block: encoder and decoder share kernels, and the invariant's filter can
                # change size without a new compilation.
                if compiled:
                    module.compile(dynamic=False)
            elif isinstance(module, ColourInvariant) and cuda_graph:
                module.eval()  # its filter keeps its size: following sigma reads it on the host
        self._forward: nn.Module = self.model
        if torch.distributed.is_initialized():
            self._forward = DistributedDataParallel(self.model)
        self._current, self._averaged = (
            list(each.parameters()) for each in (self.model, self.average)
        )
        self._derive = (
            Replayed(self._loss_and_gradients) if cuda_graph else self._loss_and_gradients
        )

    def step(self, dark: Tensor, lit: Tensor, index: int, learning_rate: float) -> float:
        """Learn from one batch. Returns its loss, or NaN if it overflowed and was passed over."""
        batch = [images.contiguous(memory_format=torch.channels_last) for images in (dark, lit)]
        with torch._dynamo.config.patch(recompile_limit=32), _explained_failures():
            loss, *gradients = self._derive(batch)
        for parameter, gradient in zip(self._current, gradients, strict=True):
            parameter.grad = gradient
        value = float(loss)  # read now, so that the next step need not wait for the optimiser
        if not self._optimiser.step(learning_rate):
            return float("nan")
        decay = min(self.recipe.ema_decay, (1 + index) / (10 + index))
        get_ema_multi_avg_fn(decay)(self._averaged, self._current, None)
        return value

    def _loss_and_gradients(self, batch: list[Tensor]) -> list[Tensor]:
        dark, lit = batch
        self.model.zero_grad()
        with torch.autocast(self._device.type, torch.bfloat16, self._bf16, cache_enabled=False):
            output = self._forward(dark, clamp=False)
        loss = self._loss(output.float(), lit)
        if self._peaks:
            loss = loss + self.recipe.peak_penalty * self._peaks.take()
        loss.backward()
        return [loss.detach(), *(cast(Tensor, parameter.grad) for parameter in self._current)]

    def tensors(self) -> dict[str, dict[str, Tensor]]:
        return {
            "model": self.model.state_dict(),
            "average": self.average.state_dict(),
            "optimiser": self._optimiser.tensors(),
        }

    def restore(self, groups: dict[str, dict[str, Tensor]]) -> None:
        self.model.load_state_dict(groups["model"])
        self.average.load_state_dict(groups["average"])
        self._optimiser.restore(groups["optimiser"])
