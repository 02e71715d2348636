"""Scores and pictures from held-out scenes, and the curves of a run."""

import io
from pathlib import Path
from statistics import fmean

import torch
from matplotlib.figure import Figure

from tpcnet.core.files import write_atomically
from tpcnet.core.pixels import Image, from_network, psnr, to_network
from tpcnet.media.pairs import Pair
from tpcnet.media.sheets import thumbnail, write_sheet
from tpcnet.model import TPCNet
from tpcnet.training.data.store import load_rgb
from tpcnet.training.progress import Progress

WELL_LIT = "well lit"
_PAIRS_PER_SET = 8
_WELL_LIT_PER_SET = 2
_LARGEST_SIDE = 1024


def validate(
    model: TPCNet, sets: dict[str, list[Pair]], max_side: int | None, samples: Path
) -> dict[str, float]:
    """Mean PSNR on whole images for each data set, and for well-lit ones against themselves."""
    scores: dict[str, list[float]] = {}
    rows = []
    for name, pairs in sets.items():
        cases = [(name, pair.dark, pair.lit) for pair in pairs[:_PAIRS_PER_SET]]
        cases += [(WELL_LIT, pair.lit, pair.lit) for pair in pairs[:_WELL_LIT_PER_SET]]
        for label, *paths in cases:
            side = min(max_side or _LARGEST_SIDE, _LARGEST_SIDE)
            given, wanted = (load_rgb(path, side) for path in paths)
            result = _enhance(model, given)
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


@torch.no_grad()
def _enhance(model: TPCNet, image: Image) -> Image:
    batch = torch.from_numpy(to_network(image[None])).to(next(model.parameters()).device)
    result = model(batch.contiguous(memory_format=torch.channels_last)).clamp(0, 1)
    return from_network(result.nan_to_num().cpu().numpy(), *image.shape[:2])[0]
