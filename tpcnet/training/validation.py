"""Scores and pictures from held-out scenes, and the curves of a run."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

import torch
from matplotlib.figure import Figure
from torch import Tensor

from tpcnet.core.files import write_atomically
from tpcnet.core.pixels import Image, from_network, psnr, to_network
from tpcnet.media.pairs import Pair
from tpcnet.media.sheets import thumbnail, write_sheet
from tpcnet.model import TPCNet
from tpcnet.training.data.shadows import tone_map
from tpcnet.training.data.store import load_rgb
from tpcnet.training.progress import Progress

WELL_LIT, UNPAIRED = "well lit", "photos"
_PAIRS_PER_SET = 8
_WELL_LIT_PER_SET = 2
_LARGEST_SIDE = 1024


def validate(
    model: TPCNet,
    sets: dict[str, list[Pair]],
    unpaired: list[Path],
    max_side: int | None,
    samples: Path,
) -> dict[str, float]:
    """Mean PSNR on whole images: for each data set, for well-lit ones against themselves, and for
    unpaired photos against their tone map."""
    side = min(max_side or _LARGEST_SIDE, _LARGEST_SIDE)
    device = next(model.parameters()).device
    cases: list[tuple[str, Path, Path]] = []
    for name, pairs in sets.items():
        cases += [(name, pair.dark, pair.lit) for pair in pairs[:_PAIRS_PER_SET]]
        cases += [(WELL_LIT, pair.lit, pair.lit) for pair in pairs[:_WELL_LIT_PER_SET]]
    cases += [(UNPAIRED, path, path) for path in unpaired[:_PAIRS_PER_SET]]
    scores: dict[str, list[float]] = {}
    rows = []
    with _untuned_convolutions():
        for label, *paths in cases:
            given, wanted = (load_rgb(path, side) for path in paths)
            if label == UNPAIRED:
                wanted = _apply(tone_map, given, device)
            result = _apply(model, given, device)
            scores.setdefault(label, []).append(psnr(result, wanted))
            rows.append([thumbnail(image) for image in (given, result, wanted)])
    write_sheet(rows, samples)
    return {label: fmean(values) for label, values in scores.items()}


def plot_curves(progress: Progress, path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    loss, quality = figure.subplots(1, 2)
    loss.plot(*zip(*progress.losses, strict=True))
    loss.set(xlabel="step", ylabel="training loss")
    steps = [scores["step"] for scores in progress.validations]
    # By position, since labels hold folder names, which may change when a run resumes.
    curves = list(zip(*(scores.values() for scores in progress.validations), strict=True))
    for label, values in zip(progress.validations[-1] if steps else (), curves, strict=True):
        if label == "step":
            continue
        quality.plot(steps, values, "o-", label=label.replace("$", r"\$"))
        quality.legend()
    quality.set(xlabel="step", ylabel="held-out PSNR (dB)")
    figure.savefig(buffer := io.BytesIO(), format="png")
    write_atomically(path, buffer.getvalue())


@contextmanager
def _untuned_convolutions() -> Iterator[None]:
    """cuDNN would time all its kernels again for each size of image."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


@torch.no_grad()
def _apply(function: Callable[[Tensor], Tensor], image: Image, device: torch.device) -> Image:
    batch = torch.from_numpy(to_network(image[None])).to(device)
    result = function(batch.contiguous(memory_format=torch.channels_last)).clamp(0, 1)
    return from_network(result.nan_to_num().cpu().numpy(), *image.shape[:2])[0]
